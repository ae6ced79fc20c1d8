import pytest

from agents.providers.base import RetryLater, Undeliverable
from agents.users import erasure_sweeper
from schemas.errors import NotFound
from schemas.topics import (
    AGGREGATED_NOTIFICATIONS,
    ENGAGEMENT_EVENTS,
    NOTIFICATIONS_TRANSACTIONAL,
    USER_UPDATES,
)
from tables.erasures import DEPARTED
from tests.support.scenes import Scene, bodies, template

# Long enough not to turn up by chance in a hash.
ZED, NAME, MAIL, NUMBER = "zedekiah", "Zedekiah", "zed@example.com", "+442079460777"
EVERYTHING = (ZED, NAME, MAIL, NUMBER, "zed-phone", "private")


@pytest.fixture
def world(monkeypatch):
    monkeypatch.setattr(erasure_sweeper, "ENTRIES_PER_SLICE", 5)
    monkeypatch.setattr("tables.groups.INLINE_PEOPLE", 10)
    world = Scene()
    world.update("owner", "device", platform="ios", token="owner-phone")
    world.update(ZED, email=MAIL, phone=NUMBER)
    world.update(ZED, "device", platform="ios", token="zed-phone")
    return world


def erase(world, user_id=ZED):
    world.update(user_id, "erase")
    world.advance("5s")
    assert len(world.statuses(userId=user_id, status="erased")) == 1


def texts(world):
    return [row["rendered_text"] for row in world.inbox()["items"]]


def test_when_a_is_erased_before_the_window_ends_the_row_names_b(world):
    world.engage(ZED, data={"note": "private"})
    world.engage("ben")
    outputs, pushes = len(world.written(AGGREGATED_NOTIFICATIONS)), len(world.push.calls)
    erase(world)
    assert texts(world) == ["Ben liked your post"]
    world.advance("1h")
    later = str([world.written(AGGREGATED_NOTIFICATIONS)[outputs:], world.push.calls[pushes:]])
    assert "Ben" in later
    assert not any(each in later for each in EVERYTHING)
    assert not world.traces(*EVERYTHING)


def test_an_output_before_the_sweep_has_no_trace_of_them(world):
    world.engage(ZED, data={"note": "private"})
    world.engage("ben")
    world.advance("899999ms")
    world.update(ZED, "erase")
    world.advance("1ms")
    _, output = world.written(AGGREGATED_NOTIFICATIONS)
    assert (output["reason"], output["params"]["count"]) == ("window_expired", 1)
    assert not any(each in str(output) for each in EVERYTHING)


def test_their_own_data_and_waiting_messages_go_at_once(world):
    world.template("all", template("sms email push inbox"))
    world.template("news", template(digest="1h"))
    world.send("all", ZED, "private")
    world.send("news", ZED, "private")
    world.send("offer", ZED, "private", scheduleAt=world.now_ms() + 60_000)
    world.sms.fail(RetryLater("503"))
    world.send("order", ZED, "private")
    world.update(ZED, "erase")
    assert world.traces(*EVERYTHING) == {"erasures-awaited"}
    world.advance("2h")
    assert (world.traces(*EVERYTHING), world.unfinished()) == (set(), [])
    assert len(world.statuses(status="cancelled", reason="erased")) == 3
    assert (len(world.sms.accepted), len(world.email.accepted)) == (1, 1)


def test_a_message_still_in_a_topic_is_not_sent(world):
    world.order("pause", "provider", "email")
    world.send("offer", ZED)
    erase(world)
    world.order("resume", "provider", "email")
    world.advance("1s")
    assert (world.email.calls, world.traces(*EVERYTHING)) == ([], set())


def test_late_records_do_not_recreate_them(world):
    world.sms.fail(Undeliverable("21612"))
    world.send("order", ZED)
    world.engage("ben", target_user_id=ZED)
    erase(world)
    world.update(ZED, email=MAIL)
    world.engage(ZED)
    world.engage("ben", target_user_id=ZED, entity_id="post_2")
    for fields in ({}, {"templateId": "typo"}, {"channels": 1}, {"to": {"phone": NUMBER}}):
        request = world.request(userId=ZED, templateId="order") | fields
        world.publish(NOTIFICATIONS_TRANSACTIONAL, request)
    world.replay(world.letters()[0])
    world.advance("1h")
    assert (world.traces(*EVERYTHING), world.sms.accepted) == (set(), [])
    world.advance("31d")
    assert not world.agents.controls.erased
    with pytest.raises(NotFound):
        world.send("order", ZED)


def test_a_suppression_outlives_its_holder(world):
    world.report_address("complaint", MAIL)
    erase(world)
    world.update("ben", email=MAIL)
    assert world.status(world.send("offer", "ben")).reason == "address_suppressed"


@pytest.mark.parametrize("place", [0, 15, 30])
def test_they_leave_large_groups_wherever_they_stand(world, place):
    actors = [f"fan{number}" for number in range(30)]
    actors.insert(place, ZED)
    for entity_id in ("post_1", "post_2"):
        events = (world.event(actor, entity_id=entity_id) for actor in actors)
        world.publish(ENGAGEMENT_EVENTS, *events)
    world.advance("1h")
    erase(world)
    assert texts(world) == ["Fan0 and 29 others liked your post"] * 2
    assert not world.traces(*EVERYTHING)
    assert not world.stored("erasures-departed", "erasures-requested", "erasures-awaited")


@pytest.mark.parametrize("delay", ["1ms", "20ms", "40ms", "60ms", "80ms", "100ms", "120ms"])
def test_an_erasure_during_another_s_sweep_discounts_them_once(world, delay):
    world.engage(*(f"fan{number}" for number in range(12)), ZED)
    erase(world, "fan0")
    world.engage(ZED)  # Now they fill the place that fan0 left, and are stored twice.
    world.update("stranger", "erase")
    world.advance(delay)
    erase(world)
    world.advance("1h")
    assert world.inbox()["items"][0]["params"]["count"] == 11


def test_a_newcomer_shown_by_a_correction_can_still_leave(world):
    world.engage("ana", "ben", ZED)
    erase(world)
    world.engage("ben", action="remove")
    world.advance("1h")
    assert texts(world) == ["Ana liked your post"]


def test_they_leave_the_rows_of_groups_that_have_expired(world):
    world.engage(ZED, "ben", data={"note": "private"})
    world.engage(ZED, entity_id="post_2")
    world.advance("11d")
    world.expire("groups")
    erase(world)
    assert (texts(world), world.inbox()["unread"]) == (["Ben liked your post"], 1)
    assert not world.traces(ZED, NAME)


def test_an_alert_that_was_held_does_not_name_them(world):
    world.prefer("owner", quietHours={"start": "11:00", "end": "14:00"})
    world.engage(ZED, "ben")
    erase(world)
    world.advance("3h")
    assert set(bodies(world.push)) == {"Ben liked your post"}


def test_a_post_that_is_deleted_with_its_author_is_still_withdrawn(world):
    world.engage("ben", event_type="mention")
    erase(world)
    world.engage(ZED, action="delete_entity")
    assert texts(world) == []


def test_erasing_thousands_from_one_group_takes_linear_work(world, monkeypatch):
    monkeypatch.setattr(erasure_sweeper, "ENTRIES_PER_SLICE", 500)
    fans, written = [f"fan-{number}" for number in range(3000)], []
    world.publish(ENGAGEMENT_EVENTS, *map(world.event, fans))
    encode = DEPARTED.encode
    monkeypatch.setattr(
        DEPARTED, "encode", lambda value: written.append(encode(value)) or written[-1]
    )
    world.publish(USER_UPDATES, *({"type": "erase", "userId": fan} for fan in fans[:2000]))
    world.advance("20m")
    assert len(world.statuses(status="erased")) == 2000
    assert [row["params"]["count"] for row in world.inbox()["items"]] == [1000]
    assert sum(map(len, written)) < 2000 * 200 and not world.stored("erasures-departed")
