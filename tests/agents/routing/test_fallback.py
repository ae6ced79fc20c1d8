import pytest

from agents.providers.base import DeadAddress, RetryLater, Undeliverable
from tests.support.scenes import Scene, template
from tests.support.world import Scripted


def scene(channels="sms email", toml="", providers=None, **options):
    world = Scene(toml, providers=providers)
    world.template("code", template(channels, fallback=True, **options))
    return world


def test_only_the_first_channel_is_used_when_it_works():
    world = scene(fallback_after="10s")
    world.send("code")
    world.advance("1m")
    assert (len(world.sms.accepted), world.email.calls, world.unfinished()) == (1, [], [])


@pytest.mark.parametrize("change", [{"clear": ["phone"]}, {"channels": {"sms": False}}])
def test_an_unusable_channel_is_passed_over(change):
    world = scene()
    world.update("ana", **change)
    assert world.status(world.send("code")).status == "sent"
    assert (world.sms.calls, len(world.email.accepted)) == ([], 1)


def test_a_failure_for_good_moves_on_and_leaves_no_dead_letter():
    world = scene()
    world.sms.fail(Undeliverable("21612"))
    sent = world.send("code")
    assert [(c.channel, c.status) for c in world.status(sent).per_channel] == [
        ("sms", "failed"),
        ("email", "sent"),
    ]
    assert (world.status(sent).status, world.letters(), world.unfinished()) == ("sent", [], [])


@pytest.mark.parametrize(("dead", "emails"), [(1, 0), (2, 1)])
def test_every_device_must_fail_first(dead, emails):
    world = scene("push email")
    world.update("ana", "device", platform="android", token="tablet")
    world.push.fail(*[DeadAddress("UNREGISTERED")] * dead)
    world.send("code")
    assert (len(world.email.accepted), world.unfinished()) == (emails, [])


def test_a_failure_reported_by_webhook_moves_on():
    providers = {"sms": Scripted("sms", sends_receipts=True), "email": Scripted("email")}
    world = scene(providers=providers, fallback_after="10s")
    world.send("code")
    world.advance("1m")
    assert not world.email.calls
    world.webhook(world.sms.accepted[0], Undeliverable("30003"))
    assert (len(world.email.accepted), world.unfinished()) == (1, [])


def test_what_stays_unsent_is_withdrawn_after_fallback_after():
    world = scene(fallback_after="10s")
    world.sms.fail(RetryLater("503", 30_000))
    sent = world.send("code")
    world.advance("9s")
    assert not world.email.calls
    world.advance("1m")
    assert (world.sms.accepted, len(world.email.accepted)) == ([], 1)
    assert ("cancelled", "fell_back") in world.steps(sent)


def test_a_call_in_flight_is_awaited_so_that_one_channel_is_used():
    world = scene(fallback_after="1s")
    world.sms.takes_ms = 3000
    world.send("code")
    world.advance("1m")
    assert (len(world.sms.accepted), world.email.calls) == (1, [])


def test_a_delivery_still_in_its_topic_is_dropped_once_it_has_fallen_back():
    world = scene(fallback_after="10s", priority="marketing")
    world.order("pause", "provider", "sms")
    sent = world.send("code")
    world.advance("11s")
    world.order("resume", "provider", "sms")
    world.advance("1m")
    assert (world.sms.calls, len(world.email.accepted)) == ([], 1)
    assert (world.status(sent).status, world.unfinished()) == ("sent", [])


def test_a_slow_channel_is_not_given_up_for_one_that_cannot_be_used():
    world = scene(fallback_after="10s")
    world.update("ana", clear=["email"])
    world.sms.fail(RetryLater("503", 30_000))
    sent = world.send("code")
    world.advance("1m")
    assert (world.status(sent).status, world.unfinished()) == ("sent", [])


def test_a_failure_with_no_usable_channel_left_is_dead_lettered():
    world = scene(toml="delivery.max_attempts = 1")
    world.update("ana", clear=["email"])
    world.sms.fail(RetryLater("503"))
    sent = world.send("code")
    assert world.outcome(sent) == ("failed", "attempts_spent")
    world.replay(*world.letters())
    assert (world.status(sent).status, world.unfinished()) == ("sent", [])


def test_cancelling_stops_the_next_channel_too():
    world = scene(fallback_after="10s")
    world.sms.fail(RetryLater("503", 30_000))
    world.cancel(sent := world.send("code"))
    world.advance("1m")
    assert world.outcome(sent) == ("cancelled", "cancelled_by_caller")
    assert (world.sms.accepted, world.email.calls, world.unfinished()) == ([], [], [])
