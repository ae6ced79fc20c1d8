import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.providers.base import (
    BadCredentials,
    DeadAddress,
    InDoubt,
    RetryLater,
    Throttled,
    Undeliverable,
)
from tests.support.scenes import Scene
from tests.support.world import Scripted


def with_webhooks():
    return Scene(providers={"sms": Scripted("sms", sends_receipts=True)})


def statuses(world):
    return [event["status"] for event in world.statuses()]


def test_delivered_before_the_call_returns_then_sent_then_delivered_counts_once():
    world = with_webhooks()
    world.sms.takes_ms = 1000
    world.send("order")
    world.webhook(world.sms.calls[0], "delivered")
    world.advance("1s")
    world.webhook(world.sms.calls[0], "sent")
    world.webhook(world.sms.calls[0], "delivered")
    assert (statuses(world), world.unfinished()) == (["queued", "sent", "delivered"], [])


@settings(max_examples=40)
@given(
    st.sampled_from(
        [
            ("delivered", "delivered", 1),
            (Undeliverable("30003"), "failed", 1),
            (DeadAddress("30006"), "bounced", 1),
            (RetryLater("30017"), "sent", 2),
        ]
    ),
    st.permutations(["returns", "sent", "sent", "final", "final"]),
)
def test_receipts_give_the_same_end_in_any_order(ending, order):
    world, (final, status, calls) = with_webhooks(), ending
    world.sms.takes_ms = 4000
    sent = world.send("order")
    for step in order:
        if step == "returns":
            world.advance("4s")
        else:
            world.webhook(world.sms.calls[0], final if step == "final" else step)
    world.advance("25h")
    assert (world.status(sent).status, len(world.sms.calls)) == (status, calls)
    assert calls == 2 or statuses(world).count(status) == 1
    assert not world.unfinished()


def test_sent_says_whether_a_receipt_will_follow():
    for world, expected in [(Scene(), False), (with_webhooks(), True)]:
        (channel,) = world.status(world.send("order")).per_channel
        assert (channel.provider_message_id, channel.receipt_expected) == ("id-1", expected)


def test_a_receipt_after_the_ttl_still_counts_but_the_text_is_not_kept_for_it():
    world = with_webhooks()
    sent = world.send("order", text="424242", ttlSeconds=60)
    world.advance("1h")
    assert not world.traces("424242")
    world.webhook(world.sms.calls[0], "delivered")
    assert world.status(sent).status == "delivered"


def test_an_answer_after_our_timeout_repeats_a_transactional_message_and_says_so():
    world = Scene()
    world.sms.fail(InDoubt("timeout"))
    sent = world.send("order")
    assert world.outcome(sent) == ("deferred", "in_doubt")
    world.advance("5s")
    (channel,) = world.status(sent).per_channel
    assert (channel.status, channel.possible_duplicate, channel.attempts) == ("sent", True, 2)


def test_an_answer_after_our_timeout_ends_marketing_as_unknown():
    world = Scene()
    world.email.fail(InDoubt("timeout"))
    sent = world.send("offer")
    world.advance("2h")
    assert (world.outcome(sent), len(world.email.calls)) == (("unknown", "in_doubt"), 1)
    assert not world.unfinished()


@pytest.mark.parametrize(("template_id", "calls"), [("order", 2), ("offer", 1)])
def test_a_lost_outcome_is_in_doubt_when_its_lease_ends(template_id, calls):
    world = Scene()
    world.loses_outcomes = True
    sent = world.send(template_id, channels=["sms"])
    world.loses_outcomes = False
    world.advance("10s")
    assert world.status(sent).status == "queued"
    world.advance("1m")
    assert len(world.sms.accepted) == calls
    assert world.status(sent).status == ("sent" if calls == 2 else "unknown")


def test_a_push_that_collapses_is_simply_repeated():
    world = Scene()
    world.push.fail(InDoubt("timeout"))
    world.engage("ben", target_user_id="ana")
    world.advance("5s")
    assert [message.collapse_key for message in world.push.calls] == ["like:post_1:ana"] * 2


def test_a_webhook_settles_a_doubt_with_no_second_call():
    world = with_webhooks()
    world.sms.fail(InDoubt("timeout"))
    sent = world.send("order")
    world.advance("2s")
    world.webhook(world.sms.calls[0], "sent")
    world.advance("1m")
    (channel,) = world.status(sent).per_channel
    assert (channel.status, channel.possible_duplicate, len(world.sms.calls)) == ("sent", False, 1)


def test_late_word_settles_an_unknown():
    world = with_webhooks()
    world.sms.fail(InDoubt("timeout"))
    sent = world.send("offer", channels=["sms"])
    world.advance("10m")
    assert world.status(sent).status == "unknown"
    world.webhook(world.sms.calls[0], "delivered")
    assert world.status(sent).status == "delivered"


def test_a_lease_does_not_end_while_outcomes_are_known_to_be_late():
    world = Scene()
    world.loses_outcomes = world.reporting_late = True
    sent = world.send("order")
    world.advance("1m")
    world.webhook(world.sms.calls[0], "sent")
    assert (world.status(sent).status, len(world.sms.calls)) == ("sent", 1)


def test_a_repeat_that_was_overtaken_by_the_first_call_s_receipt_is_still_flagged():
    world = with_webhooks()
    world.sms.fail(InDoubt("timeout"))
    sent = world.send("order")
    world.sms.takes_ms = 8000
    world.advance("7s")
    first, _ = world.sms.calls
    world.webhook(first, "sent")
    world.advance("10s")
    world.webhook(first, RetryLater("30017"))
    world.advance("1m")
    assert len(world.sms.accepted) == 2
    assert world.status(sent).per_channel[0].possible_duplicate


def take_back_every_call(world, error, duration_s):
    answered = 0
    for _ in range(duration_s):
        while answered < len(world.sms.accepted):
            answered += 1
            world.webhook(world.sms.accepted[answered - 1], error)
        world.advance("1s")


@pytest.mark.parametrize(
    "error", [BadCredentials("30034"), Throttled("30023"), RetryLater("30017")]
)
def test_at_most_three_calls_follow_a_failure_by_callback(error):
    world = with_webhooks()
    sent = world.send("order")
    take_back_every_call(world, error, 600)
    assert world.outcome(sent) == ("failed", "attempts_spent")
    assert (len(world.sms.calls), world.status(sent).per_channel[0].attempts) == (4, 4)
    assert len(world.letters()) == 1


def test_an_accepted_call_counts_against_max_attempts():
    world = Scene(
        "delivery.max_attempts = 1", providers={"sms": Scripted("sms", sends_receipts=True)}
    )
    world.send("order")
    take_back_every_call(world, BadCredentials("30034"), 60)
    assert len(world.sms.calls) == 1


def test_failures_by_callback_rest_the_provider_until_a_probe_is_not_taken_back():
    world = with_webhooks()
    for name in world.crowd(50):
        world.send("order", name)
    take_back_every_call(world, BadCredentials("30034"), 120)
    assert len(world.sms.calls) < 60  # All 50, and then only probes.
    world.advance("1m")
    latest = {event["userId"]: event["status"] for event in world.statuses()}
    assert list(latest.values()).count("sent") >= 48


def test_a_few_failures_by_callback_among_many_calls_rest_nothing():
    world = with_webhooks()
    for number, name in enumerate(world.crowd(100)):
        world.send("order", name)
        if number % 10 == 0:
            world.webhook(world.sms.accepted[-1], RetryLater("30017"))
    assert len(world.sms.accepted) == 100
