"""Exports on the simulator: what comes out goes back in, and a damaged file changes nothing."""

import asyncio
import gzip
import io
import json
from collections import defaultdict
from contextlib import closing
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.users import consent_log
from agents.users.unsubscribe import read_link
from app.exports import audiences, framing, secrets, suppressions, users
from app.exports.snapshot import Snapshot
from app.files.source import Source, Unreadable
from schemas.ids import partition_of
from schemas.topics import CONTROLS
from tables.store import PlainRecord
from tests.formats.test_formats import RECORDINGS, Recording
from tests.support.scenes import EMAIL, PHONE, TOKEN, Scene, offer, template
from tests.support.world import World

DATASETS = (suppressions.DATASET, users.DATASET, audiences.DATASET)
WEB_KEYS = {"p256dh": "B" + "A" * 86, "auth": "A" * 22}


class Tables(Snapshot):
    def __init__(self, records_of):
        super().__init__(None, None, 0)
        self.records_of = records_of

    async def read(self, topic):
        yield self.records_of(topic)


def export_from(records_of, dataset, warn=pytest.fail):
    with closing(Tables(records_of)) as snapshot:
        records = asyncio.run(dataset.records(snapshot, warn))
        framing.write(dataset, records, out := io.BytesIO())
    return out.getvalue()


def export(world, dataset=users.DATASET):
    changelogs = defaultdict(list)
    for name, key, value in world.stored():
        changelogs[f"{name}-changelog"].append(PlainRecord(0, 0, key, value))
    return export_from(lambda topic: changelogs[topic.name], dataset)


class Inlet:
    def __init__(self, world):
        self.world, self.post = world, world.post

    def add(self, topic, key, value):
        number = partition_of(key, len(self.world.simulator.partitions))
        self.world.publish(topic, value, partition=number)


def restore(world, content, dataset=users.DATASET, is_partial=False):
    source = Source(io.BytesIO(content))
    assert not content or framing.dataset_in(source) == dataset.name
    return framing.restore(dataset, source, Inlet(world), is_partial=is_partial)


def moved(old, order=DATASETS):
    """A new world with another partition count, which must export just what the old one does."""
    new = World(partitions=2, start="2027-03-01T12:00:00Z")
    for dataset in order:
        restore(new, export(old, dataset), dataset)
    for dataset in DATASETS:
        assert export(new, dataset) == export(old, dataset)
    assert not new.letters() and not new.statuses()
    return new


def lines(content):
    return [json.loads(line) for line in content.splitlines()]


@pytest.fixture(autouse=True)
def _no_time_is_in_the_future(monkeypatch):
    monkeypatch.setattr(suppressions, "now_ms", lambda: 2_000_000_000_000)


_switch = st.none() | st.booleans()
_names = st.sampled_from(["offers", "marketing", "ü.b"])
_mutes = partial(st.dictionaries, values=_switch, max_size=2)
_update = st.one_of(
    st.fixed_dictionaries(
        {"type": st.just("profile")},
        optional={
            "email": st.sampled_from([EMAIL, "Ben@example.com"]),
            "phone": st.just(PHONE),
            "locale": st.just("de"),
            "timezone": st.just("Asia/Tokyo"),
            "quietHours": st.just({"start": "22:00", "end": "07:00"}),
            "data": st.dictionaries(_names, st.sampled_from([None, "", 0, False, {"a": [None]}])),
            "channels": st.dictionaries(st.sampled_from(["sms", "push"]), st.booleans()),
            "categories": st.dictionaries(
                _names,
                _switch
                | st.dictionaries(st.sampled_from(["enabled", "email", "sms"]), _switch)
                | st.fixed_dictionaries({"digest": st.sampled_from(["daily", "off", "2h", None])}),
            ),
            "muted": st.fixed_dictionaries(
                {"actors": _mutes(_names), "entities": _mutes(st.just("post:1"))}
            ),
            "clear": st.just(["email"]),
        },
    ),
    st.sampled_from(
        [
            {"type": "device", "platform": "ios", "token": TOKEN, "provider": "apns-beta"},
            {"type": "device", "platform": "web", "token": "https://p.example/1", "keys": WEB_KEYS},
            {"type": "device_removed", "token": TOKEN},
            {"type": "endpoint", "channel": "webhook", "url": "https://h.example/", "secret": "s"},
            {"type": "endpoint", "channel": "chat", "url": "https://c.example/", "provider": "c"},
            {"type": "subscribe", "audience": "fans"},
            {"type": "unsubscribe", "audience": "fans"},
            {"type": "erase"},
        ]
    ),
)


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.sampled_from(["ana", "007", "é "]), _update, st.integers(0, 3))),
    st.permutations(DATASETS),
)
def test_export_import_and_export_again_gives_the_same_records(updates, order):
    world = World()
    world.report_address("stop", PHONE)
    for user_id, update, age_s in updates:
        world.update(user_id, **update, updatedAt=world.now_ms() - age_s * 1000)
    world.report_address("complaint", EMAIL)
    moved(world, order)


def test_a_user_at_the_limits_fits_in_updates():
    world = World()
    for start in range(0, 1000, 250):
        names = [f"{number:024}" for number in range(start, start + 250)]
        categories = {name: {"enabled": False, "sms": True} for name in names}
        muted = {"actors": dict.fromkeys(names, True)}
        world.update("ana", categories=categories, muted=muted, data={str(start): "x" * 4000})
    assert len(moved(world).user("ana").choices) == 1000


def test_nobody_who_had_said_no_is_messaged_after_a_move():
    old = Scene()
    old.crowd(3)
    old.prefer("user0", channels={"email": False})
    old.report_address("stop", PHONE)
    old.report_address("complaint", "stranger@example.com")
    old.send("offer")
    old.advance("1s")
    old.unsubscribe(old.email.accepted[0].unsubscribe_url)
    old.update("user2", "erase")
    listed = {each["reason"]: each.get("address") for each in lines(export(old, DATASETS[0]))}
    assert listed == {"stop": PHONE, "unsubscribe": EMAIL, "complaint": None}
    assert {each["userId"] for each in lines(export(old))} == {"ana", "user0", "user1"}

    new = moved(old)
    assert (
        consent_log.latest("ana", new.user("ana"))
        == consent_log.latest("ana", old.user("ana"))
        != []
    )
    new.template("offer", offer())
    new.template("order", template())
    new.submit(userId="ana", templateId="order")
    for user_id in ("ana", "user0", "user1"):
        new.submit(userId=user_id, templateId="offer")
    for address in (EMAIL, "Stranger@example.com"):
        new.submit(templateId="offer", to={"email": address})
    new.advance("1m")
    assert [each.user_id for p in new.providers.values() for each in p.calls] == ["user1"]


def test_an_old_export_undoes_no_later_choice_or_erasure():
    scene = Scene()
    scene.crowd(1)
    scene.prefer(channels={"sms": True})
    scene.update("ana", "subscribe", audience="fans")
    scene.report_address("stop", PHONE)
    backups = [export(scene, dataset) for dataset in DATASETS]
    scene.advance("1m")
    scene.prefer(channels={"sms": False})
    scene.update("ana", "device_removed", token=TOKEN)
    scene.update("user0", "erase")
    scene.update("ana", "unsubscribe", audience="fans")
    scene.report_address("start", PHONE)
    latest = [export(scene, dataset) for dataset in DATASETS]
    for content, dataset in zip(backups, DATASETS, strict=True):
        restore(scene, content, dataset)
    assert [export(scene, dataset) for dataset in DATASETS] == latest != backups


def test_erasure_leaves_only_the_hash_of_an_imported_address():
    old = Scene()
    old.report_address("bounce", EMAIL)
    new = moved(old)
    new.update("ana", "erase")
    (record,) = lines(export(new, suppressions.DATASET))
    assert record["reason"] == "bounce" and "address" not in record


def test_users_whom_format_1_stored_without_their_ids_are_exported():
    found = lines(export_from(Recording(RECORDINGS[0]).read, users.DATASET))
    assert {each["userId"] for each in found} == {"ana", "ben"}
    assert any(each["categories"] == {"offers": False} for each in found if "categories" in each)

    warnings, read = [], Recording(RECORDINGS[0]).read
    export_from(lambda t: read(t) if "users" in t.name else [], users.DATASET, warnings.append)
    assert "Left out 2 users" in warnings[0]


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda rows: b"".join(rows)[:-20], "line 4: the export is damaged"),
        (lambda rows: b"".join(rows[:-1]), "it has 3 records, and it should have 4"),
        (lambda rows: b"".join(rows[1:]), "its first line is missing"),
        (lambda rows: b"\0" * 9 + b"\n" + b"".join(rows[1:]), "line 1: the export is damaged"),
        (lambda rows: b"".join(rows).replace(b"ana@", b"ana"), "email"),
        (lambda rows: b"".join(rows).replace(b"devices", b"devizes"), "devizes"),
        (lambda rows: b"".join(rows).replace(b"user2@", b"\xff@"), "damaged"),
        (lambda rows: json.dumps(lines(b"".join(rows)), indent=1).encode(), "line 1"),
        (lambda rows: gzip.compress(b"".join(rows))[:-5], "cut short"),
    ],
)
def test_a_damaged_export_changes_nothing(damage, problem):
    old, new = Scene(), World()
    old.crowd(3)
    with pytest.raises(Unreadable, match=f"{problem}.*Nothing was published"):
        restore(new, damage(export(old).splitlines(keepends=True)))
    assert not new.stored("users")


def test_part_of_an_export_can_be_restored_on_purpose():
    old = Scene()
    old.crowd(3)
    assert restore(World(), export(old).splitlines()[2], is_partial=True) == 1


def test_restored_secrets_open_old_links_and_nothing_else():
    old, new = Recording(RECORDINGS[0]), World()
    link = old.known["unsubscribe_url"].rpartition("/")[2]
    controls = new.agents.controls
    (secret,) = (each.value for each in old.read(CONTROLS) if each.key.startswith(b"secret/"))
    assert not read_link(controls.key_ring.for_links, link)
    assert not any(secret in export_from(old.read, each) for each in DATASETS)

    restored, own = [], controls.secrets

    class Controls:
        def add(self, topic, key, value):
            restored.append(PlainRecord(0, 0, key.encode(), value))
            controls.apply(key.encode(), value)

    content = export_from(old.read, secrets.DATASET)
    framing.restore(secrets.DATASET, Source(io.BytesIO(content)), Controls(), is_partial=False)
    assert read_link(controls.key_ring.for_links, link).user_id == "ana"
    assert controls.secrets == own
    assert export_from(lambda topic: restored, secrets.DATASET) == content
