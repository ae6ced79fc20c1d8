"""Consent is checked when sending, and follows the address."""

import pytest

from agents.providers.base import RetryLater
from schemas.errors import NotFound
from schemas.topics import (
    AGGREGATED_NOTIFICATIONS,
    ENGAGEMENT_EVENTS,
    NOTIFICATIONS_TRANSACTIONAL,
    USER_UPDATES,
)
from tests.support.scenes import EMAIL, PHONE, Scene, offer, template

SOCIAL_MAIL = """
category = "like"
priority = "social"
channels = ["email"]
variables = { count = "integer" }
[locales.en]
email = { subject = "Likes", body = "{{ count }} likes. Stop: {{ unsubscribe_url }}" }
"""
BY_PROFILE, BY_ADDRESS = {}, {"user_id": None, "to": {"email": EMAIL.upper()}}
SECOND_USER, WITH_OTHER_ID = {"user_id": "ben"}, {"user_id": "cy", "to": {"email": EMAIL}}
UNSUBSCRIBED = ("suppressed", "address_unsubscribed")


@pytest.fixture
def world():
    world = Scene()
    world.update("ben", email=EMAIL)
    return world


def click(world):
    world.unsubscribe(world.email.accepted[-1].unsubscribe_url)


@pytest.mark.parametrize("first", [BY_PROFILE, BY_ADDRESS, WITH_OTHER_ID])
@pytest.mark.parametrize("then", [BY_PROFILE, BY_ADDRESS, SECOND_USER, WITH_OTHER_ID])
def test_an_unsubscribe_holds_for_the_address_however_it_is_written_to(world, first, then):
    world.send("offer", **first)
    click(world)
    assert world.outcome(world.send("offer", **then))[0] == "suppressed"
    assert world.outcome(world.send("order", channels=["email"], **then))[0] == "sent"


def test_an_unsubscribe_holds_for_the_readers_phone_and_for_a_later_holder(world):
    world.send("offer")
    click(world)
    world.update("newcomer", email=EMAIL)
    assert world.outcome(world.send("offer", "newcomer")) == UNSUBSCRIBED
    assert (
        world.outcome(world.send("offer", "cy", to={"phone": PHONE}, channels=["sms"]))
        == UNSUBSCRIBED
    )
    world.update("newcomer", email="other@example.com")
    assert world.outcome(world.send("offer", "newcomer"))[0] == "sent"


def test_an_unsubscribe_reaches_mail_that_is_already_in_a_backlog(world):
    world.send("offer")
    world.order("pause", "provider", "email")
    queued = [world.send("offer", **way) for way in (BY_ADDRESS, SECOND_USER)]
    click(world)
    world.order("resume", "provider", "email")
    world.advance("1m")
    assert [world.outcome(each) for each in queued] == [UNSUBSCRIBED] * 2


@pytest.mark.parametrize("undo", ["opt in", "lift"])
def test_only_its_reader_or_an_operator_undoes_an_unsubscribe(world, undo):
    world.send("offer")
    click(world)
    for allowed in (False, True):
        world.prefer("ben", categories={"marketing": allowed})
    assert world.outcome(world.send("offer", "ben")) == UNSUBSCRIBED
    if undo == "lift":
        world.report_address("lift", EMAIL)
    else:
        world.prefer("ana", categories={"marketing": True})
    assert world.outcome(world.send("offer", "ben"))[0] == "sent"
    # A lift leaves the reader's own opt-out, which holds for `to`.
    assert (world.outcome(world.send("offer", **BY_ADDRESS)) == UNSUBSCRIBED) == (undo == "lift")


def test_a_social_email_has_a_link_that_ends_its_category_alone():
    world = Scene('aggregation.types.like.template = "likes"')
    world.template("likes", SOCIAL_MAIL)
    world.engage("ben", target_user_id="ana")
    (mail,) = world.email.accepted
    assert mail.unsubscribe_url and mail.content.body.endswith(mail.unsubscribe_url)
    click(world)
    assert world.user("ana").categories == {"like": False}
    assert world.outcome(world.send("offer", **BY_ADDRESS))[0] == "sent"


def test_mail_with_a_link_that_would_lead_nowhere_waits_and_says_why():
    world = Scene('aggregation.types.like.template = "likes"', public_url="")
    world.template("likes", SOCIAL_MAIL)
    world.engage("ben", target_user_id="ana")
    waiting = world.send("offer")
    assert world.outcome(world.send("offer", channels=["push"]))[0] == "sent"
    world.advance("1h")
    assert not world.email.calls and len(world.statuses(reason="no_public_url")) == 2
    assert [fault.kind for fault in world.faults.active()] == ["no_public_url"]
    world.advance("24h")
    assert world.outcome(waiting) == ("failed", "deadline_passed")
    assert len(world.letters()) == 2


def test_a_fallback_to_mail_waits_for_its_link_too():
    world = Scene("channels.inbox.marketing_per_day = 0", public_url="")
    world.template("sale", offer("inbox email", fallback=True))
    assert world.outcome(world.send("sale")) == ("deferred", "no_public_url")
    assert not world.email.calls


def test_the_cap_is_charged_when_a_message_goes_out():
    world = Scene(start="2027-01-16T21:00:00Z")  # A Saturday night.
    world.template("sale", offer("sms"))
    world.update("ana", phone="+33639980123")
    for _ in ("Saturday", "Sunday"):
        for _ in range(3):
            world.send("sale")
        world.advance("25h")
    assert len(world.sms.accepted) == 3
    assert len(world.statuses(reason="frequency_cap")) == 3


def test_retries_and_devices_are_charged_once():
    world = Scene("channels.push.marketing_per_day = 1")
    world.update("ana", "device", platform="android", token="tablet")
    world.push.fail(RetryLater("503"))
    world.send("offer", channels=["push"])
    world.advance("1m")
    assert len(world.push.accepted) == 2


def test_the_latest_update_wins_whichever_arrives_last(world):
    now = world.now_ms()
    world.prefer(categories={"offers": False}, updatedAt=now - 1000)
    world.advance("1s")
    world.prefer(categories={"offers": True, "news": True}, updatedAt=now - 5000)
    assert world.user("ana").categories == {"offers": False, "news": True}


def test_a_time_in_the_future_overrules_no_later_opt_out(world):
    world.prefer(categories={"offers": True}, updatedAt="2099-01-01T00:00:00Z")
    world.advance("1s")
    world.prefer(categories={"offers": False})
    assert world.user("ana").categories == {"offers": False}


def sign_up_again(world, **fields):
    world.advance("1ms")
    world.update("ana", updatedAt=world.now_ms(), **fields)
    world.advance("1ms")


@pytest.mark.parametrize("wait", ["1ms", "1m", "40d"])
def test_an_erased_id_starts_again_empty_and_nothing_old_comes_back(world, wait):
    began = world.now_ms()
    like = world.event("ana")
    world.publish(ENGAGEMENT_EVENTS, like, world.event("ben", target_user_id="ana"))
    world.advance("1s")
    world.update("ana", "erase")
    world.advance(wait)
    old = {"type": "profile", "userId": "ana", "email": EMAIL, "updatedAt": began}
    world.publish(USER_UPDATES, old, old | {"updatedAt": None})
    with pytest.raises(NotFound):
        world.user("ana")

    sign_up_again(world, phone="+442079460555")
    sent = world.send("order")
    world.advance("1m")
    world.publish(USER_UPDATES, old)
    if wait != "40d":
        world.publish(ENGAGEMENT_EVENTS, like)
    user = world.user("ana")
    assert (user.email, user.devices, world.inbox("ana")["items"]) == (None, [], [])
    assert (world.outcome(sent)[0], world.inbox("owner")["items"]) == ("sent", [])

    world.engage("ana", entity_id="post_2")
    world.engage("cy", target_user_id="ana")
    assert [
        row["params"]["count"] for n in ("owner", "ana") for row in world.inbox(n)["items"]
    ] == [1, 1]


def test_after_a_new_start_an_update_with_no_time_can_only_opt_out(world):
    world.update("ana", "erase")
    sign_up_again(world)
    world.update("ana", email=EMAIL, categories={"offers": False, "news": True})
    assert (world.user("ana").email, world.user("ana").categories) == (None, {"offers": False})
    (letter,) = world.letters()
    assert letter["reason"].startswith("updatedAt") and EMAIL not in str(letter)
    world.advance("31d")
    world.update("ana", email=EMAIL)
    assert world.user("ana").email == EMAIL


def test_an_opt_out_that_overtakes_the_new_profile_holds(world):
    world.update("ana", "erase")
    world.advance("1h")
    world.prefer(categories={"marketing": False}, updatedAt=world.now_ms())
    world.update("ana", email=EMAIL, updatedAt=world.now_ms() - 1000)
    assert world.outcome(world.send("offer")) == ("suppressed", "marketing_opt_out")


def test_a_sign_up_that_waited_in_a_backlog_behind_its_erasure_starts_the_id_again(world):
    world.advance("1m")
    world.publish(USER_UPDATES, {"type": "erase", "userId": "ana"}, age="10s")
    world.update("ana", locale="fr", updatedAt=world.now_ms() - 5000)
    assert (world.user("ana").locale, world.user("ana").email) == ("fr", None)


def test_an_old_update_of_a_group_does_not_bring_back_the_name_of_an_id_in_use_again(world):
    world.engage("ana", actor_name="Zelda")
    (old,) = world.written(AGGREGATED_NOTIFICATIONS)
    world.update("ana", "erase")
    world.advance("1m")
    sign_up_again(world)
    world.publish(AGGREGATED_NOTIFICATIONS, old | {"target_user_id": "ben"}, age="1m")
    assert not world.traces("Zelda")


def test_a_message_from_before_the_erasure_does_not_reach_the_new_user(world):
    world.order("pause", "provider", "email")
    queued = world.send("offer")
    world.update("ana", "erase")
    sign_up_again(world, email=EMAIL)
    world.order("resume", "provider", "email")
    world.advance("1m")
    assert not world.email.calls
    assert world.statuses(notificationId=queued)[-1]["reason"] == "erased"


def test_a_second_erasure_is_not_ended_by_the_first_ones_timer(world):
    world.update("ana", "erase")
    world.advance("29d")
    sign_up_again(world)
    world.update("ana", "erase")
    world.advance("2d")
    world.engage("ana")
    assert world.inbox("owner")["items"] == []


@pytest.mark.parametrize(
    "wrap",
    [
        lambda request: {"schema": {}, "payload": request},
        lambda request: {"data": [{"after": request}]},
        lambda request: {"data": str(request)},
        lambda request: {"to": request},
        lambda request: [request],
        lambda request: {"templateId": "secret", "Variables": request["variables"]},
    ],
)
def test_a_secret_in_an_envelope_stays_out_of_the_dead_letters(world, wrap):
    world.template("secret", template(sensitive=True))
    request = world.request(userId="ana", templateId="secret", variables={"text": "424242"})
    world.publish(NOTIFICATIONS_TRANSACTIONAL, wrap(request))
    (letter,) = world.letters()
    assert letter["truncated"] and "424242" not in str([letter, world.statuses()])


@pytest.mark.parametrize("private", ["jane@example.com", "+442079460123", "f3a9c2d1" * 8])
def test_a_cause_names_the_field_and_quotes_no_address_or_token(world, private):
    update = {"type": "profile", "userId": "ana"}
    world.publish(
        USER_UPDATES, update | {"clear": [private]}, update | {"channels": {private: True}}
    )
    world.publish(
        NOTIFICATIONS_TRANSACTIONAL, world.request(templateId="order", channels=[private])
    )
    world.engage("ben", event_type=private)
    causes = [letter["reason"] for letter in world.letters()]
    assert [cause.split(":")[0].split("[")[0] for cause in causes] == [
        "clear",
        "channels",
        "channels",
        "event_type",
    ]
    assert private not in str([causes, world.statuses()])
