"""A template's limit for each recipient."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.providers.base import RetryLater
from agents.unit_of_work import BULK_TABLES
from schemas.errors import Invalid, OverQuota
from schemas.times import MINUTE_MS
from schemas.topics import NOTIFICATIONS_TRANSACTIONAL
from tables.limits import RECENT_SENDS
from tests.support.scenes import PHONE, Scene, offer, template


def limited(limit="2/1h", channels="sms", **options):
    scene = Scene()
    scene.template("code", template(channels, limit=limit, **options))
    return scene


def test_a_user_is_refused_until_the_oldest_message_leaves_the_window():
    scene = limited(channels="sms email", fallback=True)
    scene.send("code")
    scene.advance("10m")
    scene.send("code")
    with pytest.raises(OverQuota, match="2/1h") as refused:
        scene.send("code", to={"phone": "+12025550100"})
    assert refused.value.retry_after_s == 50 * 60
    scene.send("order")
    scene.advance("50m")
    scene.send("code")
    assert len(scene.sms.accepted) == 4 and not scene.email.calls


def test_a_burst_by_kafka_is_rejected_past_the_limit():
    scene = limited()
    requests = [scene.request(userId="ana", templateId="code") for _ in range(5)]
    scene.publish(NOTIFICATIONS_TRANSACTIONAL, *requests)
    assert len(scene.sms.accepted) == 2
    assert len(scene.statuses(status="rejected", reason="recipient_limit")) == 3


def test_one_number_is_limited_under_many_user_ids_and_through_to():
    scene = limited("3/h")
    sent = [scene.send("code", "guest", to={"phone": "+44 20 7946 0123"})]
    for number in range(6):
        scene.update(f"fake{number}", phone=PHONE)
        sent.append(scene.send("code", f"fake{number}"))
    assert len(scene.sms.accepted) == 3
    assert [scene.outcome(each) for each in sent[3:]] == [("suppressed", "recipient_limit")] * 4


def test_repeats_retries_and_second_channels_are_not_charged():
    scene = limited(channels="sms email")
    scene.sms.fail(*[RetryLater("503")] * 3)
    to = {"phone": PHONE, "email": "ana@example.com"}
    assert len({scene.send("code", idempotencyKey="same", to=to) for _ in range(4)}) == 1
    scene.advance("5m")
    scene.send("code")
    assert len(scene.sms.accepted) == len(scene.email.accepted) == 2


def test_a_later_step_is_not_charged_but_a_key_that_is_used_again_is():
    scene = Scene()
    steps = 'steps = [{ channels = ["sms"] }, { channels = ["sms"], after = "2d" }]'
    scene.template("code", template(limit="1/7d").replace('channels = ["sms"]', steps))
    scene.send("code", idempotencyKey="same")
    scene.advance("3d")
    assert len(scene.sms.accepted) == 2
    with pytest.raises(OverQuota):
        scene.send("code", idempotencyKey="same")


def test_a_campaign_that_was_cancelled_can_be_sent_again():
    scene = Scene()
    scene.template("sale", offer(limit="1/7d"))
    fields = {"idempotencyKey": "sale", "campaignId": "spring"}
    scene.send("sale", scheduleAt=scene.now_ms() + MINUTE_MS, **fields)
    scene.order("cancel", "campaign", "spring")
    scene.advance("2m")
    scene.send("sale", **fields)
    scene.advance("2m")
    assert len(scene.email.accepted) == 1


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 200), max_size=12))
def test_scheduled_messages_fill_each_window_and_no_more(minutes):
    scene, expected = limited(), []
    for minute in minutes:
        trial = sorted([*expected, minute])
        if all(last - first >= 60 for first, last in zip(trial, trial[2:], strict=False)):
            expected = trial
        with suppress(OverQuota):
            scene.send("code", text=str(minute), scheduleAt=scene.now_ms() + minute * MINUTE_MS)
    scene.advance("4h")
    assert [int(each.content.body.split()[1]) for each in scene.sms.accepted] == expected


def test_erasure_leaves_only_the_count_of_the_address():
    scene = limited()
    scene.send("code")
    assert len(scene.stored(RECENT_SENDS.name)) == 2
    scene.update("ana", "erase")
    assert len(scene.stored(RECENT_SENDS.name)) == 1


def test_a_code_waits_for_no_bulk_table():
    agents = limited().agents
    assert not {*agents.route.tables, *agents.addresses.tables} & {*BULK_TABLES}


@pytest.mark.parametrize("limit", ["", "5", "5/", "0/1h", "5/0s", "5/1y", "5/32d", "1001/1h", 5])
def test_a_bad_limit_is_refused_with_the_template(limit):
    with pytest.raises(Invalid, match="limit"):
        limited(limit)
