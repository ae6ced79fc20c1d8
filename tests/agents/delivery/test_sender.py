from collections import Counter
from itertools import pairwise

import pytest

from agents.delivery import retry
from agents.providers.base import (
    AddressBusy,
    BadCredentials,
    DeadAddress,
    RetryLater,
    Throttled,
    Undeliverable,
)
from schemas.topics import NOTIFICATIONS_MARKETING
from tests.support.scenes import TOKEN, Scene, bodies, offer, per_user, template
from tests.support.world import Scripted, at

SNS = '[providers.%s]\nkind = "sns"\nregion = "eu-west-1"\n'


def two_routes(toml=""):
    world = Scene(toml, providers={"sms": Scripted("sms"), "spare": Scripted("sms")})
    return world, world.providers["spare"]


def timed(world, provider, error=None):
    """The time of each call, all of which get the same answer."""
    times = []
    provider.behaviour = lambda message: times.append(world.now_ms()) or error
    return times


def test_back_off_doubles_with_jitter_up_to_ten_minutes():
    delays_ms = [retry.back_off_ms(n, 0.5) for n in (1, 2, 3, 10, 999)]
    assert delays_ms == [2000, 4000, 8000, 600_000, 600_000]
    assert (retry.back_off_ms(1, 0), retry.back_off_ms(1, 1)) == (1000, 3000)


def test_retries_run_until_the_deadline_and_then_leave_a_dead_letter():
    world = Scene()
    times = timed(world, world.sms, RetryLater("503"))
    sent = world.send("order")
    world.advance("1439m")
    assert world.status(sent).status == "deferred"
    world.advance("1m")
    for number, (before, after) in enumerate(pairwise(times), 1):
        assert retry.back_off_ms(number, 0) <= after - before <= retry.back_off_ms(number, 1)
    (channel,) = world.status(sent).per_channel
    assert (channel.reason, channel.last_error) == ("deadline_passed", "503")
    assert channel.attempts == len(times) > 100
    (letter,) = world.letters()
    assert (letter["notification_id"], len(letter["errors"])) == (sent, 20)
    assert not world.unfinished()


def test_a_ttl_ends_the_retries():
    world = Scene()
    times = timed(world, world.sms, RetryLater("503"))
    sent = world.send("order", ttlSeconds=60)
    world.advance("1h")
    assert world.outcome(sent) == ("expired", "ttl_passed")
    assert times[-1] < times[0] + 60_000 == world.sms.calls[0].deadline_ms


def test_max_attempts_ends_the_retries():
    world = Scene("delivery.max_attempts = 3")
    times = timed(world, world.sms, RetryLater("503"))
    sent = world.send("order")
    world.advance("1h")
    assert (world.outcome(sent), len(times)) == (("failed", "attempts_spent"), 3)


def test_an_opt_out_during_a_retry_is_obeyed():
    world = Scene()
    world.email.fail(RetryLater("451"))
    sent = world.send("offer")
    world.prefer(categories={"marketing": False})
    world.advance("5s")
    assert (world.status(sent).reason, world.email.accepted) == ("marketing_opt_out", [])


def test_a_cancel_during_a_call_stops_its_retry():
    world = Scene()
    world.sms.takes_ms = 1000
    world.sms.fail(RetryLater("503"))
    world.cancel(sent := world.send("order"))
    world.advance("1m")
    assert (world.status(sent).status, world.sms.accepted) == ("cancelled", [])


def test_invalid_argument_keeps_its_token_unregistered_loses_it_and_neither_is_retried():
    world = Scene()
    world.update("ana", "device", platform="android", token="gone")
    world.push.fail(Undeliverable("INVALID_ARGUMENT"), DeadAddress("UNREGISTERED"))
    sent = world.send("order", channels=["push"])
    world.advance("1h")
    assert [device.token for device in world.user("ana").devices] == [TOKEN]
    reasons = [each.reason for each in world.status(sent).per_channel]
    assert (reasons, len(world.push.calls)) == (["refused_by_provider", "dead_address"], 2)


def test_a_token_that_registered_after_it_died_stays():
    world = Scene()
    world.push.fail(DeadAddress("Unregistered", since_ms=world.now_ms() - 1))
    world.send("order", channels=["push"])
    assert len(world.user("ana").devices) == 1


def with_devices(size):
    world = Scene()
    world.template("ping", template("push"))
    for name in (names := world.crowd(size)):
        world.update(name, "device", platform="ios", token=f"token-{name}")
    return world, names


@pytest.mark.parametrize(
    "error",
    [BadCredentials("InvalidProviderToken"), DeadAddress("BadDeviceToken", suspect=True)],
    ids=["wrong credentials", "wrong environment"],
)
def test_a_wrong_setup_costs_no_message_and_no_token(error):
    world, names = with_devices(10)
    timed(world, world.push, error)
    sent = [world.send("ping", name) for name in names]
    world.advance("2m")
    world.push.fail()
    world.advance("1m")
    assert per_user(world.push) == dict.fromkeys(names, 1)
    assert {world.status(each).per_channel[0].attempts for each in sent} == {1}


def test_a_suspect_token_goes_once_others_work_however_often_it_was_retried():
    world, names = with_devices(2)
    error = DeadAddress("BadDeviceToken", suspect=True)
    world.push.behaviour = lambda message: error if message.user_id == "ana" else None
    sent = world.send("ping")
    world.advance("10m")
    assert world.user("ana").devices
    for name in names:
        world.send("ping", name)
    world.advance("1m")
    assert (world.status(sent).reason, world.user("ana").devices) == ("dead_address", [])


def test_a_breaker_fails_over_and_comes_back():
    world, spare = two_routes()
    timed(world, world.sms, RetryLater("503"))
    for name in (names := world.crowd(40)):
        world.send("order", name)
        world.advance("100ms")
    world.advance("5s")
    assert per_user(spare) == dict.fromkeys(names, 1)
    assert len(world.sms.calls) < 10
    world.sms.fail()
    world.advance("15s")
    for _ in range(3):
        world.send("order")
    assert len(world.sms.accepted) == 3


def test_busy_addresses_do_not_rest_their_provider():
    world = Scene()
    world.sms.fail(*[AddressBusy("429")] * 10)
    for name in world.crowd(10):
        world.send("order", name)
    assert world.status(world.send("order")).status == "sent"


def test_retry_after_holds_the_whole_provider_and_no_other():
    world = Scene("delivery.max_attempts = 1")
    world.sms.fail(Throttled("429", 30_000))
    first = world.send("order")
    world.send("order")
    assert world.status(world.send("order", channels=["email"])).status == "sent"
    world.advance("29s")
    assert (world.outcome(first), len(world.sms.calls)) == (("deferred", "throttled"), 1)
    world.advance("5s")
    assert len(world.sms.accepted) == 2


def test_a_backlog_keeps_to_the_rate_and_a_code_overtakes_it():
    world = Scene(SNS % "sms" + "rate_per_second = 20")
    world.template("text", offer("sms"))
    times, names = timed(world, world.sms), world.crowd(100)
    requests = (world.request(userId=name, templateId="text") for name in names)
    world.publish(NOTIFICATIONS_MARKETING, *requests)
    world.advance("1s")
    code = world.send("order")
    world.advance("100ms")
    assert world.status(code).status == "sent"
    world.advance("6s")
    assert per_user(world.sms) == dict.fromkeys([*names, "ana"], 1)
    assert 18 <= max(Counter(ms // 1000 for ms in times).values()) <= 21


def test_the_cheapest_healthy_route_is_chosen_by_country():
    prices = SNS % "sms" + "prices = { GB = 0.05, US = 0.01 }\n"
    world, spare = two_routes(prices + SNS % "spare" + "prices = { gb = 0.04, us = 0.02 }")
    world.send("order", text="GB")
    world.send("order", text="US", to={"phone": "+12025550100"})
    world.order("pause", "provider", "spare")
    world.send("order", text="GB again")
    assert (bodies(spare), bodies(world.sms)) == (["sms GB"], ["sms US", "sms GB again"])


def test_the_settings_give_the_order_of_providers():
    world, spare = two_routes('channels.sms.providers = ["spare", "sms"]')
    world.send("order")
    assert (len(spare.calls), world.sms.calls) == (1, [])


@pytest.mark.parametrize("source", [template("push"), offer("push")], ids=["urgent", "bulk"])
@pytest.mark.parametrize("fault", ["hangs", "fails", "paused"])
def test_a_stuck_apns_does_not_block_android(source, fault):
    apns, fcm = Scripted("push", "ios"), Scripted("push", "android")
    world = Scene(providers={"apns": apns, "fcm": fcm})
    world.template("ping", source)
    if fault == "hangs":
        apns.takes_ms = 9000
    elif fault == "fails":
        timed(world, apns, RetryLater("503"))
    else:
        world.order("pause", "provider", "apns")
    for number in range(20):
        for platform in ("ios", "android"):
            world.update(f"u{number}", "device", platform=platform, token=f"{platform}{number}")
        world.send("ping", f"u{number}")
        assert len(fcm.accepted) == number + 1
        world.advance("300ms")


def test_replaying_twice_sends_once_with_new_event_ids():
    world = Scene()
    world.sms.fail(Undeliverable("21612"))
    sent = world.send("order")
    world.advance("3d")
    for _ in range(2):
        world.replay(*world.letters())
    assert (world.status(sent).status, len(world.sms.accepted)) == ("sent", 1)
    assert len({event["eventId"] for event in world.statuses()}) == len(world.statuses())


def test_replay_skips_what_has_outlived_its_ttl():
    world = Scene()
    world.sms.fail(Undeliverable("21612"))
    sent = world.send("order", ttlSeconds=60)
    world.advance_to(at("2027-01-13T12:01:00Z"))
    world.replay(*world.letters())
    assert (world.status(sent).status, world.sms.accepted) == ("failed", [])


def test_replay_rechecks_consent():
    world = Scene()
    world.email.fail(Undeliverable("554"))
    sent = world.send("offer")
    world.prefer(categories={"marketing": False})
    world.replay(*world.letters())
    assert (world.status(sent).reason, world.email.accepted) == ("marketing_opt_out", [])


def test_a_sensitive_message_reaches_no_dead_letter_status_or_log(caplog):
    world = Scene("delivery.max_attempts = 2")
    world.template("secret", template(sensitive=True))
    world.sms.fail(ValueError("cannot send 424242"), Undeliverable("21612"))
    world.send("secret", text="424242")
    world.advance("1m")
    (letter,) = world.letters()
    assert "ValueError" in caplog.text
    assert "424242" not in str([letter, world.statuses(), caplog.text])
    assert not world.traces("424242")
