import json
from contextlib import suppress
from copy import deepcopy
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents.sources.formats import Row
from schemas import topics
from schemas.errors import BelfryError, Invalid
from tables.store import PlainRecord
from tests.support.scenes import EMAIL, Scene, bodies, template

LIKES = """
[sources.likes]
topic = "up"
into = "engagement"
map = { event_id = "$position", timestamp = "$timestamp", actor_id = "by.id", entity_id = "post" }
set = { event_type = "like", entity_type = "post", target_user_id = "ana" }
"""
PEOPLE = '[sources.people]\ntopic = "up"\ninto = "users"\nformat = "connect"\nmap.userId = "id"\n'
ORDERS = """
[sources.orders]
topic = "up"
into = "notifications"
map = { idempotencyKey = "order", userId = "buyer.id", templateId = "kind" }
"""
_OFFSETS = count()


def feed(scene, *values, key=None, headers=(), ages_ms=None):
    raws = [v if v is None or isinstance(v, bytes) else json.dumps(v).encode() for v in values]
    records = [
        PlainRecord(next(_OFFSETS), scene.now_ms() - age_ms, key, raw, headers)
        for raw, age_ms in zip(raws, ages_ms or [0] * len(raws), strict=True)
    ]
    scene.simulator.deliver(scene.agents.sources[0].source, records)


def like(actor, **more):
    return {"by": {"id": actor}, "post": "post_1"} | more


def change(op, after=None, before=None):
    return {"op": op, "before": before, "after": after, "source": {"table": "t"}}


def final_count(scene):
    scene.advance("16m")
    return scene.written(topics.AGGREGATED_NOTIFICATIONS)[-1]["params"]["count"]


def reasons(scene):
    return [letter["reason"] for letter in scene.letters()]


def test_a_bad_record_is_a_dead_letter_that_names_its_field_and_its_neighbours_go_on():
    scene = Scene(LIKES)
    bad = [{"post": "p"}, like([1]), like("cy", action="shrug"), b"{", [1]]
    feed(scene, like(1), *bad, None, like("ben"))

    assert final_count(scene) == 2
    assert reasons(scene) == [
        "not JSON (Input data was truncated)",
        "is not an object",
        "actor_id: is required (from by.id)",
        "actor_id: expected `str`, got `array` (from by.id)",
        "action: 'shrug' is not one of add, delete_entity, remove",
    ]
    assert {(each["source"], each["topic"]) for each in scene.letters()} == {("likes", "up")}
    assert scene.letters()[2]["payload"] == '{"post": "p"}'
    counted = scene.agents.metrics.source_records.total
    assert [counted["likes", each] for each in ("mapped", "skipped", "dead_letter")] == [2, 1, 5]


def test_a_message_for_every_partition_reaches_them_all():
    scene = Scene(LIKES)
    feed(scene, like("ben"), like("ben", action="delete_entity"))
    assert len(scene.stored(scene.agents.aggregate.stored.deletions.name)) == 3


def test_an_event_or_a_request_may_be_for_an_audience():
    likes = LIKES.replace('target_user_id = "ana"', 'target_audience = "everyone"')
    orders = ORDERS.replace('userId = "buyer.id"', 'audience = "to_whom"')
    scene = Scene(likes + orders)
    scene.crowd(4)
    feed(scene, like("ben", order=1, kind="offer", to_whom="everyone"))
    scene.advance("5s")
    assert (len(scene.email.accepted), len(scene.inbox("user3")["items"])) == (5, 1)


def test_a_key_is_kept_from_its_field_by_setting_that_to_nothing():
    scene = Scene(LIKES.replace("set = {", 'set = { action = "",'))
    feed(scene, like("ben", action="clicked"))
    assert (final_count(scene), reasons(scene)) == (1, [])


def test_debeziums_deletes_are_unlikes_and_its_snapshots_notify_nobody():
    scene = Scene(LIKES + 'format = "connect"')
    wrapped = {"schema": {"type": "struct"}, "payload": change("c", like("cy"))}
    feed(scene, change("r", like("old")), change("c", like("ben")), wrapped, like("di"))
    feed(scene, change("d", before=like("ben")), None, change("t"))
    assert (final_count(scene), reasons(scene)) == (2, [])


def test_a_users_row_is_kept_current_and_a_null_clears_its_column():
    scene = Scene(PEOPLE)
    feed(scene, change("r", {"id": 7, "email": "old@example.com", "locale": "fr"}))
    feed(scene, change("u", {"id": 7, "email": None, "locale": "de"}))
    assert (scene.user("7").email, scene.user("7").locale) == (None, "de")


def test_a_null_in_a_changed_row_removes_the_profile_data_that_it_filled():
    scene = Scene(PEOPLE + 'map.data = { first_name = "first", plan = "plan" }')
    feed(scene, change("c", {"id": 7, "first": "Ana", "plan": "free"}))
    feed(scene, change("u", {"id": 7, "first": None, "plan": "paid"}))
    assert scene.user("7").data == {"plan": "paid"}


@pytest.mark.parametrize(
    ("setting", "is_erased", "letters"),
    [("", False, 1), ("on_delete = {}", False, 0), ('on_delete.type = "erase"', True, 0)],
)
def test_a_deleted_row_erases_its_user_only_if_the_settings_say_so(setting, is_erased, letters):
    scene = Scene(PEOPLE + setting)
    feed(scene, change("d", before={"id": "ana"}), None)
    assert (bool(scene.statuses(status="erasing")), len(scene.letters())) == (is_erased, letters)


def test_a_tombstone_is_a_delete_if_its_key_names_the_user():
    scene = Scene(PEOPLE.replace('"id"', '"$key.id"') + 'on_delete.type = "erase"')
    feed(scene, None, key=b'{"id": "ana"}')
    assert scene.statuses(status="erasing", userId="ana")


def test_one_users_updates_apply_in_order_whatever_the_producers_clocks_say():
    scene = Scene(PEOPLE)
    feed(scene, {"id": "7", "locale": "fr"}, {"id": "7", "locale": "de"}, ages_ms=[0, 5000])
    feed(scene, {"id": "7", "locale": "it"}, ages_ms=[9000])
    assert scene.user("7").locale == "it"


def test_an_old_record_does_not_undo_a_later_opt_out():
    scene = Scene(PEOPLE)
    scene.prefer(categories={"offers": False})
    feed(scene, {"id": "ana", "categories": {"offers": True}}, ages_ms=[60_000])
    assert scene.outcome(scene.send("offer")) == ("suppressed", "category_opt_out")


def test_the_opt_out_in_a_bad_row_applies_and_its_letter_holds_none_of_the_row():
    scene = Scene(PEOPLE + 'map.categories.offers = "wants_offers"')
    feed(scene, {"id": "ana", "phone": "nope", "wants_offers": False, "hash": "s3cret"})
    assert scene.outcome(scene.send("offer")) == ("suppressed", "category_opt_out")
    assert reasons(scene)[0].startswith("phone: ") and "s3cret" not in str(scene.letters())


def test_each_request_takes_its_templates_priority_and_is_sent_once():
    scene = Scene(ORDERS)
    order = {"order": 1, "buyer": {"id": "ana"}, "kind": "order", "Text": 42}
    feed(scene, order, order, order | {"order": 2, "kind": "offer"})
    scene.advance("1s")
    assert (bodies(scene.sms), bodies(scene.email)) == (["sms 42"], ["email 42"])
    assert scene.email.accepted[0].address == EMAIL
    assert {each["priority"] for each in scene.statuses()} == {"transactional", "marketing"}


def test_a_requests_letter_holds_no_variable():
    scene = Scene(ORDERS)
    scene.template("code", template(sensitive=True))
    feed(scene, {"buyer": {"id": "ana"}, "kind": "code", "text": "424242"}, key=b"424242")
    assert reasons(scene) == ["idempotencyKey: is required (from order)"]
    assert "424242" not in str(scene.letters())


def test_a_source_waits_for_the_template_that_it_sets():
    scene = Scene(ORDERS.replace(', templateId = "kind"', "") + 'set.templateId = "later"')
    feed(scene, {"order": 1, "buyer": {"id": "ana"}, "text": "hi"})
    scene.advance("5m")
    scene.template("later", template())
    scene.advance("1s")
    assert bodies(scene.sms) == ["sms hi"]


def test_two_sources_on_one_topic_each_take_their_own_cloud_events():
    cloud = 'format = "cloudevents"\nwhere.type = '
    orders = ORDERS.replace('idempotencyKey = "order", ', "").replace("buyer.id", "subject")
    scene = Scene(f'{LIKES}{cloud}"liked"\n{orders}{cloud}["paid", "sent"]')
    event = {"specversion": "1.0", "id": "e1", "source": "/shop", "subject": "ana"}
    feed(scene, event | {"type": "liked", "data": like("ben")}, event | {"type": "other"})
    parent = f"00-{'a1' * 16}-{'b2' * 8}-01"
    binary = event | {"type": "paid", "traceparent": parent}
    headers = [(f"ce_{name}", value.encode()) for name, value in binary.items()]
    feed(scene, {"kind": "order", "text": "hi"}, headers=headers)

    assert (final_count(scene), bodies(scene.sms), reasons(scene)) == (1, ["sms hi"], [])
    assert scene.statuses(idempotencyKey="e1", traceId="a1" * 16)


@pytest.mark.parametrize(
    ("toml", "says"),
    [
        (LIKES.replace("actor_id", "actor"), "sources.likes: map actor=by.id: there is no field"),
        (LIKES.replace('"like"', '"poke"'), "set event_type=poke: 'poke' is not one of"),
        (LIKES.replace("$position", "$offset"), r"\$offset is not one of \$key"),
        (LIKES.replace('"up"', '"user-updates"'), "one of Belfry's own topics"),
        (LIKES + 'format = "registry"', "schema_registry.url: is required"),
        (LIKES + PEOPLE, "needs the same format and start"),
        (PEOPLE + "[delivery]\nenabled = false", "needs delivery.enabled"),
    ],
)
def test_wrong_settings_are_refused_at_the_start(toml, says):
    with pytest.raises(BelfryError, match=says):
        Scene(toml)


_KEYS = "by id post op after before schema payload specversion data data_base64 kind buyer order "
_KEYS += "text variables type categories channels action clear to"
_JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["", "c", "d", "order"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(_KEYS.split()), inner)
    ),
    max_leaves=12,
)


@pytest.mark.parametrize("name", ["connect", "cloudevents"])
def test_no_record_makes_a_source_fail(name):
    people = PEOPLE.replace('format = "connect"', 'start = "latest"')
    scene = Scene("".join(f'{each}format = "{name}"\n' for each in (LIKES, people, ORDERS)))

    @given(st.dictionaries(st.sampled_from(_KEYS.split()), _JSON) | st.binary())
    def holds(value):
        feed(scene, value)
        assert "agent_failed" not in {letter["code"] for letter in scene.letters()}
        assert not scene.faults.active()

    holds()


_CELLS = st.sampled_from([None, "", 0, 7, 7.0, " e\u0301 ", "Remove", {"a": 1}, []])


def test_mapping_a_column_at_a_time_gives_the_same_as_a_record_at_a_time():
    (mapper,) = (
        Scene(LIKES.replace("map = {", 'map = { data.by = "by.id",')).agents.sources[0].mappers
    )
    optional = dict.fromkeys(["Actor Name", "action", "data", "other"], _CELLS)
    valid = st.sampled_from([7, "ben", " e\u0301 "])
    body = st.fixed_dictionaries(
        {"by": st.fixed_dictionaries({"id": valid}), "post": valid}, optional=optional
    )

    def outcome(step):
        with suppress(Invalid):
            return step()

    @given(st.lists(body, min_size=1, max_size=3))
    def holds(bodies):
        def rows():
            return [Row(PlainRecord(n, 1, None, b""), 0, deepcopy(b)) for n, b in enumerate(bodies)]

        def together():
            return mapper.kind.decode_all(raws := mapper.plain_messages(rows())) and raws

        assert outcome(together) == outcome(lambda: [mapper.message(row)[1] for row in rows()])

    holds()


def test_only_a_source_of_users_starts_from_the_beginning_by_default():
    def starts_at_end(toml):
        return Scene(toml).agents.sources[0].starts_at_end

    assert starts_at_end(LIKES) and not starts_at_end(PEOPLE)
    assert starts_at_end(PEOPLE + 'start = "latest"')
