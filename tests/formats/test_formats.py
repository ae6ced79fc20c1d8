"""This release reads what every earlier one stored. `record.py` makes the numbered directories."""

import json
import re
import shutil
import tarfile
from contextlib import closing
from copy import copy
from datetime import datetime
from pathlib import Path

import msgspec
import pyarrow.parquet as pq
import pytest

from agents.channels import get_channel
from agents.runtime.agent import tables_of, topics_of
from agents.users.unsubscribe import read_link
from app.archive.folder import Folder
from app.archive.ledger import Ledger
from app.archive.rows import SCHEMA
from schemas.dead_letters import DeadLetter
from schemas.ids import hash_of
from schemas.topics import AGGREGATED_NOTIFICATIONS, CONTROLS, DEAD_LETTERS, NOTIFICATION_STATUS
from tables import history
from tables.directory import StateDirectory
from tables.rocks import Disk
from tables.store import PlainRecord, Position
from tests.formats import story
from tests.formats.values import by_name, decoders, layout
from tests.support.scenes import EMAIL, PHONE, bodies, settings
from tests.support.world import World, at

RECORDINGS = sorted(Path(__file__).parent.glob("[0-9]*"), key=lambda path: int(path.name))
# Field names are not stored. These have changed since format 1 was recorded with them.
RENAMED = {
    "barred": "suppressions",
    "deeds": "actor_events",
    "drift": "changed_actors",
    "most_told": "highest_emitted",
    "told": "counted_at_last_emit",
}


def _with_todays_names(text):
    return re.sub(r'(?<=[".])\w+(?=[".])', lambda name: RENAMED.get(name[0], name[0]), text)


class Recording:
    def __init__(self, path):
        self.path = path
        self.known = json.loads((path / "story.json").read_text())
        self.records, self.filled = (
            list(
                map(
                    json.loads,
                    _with_todays_names((path / f"{name}.jsonl").read_text()).splitlines(),
                )
            )
            for name in ("records", "filled")
        )

    def read(self, topic, partition=None):
        return [
            PlainRecord(offset, 0, bytes.fromhex(line["key"]), _bytes(line["value"]))
            for offset, line in enumerate(self.records)
            if line["topic"] == topic.name and partition in (None, line["partition"])
        ]

    def json(self, topic):
        return [json.loads(record.value) for record in self.read(topic)]

    def world(self):
        """At the moment when the recording ended, with its controls and with empty tables."""
        world = World(settings(story.SETTINGS), None, story.PARTITIONS, self.known["now"])
        for record in self.read(CONTROLS):
            world.agents.controls.apply(record.key, record.value)
        return world


def _bytes(text):
    return text and bytes.fromhex(text)


def _without_additions(now, recorded):
    """A later release may add fields."""
    if isinstance(now, dict) and isinstance(recorded, dict):
        return {name: _without_additions(now[name], recorded[name]) for name in recorded}
    if isinstance(now, list) and isinstance(recorded, list):
        return [_without_additions(*pair) for pair in zip(now, recorded, strict=True)]
    return now


def _ageless(table):
    """RocksDB would drop the recorded keys once they are old. To it, a TTL of 0 s is none."""
    table = copy(table)
    table.retention_ms = table.retention_ms and -1
    return table


@pytest.fixture(params=RECORDINGS, ids=lambda path: path.name)
def recording(request):
    return Recording(request.param)


@pytest.fixture
def from_changelogs(recording):
    world = recording.world()
    for partition in world.simulator.partitions:
        for table, store in partition.stores.items():
            records = recording.read(table.changelog, partition.number)
            store.write(table.replay(store, records), Position(0, 0))
    return world


@pytest.fixture
def from_disk(recording, tmp_path):
    with tarfile.open(recording.path / "state.tar.gz") as tar:
        tar.extractall(tmp_path, filter="data")
    world = recording.world()
    with closing(StateDirectory(tmp_path / "state")) as state, closing(Disk(state.tables)) as disk:
        tables = tables_of(world.agents.agents)
        state.check_cluster("recorded")
        state.adopt({table.name: "recorded" for table in tables}, disk.discard)
        for partition in world.simulator.partitions:
            for table in tables:
                partition.attach(table, disk.store(_ageless(table), partition.number))
        yield world


@pytest.fixture(params=["from_changelogs", "from_disk"])
def resumed(request, recording):
    return request.getfixturevalue(request.param)


def test_every_table_and_internal_topic_is_in_the_latest_recording():
    latest = Recording(RECORDINGS[-1])
    internal = {topic for topic in topics_of(World().agents.agents) if not topic.public}
    names = {topic.name for topic in internal}
    assert names - {line["topic"] for line in latest.records if line["value"]} == set()
    positional = {name for name in names if not name.endswith("-placed")} - {CONTROLS.name}
    assert positional - {line["topic"] for line in latest.filled} == set()


def test_each_record_has_its_recorded_fields(recording):
    decode = decoders(World(settings(story.SETTINGS)).agents)
    lines = [line for line in recording.records + recording.filled if "fields" in line]
    assert len(lines) > len(recording.filled)
    for line in lines:
        fields = by_name(decode[line["topic"]](_bytes(line["value"])))
        assert _without_additions(fields, line["fields"]) == line["fields"], line["topic"]


def test_fields_are_only_appended_and_keywords_only_added(recording):
    decode = decoders(World().agents)
    for line in recording.filled:
        now = layout(type(decode[line["topic"]](_bytes(line["value"]))))
        for path, recorded in line["layout"].items():
            if path.startswith("fields"):
                assert now[path][: len(recorded)] == recorded, (line["topic"], path)
            else:
                assert set(now[path]) >= set(recorded), (line["topic"], path)


def test_status_events_and_dead_letters_keep_their_fields(recording):
    read_status = decoders(World().agents)[NOTIFICATION_STATUS.name]
    read_letter = msgspec.json.Decoder(DeadLetter).decode
    for topic, read in ((NOTIFICATION_STATUS, read_status), (DEAD_LETTERS, read_letter)):
        assert recording.read(topic)
        for record in recording.read(topic):
            written = msgspec.to_builtins(read(record.value))
            assert json.loads(record.value).items() <= written.items()


def test_the_controls_are_still_in_force(recording):
    controls = recording.world().agents.controls
    kinds = {record.key.partition(b"/")[0] for record in recording.read(CONTROLS)}
    assert kinds >= {b"version", b"template", b"switch", b"erased", b"secret"}
    assert controls.template("summary").template.digest == "30m"
    assert controls.throttle("spring")[0] == 100
    assert {action for action, _, _ in controls.switches} == {"pause", "cancel", "throttle"}
    token = recording.known["unsubscribe_url"].rpartition("/")[2]
    link = read_link(controls.secrets, token)
    assert (link.user_id, link.category) == ("ana", "marketing")


def test_a_disk_knows_how_much_of_its_changelogs_it_holds(recording, from_disk):
    for partition in from_disk.simulator.partitions:
        position = partition.stores[history.HISTORY].position()
        assert position == (100 + partition.number, at(recording.known["now"]))


def test_an_open_window_closes_with_the_right_count(resumed):
    (row_id,) = [
        row["notification_id"]
        for row in resumed.inbox("ana")["items"]
        if row["collapse_key"] == "like:post_1:ana"
    ]
    # Two who were counted, one who was erased and one who is new.
    resumed.engage(*story.FANS[::10], story.FANS[-1], "newcomer", target_user_id="ana")
    resumed.engage("newcomer", entity_id="post_gone")
    resumed.advance("15m")

    (output,) = resumed.written(AGGREGATED_NOTIFICATIONS)
    assert (output["reason"], output["params"]["count"]) == ("window_expired", 13)
    newest = resumed.inbox("ana")["items"][0]
    assert (newest["notification_id"], newest["params"]["count"]) == (row_id, 13)


def test_what_was_waiting_is_sent(recording, resumed):
    resumed.order("resume", "campaign", "held")
    resumed.order("resume", "template", "offer")
    resumed.advance("2h")

    assert bodies(resumed.providers["sms"]) == ["sms retried", "sms scheduled"]
    assert bodies(resumed.providers["email"]) == ["email paused", "email second"]
    assert resumed.statuses(notificationId=recording.known["digested"], reason="digested")
    assert resumed.unfinished() == []


def test_deliveries_that_are_still_in_their_topics_are_sent(recording):
    world = recording.world()
    world.update("ana", phone=PHONE, email=EMAIL)
    for channel in ("sms", "email"):
        for priority in ("transactional", "marketing"):
            topic = get_channel(channel).topics[priority]
            (sender,) = (agent for agent in world.agents.agents if agent.source is topic)
            record = recording.read(topic)[0]
            (delivery,) = sender.decode_all([record.value])
            world.post(topic, hash_of(delivery.about.user_id), delivery)
            message = world.providers[channel].accepted[-1]
            assert (message.delivery_id, message.content) == (delivery.id, delivery.content)


def test_a_waiting_digest_takes_in_later_messages(recording, resumed):
    third = resumed.submit(userId="ana", templateId="summary", variables={"text": "third"})
    resumed.advance("30m")

    assert bodies(resumed.providers["email"]) == ["email third"]
    assert resumed.statuses(notificationId=recording.known["digest"], detail=third)


def test_keys_history_and_suppressions_are_remembered(recording, resumed):
    order = {"templateId": "order", "variables": {"text": "scheduled"}}
    assert resumed.submit(userId="ana", **order, **story.SCHEDULED) == recording.known["scheduled"]
    assert resumed.outcome(recording.known["sent"]) == ("sent", "accepted_by_provider")
    (events,) = resumed.simulator.call(
        hash_of("ana"), lambda batch: list(history.with_key(batch, "scheduled", 10))
    )
    assert events[0].notification_id == recording.known["scheduled"]

    stopped = resumed.submit(to={"phone": story.STOPPED_PHONE}, **order)
    assert resumed.outcome(stopped) == ("suppressed", "address_suppressed")
    resumed.report_address("stop", PHONE)
    assert resumed.user("ana").suppressions == {"sms": "stop"}


def test_a_stored_opt_out_holds_until_a_newer_choice_makes_an_exception(resumed):
    def offer():
        return resumed.outcome(resumed.submit(userId="ben", templateId="offer", channels=["push"]))

    resumed.order("resume", "template", "offer")
    resumed.update("ben", "preferences", categories={"offers": {"push": True}}, updatedAt=10**12)
    assert offer() == ("suppressed", "category_opt_out")
    resumed.update("ben", "preferences", categories={"offers": {"push": True}})
    assert offer() == ("suppressed", "no_address")
    assert resumed.user("ben").categories == {"offers": False}


def test_a_dead_letter_is_replayed_unless_it_has_been(recording, resumed):
    for letter in recording.json(DEAD_LETTERS):
        resumed.replay(letter)
    (message,) = resumed.providers["sms"].accepted
    assert message.notification_id == recording.known["failed"]
    assert (message.address, message.content.body) == (PHONE, "sms refused")


def test_an_archive_can_be_added_to_and_read_with_todays_columns(recording, tmp_path):
    archive = shutil.copytree(recording.path / "archive", tmp_path / "archive")
    events = recording.json(NOTIFICATION_STATUS)
    assert Ledger(Folder(archive)).positions == {"recorded": {0: len(events), 1: len(events)}}

    (file,) = archive.glob("day=*/*.parquet")
    assert all(SCHEMA.field(column.name) == column for column in pq.read_schema(file))
    rows = pq.read_table(file, schema=SCHEMA).to_pylist()
    assert sorted((r["event_id"], r["status"], r["occurred_at"]) for r in rows) == sorted(
        (e["eventId"], e["status"], datetime.fromisoformat(e["at"])) for e in events
    )
