import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.providers.base import DeadAddress, OptedOut, RetryLater
from agents.users import profiles
from schemas.topics import USER_UPDATES
from schemas.users import decode_update
from tables.users import User
from tests.support.scenes import EMAIL, PHONE, TOKEN, Scene, template

BARRED = ("suppressed", "address_suppressed")


@pytest.fixture
def world():
    return Scene()


def tokens(world, user_id):
    return [device.token for device in world.user(user_id).devices]


def test_updates_merge_field_by_field(world):
    world.update("ana", locale="fr", email=None, clear=["phone"])
    world.prefer(channels={"sms": False})
    world.prefer(channels={"push": False})
    user = world.user("ana")
    assert (user.email, user.phone, user.locale) == (EMAIL, None, "fr")
    assert user.channels == {"sms": False, "push": False}


CHANGES = st.sampled_from(
    [
        *({"email": each} for each in ("a@example.com", "b@example.com")),
        *({"phone": PHONE, "locale": each} for each in ("fr", "de")),
        *({"clear": [each]} for each in ("email", "phone", "quietHours")),
        *({"channels": {"sms": on}, "categories": {"offers": not on}} for on in (True, False)),
        {"quietHours": {"start": "22:00", "end": "08:00"}, "timezone": "Asia/Tokyo"},
        *({"type": "device", "platform": "ios", "token": each} for each in "xy"),
        *({"type": "device_removed", "token": each} for each in "xy"),
    ]
)


@settings(max_examples=100)
@given(st.lists(CHANGES, min_size=2, max_size=12), st.randoms(use_true_random=True))
def test_the_latest_update_wins_in_any_order(changes, random):
    def after(stamped):
        user = User()
        for at_ms, change in stamped:
            raw = json.dumps({"type": "profile", "userId": "ana"} | change).encode()
            profiles.apply_update(user, decode_update(raw), at_ms, set)
        user.stamps = {}
        return user

    in_order = list(enumerate(changes, 1))
    assert after(random.sample(in_order * 2, 2 * len(in_order))) == after(in_order)


def test_a_bad_update_is_dead_lettered_and_its_neighbours_apply(world):
    updates = [{"locale": "fr"}, {"phone": "07700 900123"}, {"phone": "+44 07700 900123"}]
    world.publish(USER_UPDATES, *({"type": "profile", "userId": 7} | each for each in updates))
    assert (world.user("7").locale, world.user("7").phone) == ("fr", "+447700900123")
    assert [letter["reason"][:6] for letter in world.letters()] == ["phone:"]


def test_the_oldest_device_gives_way(world):
    for number in range(profiles.MAX_DEVICES):
        world.advance("1ms")
        world.update("ana", "device", platform="ios", token=f"t{number}")
    assert TOKEN not in tokens(world, "ana")
    assert len(world.stored("addresses")) == profiles.MAX_DEVICES


def test_a_token_is_taken_from_its_previous_user_even_during_a_retry(world):
    world.push.fail(RetryLater("503"))
    sent = world.send("order", channels=["push"])
    world.advance("1ms")
    world.update("ben", "device", platform="ios", token=TOKEN)
    world.advance("5s")
    assert (tokens(world, "ana"), tokens(world, "ben")) == ([], [TOKEN])
    assert (world.status(sent).reason, world.push.accepted) == ("address_changed", [])


def test_a_suppression_reaches_everyone_who_holds_the_address_now_or_later(world):
    world.update("ben", email=EMAIL.upper())
    world.report_address("complaint", EMAIL)
    world.update("cy", email=EMAIL)
    for name in ("ana", "ben", "cy"):
        assert world.outcome(world.send("offer", name)) == BARRED
    world.report_address("lift", EMAIL)
    assert {world.status(world.send("offer", n)).status for n in ("ana", "ben", "cy")} == {"sent"}


def test_nothing_overrides_a_suppression(world):
    world.template("must", template(required=True))
    world.report_address("stop", PHONE)
    assert world.outcome(world.send("must")) == BARRED
    assert world.outcome(world.submit(templateId="must", to={"phone": PHONE})) == BARRED


def test_a_device_token_cannot_be_used_to_wipe_a_suppression(world):
    world.report_address("complaint", EMAIL)
    world.update("ben", "device", platform="ios", token=EMAIL)
    world.update("ben", "device_removed", token=EMAIL)
    assert world.outcome(world.submit(templateId="offer", to={"email": EMAIL})) == BARRED


def test_start_undoes_stop_by_their_times_and_not_their_arrival(world):
    now_ms = world.now_ms()
    world.report_address("stop", PHONE, now_ms - 3)
    world.report_address("start", PHONE, now_ms - 4)
    assert world.outcome(world.send("order")) == BARRED
    world.report_address("start", PHONE, now_ms - 1)
    world.report_address("stop", PHONE, now_ms - 2)
    assert world.status(world.send("order")).status == "sent"


@pytest.mark.parametrize(("first", "second"), [("start", "stop"), ("stop", "start")])
def test_a_reply_that_is_reported_again_changes_nothing(world, first, second):
    for kind in (first, second, first):
        world.report_address(kind, PHONE, report_id=f"the {kind}")
        world.advance("1m")
    assert (world.outcome(world.send("order")) == BARRED) == (second == "stop")


def test_a_start_that_could_not_apply_does_not_apply_later(world):
    world.report_address("bounce", PHONE)
    for kind in ("start", "stop", "start"):
        world.report_address(kind, PHONE, report_id=f"the {kind}")
    assert world.outcome(world.send("order")) == BARRED


def test_start_does_not_undo_a_bounce(world):
    world.report_address("bounce", PHONE)
    world.report_address("start", PHONE)
    assert world.outcome(world.send("order")) == BARRED


@pytest.mark.parametrize(
    ("error", "status", "kind"),
    [(DeadAddress("21211"), "bounced", "bounce"), (OptedOut("21610"), "suppressed", "stop")],
)
def test_a_provider_s_verdict_suppresses_the_address_until_it_changes(world, error, status, kind):
    world.sms.fail(error)
    assert world.status(world.send("order")).status == status
    assert world.user("ana").suppressions == {"sms": kind}
    world.update("ana", phone="+442079460999")
    assert world.status(world.send("order")).status == "sent"


@pytest.mark.parametrize("to", [None, {"phone": PHONE}])
def test_a_stop_during_a_retry_is_obeyed(world, to):
    world.sms.fail(RetryLater("503"))
    sent = world.send("order", to=to)
    world.report_address("stop", PHONE)
    world.advance("5s")
    assert (world.outcome(sent), world.sms.accepted, world.unfinished()) == (BARRED, [], [])


@pytest.mark.parametrize("to", [None, {"phone": PHONE}])
@pytest.mark.parametrize(("replies", "calls"), [(["stop"], 0), (["stop", "start"], 1)])
def test_a_stop_reaches_marketing_that_is_in_a_backlog(world, to, replies, calls):
    world.order("pause", "provider", "sms")
    world.send("offer", channels=["sms"], to=to)
    for reply in replies:
        world.report_address(reply, PHONE)
    world.order("resume", "provider", "sms")
    world.advance("1s")
    assert len(world.sms.calls) == calls


def test_a_retry_follows_a_changed_address(world):
    world.sms.fail(RetryLater("503"))
    world.send("order")
    world.update("ana", phone="+442079460999")
    world.advance("5s")
    assert [message.address for message in world.sms.accepted] == ["+442079460999"]
