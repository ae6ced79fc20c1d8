"""What is not delivered, through no choice of the user's, leaves a letter that can be replayed."""

import pytest

from agents.providers.base import InDoubt
from schemas.topics import ENGAGEMENT_EVENTS, NOTIFICATIONS_TRANSACTIONAL
from tests.support.scenes import PHONE, Scene, bodies, template
from tests.support.world import Scripted

BROKEN = "{{ 1 // (text | length - 5) }}"  # For the text `hello`.


@pytest.fixture
def world():
    return Scene()


def publish(world, age="", **fields):
    request = {"userId": "ana", "templateId": "order", "variables": {"text": "hello"}} | fields
    world.publish(NOTIFICATIONS_TRANSACTIONAL, world.request(**request), age=age)


def replay_all(world):
    for letter in [*world.letters()] * 2:
        world.replay(letter)
    world.advance("5s")
    events = world.statuses()
    assert len({event["eventId"] for event in events}) == len(events)


def test_a_request_waits_a_minute_for_its_user(world):
    publish(world, userId="newcomer")
    world.advance("50s")
    assert [(e["status"], e["reason"]) for e in world.statuses()] == [("deferred", "unknown_user")]
    world.update("newcomer", phone=PHONE)
    world.advance("2s")
    assert bodies(world.sms) == ["sms hello"]


def test_a_request_whose_user_comes_later_still_is_replayed(world):
    publish(world, userId="newcomer")
    world.advance("2d")
    (letter,) = world.letters()
    assert world.outcome(letter["notification_id"]) == ("rejected", "unknown_user")
    world.update("newcomer", phone=PHONE)
    replay_all(world)
    assert (bodies(world.sms), world.outcome(letter["notification_id"])[0]) == (
        ["sms hello"],
        "sent",
    )


def test_a_request_waits_no_longer_than_its_ttl_and_keeps_no_secret(world):
    world.template("code", template(ttl="10s", sensitive=True))
    publish(world, userId="newcomer", templateId="code")
    world.advance("12s")
    (letter,) = world.letters()
    assert (letter["reason"], letter["payload"], letter["truncated"]) == ("unknown_user", "", True)


@pytest.mark.parametrize("options", [{}, {"digest": "5m"}, {"fallback": True}])
def test_the_deadline_runs_from_arrival_on_kafka(world, options):
    world.template("order", template("sms email", **options))
    publish(world, age="6d")
    world.advance("1h")
    assert not world.sms.calls + world.email.calls
    assert [letter["reason"] for letter in world.letters()] == ["deadline_passed"]
    replay_all(world)
    world.advance("1h")
    assert len(world.sms.accepted) == 1


def test_a_week_old_request_that_was_scheduled_for_later_is_sent(world):
    publish(world, age="6d", scheduleAt=world.now_ms() + 1000)
    world.advance("2s")
    assert len(world.sms.accepted) == 1


def test_likes_that_arrived_before_the_deadline_are_shown_with_no_alert(world):
    for post in range(150):
        likes = [world.event(a, target_user_id="ana", entity_id=f"post_{post}") for a in "xy"]
        world.publish(ENGAGEMENT_EVENTS, *likes, age="6d")
    world.advance("1h")
    assert [row["params"]["count"] for row in world.inbox("ana")["items"]] == [2] * 150
    assert not world.push.calls
    world.engage("z", target_user_id="ana")
    assert [(each.silent, each.badge) for each in world.push.accepted] == [(False, 150)]


def test_a_message_with_no_provider_is_replayed_once_there_is_one():
    world = Scene(providers={"email": Scripted("email")})
    assert world.outcome(world.send("order")) == ("failed", "no_provider")
    (mended := Scene()).take_over(world)
    mended.replay(*world.letters())
    assert bodies(mended.sms) == ["sms hello"]


def test_a_message_that_cannot_be_rendered_is_replayed_with_the_mended_template(world):
    broken = template("sms inbox email", body=BROKEN).replace(f"email {BROKEN}", "fine")
    world.template("order", broken)
    sent = world.send("order")
    assert [letter["reason"] for letter in world.letters()] == ["render_failed"]
    world.template("order", template("sms inbox email"))
    replay_all(world)
    assert (bodies(world.sms), bodies(world.email)) == (["sms hello"], ["fine"])
    assert {each.status for each in world.status(sent).per_channel} == {"sent", "delivered"}
    assert world.outcome(sent)[0] == "delivered" and not world.unfinished()


def test_a_social_row_that_cannot_be_rendered_is_replayed():
    world = Scene('aggregation.types.like.template = "likes"')
    social = 'category = "like"\npriority = "social"\nchannels = ["inbox"]\n'
    social += 'variables = { count = "integer" }\nlocales.en.inbox.body = "{{ %s }}"'
    world.template("likes", social % "1 // (count - 1)")
    world.engage("ben")
    world.template("likes", social % "count")
    replay_all(world)
    assert [row["rendered_text"] for row in world.inbox()["items"]] == ["1"]


def test_an_offer_in_doubt_leaves_a_letter_whose_replay_is_flagged(world):
    world.email.fail(InDoubt("timeout"))
    sent = world.send("offer")
    assert [letter["reason"] for letter in world.letters()] == ["in_doubt"]
    replay_all(world)
    (delivery,) = world.status(sent).per_channel
    assert (delivery.status, delivery.possible_duplicate) == ("sent", True)


def test_after_a_crash_an_offer_with_no_start_mark_is_sent_and_one_with_a_mark_is_not(world):
    world.loses_outcomes = True
    called = world.send("offer", text="called")
    world.loses_marks = True
    uncalled = world.send("offer", text="uncalled")
    world.loses_outcomes = world.loses_marks = False
    world.advance("1m")
    assert bodies(world.email) == ["email called", "email uncalled"]
    assert world.outcome(called) == ("unknown", "in_doubt")
    (delivery,) = world.status(uncalled).per_channel
    assert (delivery.status, delivery.attempts, delivery.possible_duplicate) == ("sent", 1, False)


def test_a_call_whose_mark_is_acknowledged_late_is_not_made_as_well(world):
    acknowledgements = []
    world.mark = lambda marks, then: acknowledgements.append(then)
    world.send("offer")
    world.advance("20s")  # Its lease ends with no mark, so it is queued again.
    del world.mark
    acknowledgements[0](True)
    world.advance("1m")
    assert len(world.email.calls) == 1


def test_few_calls_are_marked_ahead_of_a_provider_that_is_slow_to_connect(monkeypatch):
    world = Scene("channels.email.marketing_per_day = 1000")
    world.email.takes_ms = 1000
    connecting = property(lambda provider: len(provider.calls) - len(provider.accepted))
    monkeypatch.setattr(Scripted, "unwritten", connecting, raising=False)
    for _ in range(100):
        world.send("offer")
    assert len(world.email.calls) < 50
    world.advance("1m")
    assert len(world.email.accepted) == 100


def test_a_fallback_with_no_provider_at_all_is_replayed_on_one_channel():
    world, mended = Scene(providers={}), Scene()
    for each in (world, mended):
        each.template("order", template("sms email", fallback=True))
    world.send("order")
    mended.take_over(world)
    mended.replay(*world.letters())
    assert (bodies(mended.sms), bodies(mended.email)) == (["sms hello"], [])


def test_a_notification_that_was_cancelled_is_not_replayed(world):
    world.template("order", template("inbox", body=BROKEN))
    world.cancel(world.send("order"))
    world.template("order", template("inbox"))
    replay_all(world)
    assert world.inbox("ana")["items"] == []
