"""Deliveries that wait for a provider take turns, and cost nothing meanwhile."""

from collections import Counter

from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from agents.delivery.backlog import MAX_LINES
from agents.providers.base import RetryLater
from schemas.topics import NOTIFICATIONS_MARKETING
from tests.support.scenes import PHONE, Scene, bodies, offer, template
from tests.support.world import Scripted

LIMITED = """
channels.sms.marketing_per_day = 1000
delivery.sms_hours.GB = "00:00-24:00"
[providers.%s]
kind = "sns"
region = "eu-west-1"
rate_per_second = 20
"""


def limited(**options):
    world = Scene(LIMITED % "sms", **options)
    world.template("offer", offer("sms"))
    return world


def campaign(world, name, size, users=("ana",), **fields):
    requests = [
        world.request(
            userId=users[number % len(users)],
            templateId="offer",
            campaignId=name,
            variables={"text": f"{name} {number}"},
            **fields,
        )
        for number in range(size)
    ]
    world.publish(NOTIFICATIONS_MARKETING, *requests)


def sent(world):
    return Counter(body.split()[1] for body in bodies(world.sms))


def waiting(world):
    return sum(
        partition.read(agent.backlog_size, world.now_ms())
        for partition in world.simulator.partitions
        for agent in world.agents.agents
    )


def test_a_small_campaign_shares_the_rate_with_a_large_one():
    world = limited()
    users = world.crowd(30)
    campaign(world, "large", 3000, users)
    world.advance("5s")
    campaign(world, "small", 100, users)
    # Partitions draw for their turns, so its share varies. In line it would wait for 150 s.
    world.advance("25s")
    assert sent(world)["small"] == 100
    assert 420 < sent(world)["large"] < 480  # So the provider was kept busy.
    assert 2500 < waiting(world) < 2580


def test_a_provider_at_its_rate_holds_up_no_other():
    providers = {"ios": Scripted("push", "ios"), "android": Scripted("push", "android")}
    world = Scene(LIMITED % "ios", providers=providers)
    world.template("ping", template("push"))
    world.update("ben", "device", platform="android", token="ben-phone")
    for _ in range(200):
        world.send("ping")
    assert world.outcome(world.send("ping", "ben"))[0] == "sent"
    assert len(providers["ios"].accepted) < 10
    world.advance("11s")
    assert len(providers["ios"].accepted) == 200


def test_codes_that_wait_for_a_paused_provider_write_nothing_and_go_when_it_resumes(monkeypatch):
    world = Scene()
    world.order("pause", "provider", "sms")
    codes = [world.send("order", text=str(number)) for number in range(50)]
    assert world.outcome(codes[0]) == ("deferred", "provider_unavailable")
    commit, dirty = world.simulator._commit, []
    monkeypatch.setattr(world.simulator, "_commit", lambda p: dirty.append(p.dirty) or commit(p))
    world.advance("10m")
    assert dirty and not any(dirty)
    world.order("resume", "provider", "sms")
    world.advance("4s")
    assert sorted(bodies(world.sms)) == sorted(f"sms {number}" for number in range(50))
    assert not world.stored("backlogs")


def test_those_that_expire_or_are_cancelled_leave_the_line():
    world = Scene()
    world.order("pause", "provider", "sms")
    brief = world.send("order", ttlSeconds=60)
    world.advance("1s")
    world.cancel(world.send("order"))
    world.advance("1s")
    last = world.send("order", text="last")
    world.advance("70s")  # The line is looked at every few seconds.
    assert world.outcome(brief) == ("expired", "ttl_passed")
    assert waiting(world) == 1
    world.order("resume", "provider", "sms")
    world.advance("4s")
    assert (bodies(world.sms), world.outcome(last)[0]) == (["sms last"], "sent")


def test_a_campaign_that_is_paused_in_the_line_goes_on_when_it_resumes():
    world = limited()
    campaign(world, "spring", 100)
    for _ in range(2):
        world.order("pause", "campaign", "spring")
        world.advance("20s")
        assert sent(world)["spring"] < 100
        world.order("resume", "campaign", "spring")
        world.advance("2s")
    world.advance("10m")
    assert sent(world) == {"spring": 100}


def test_a_stop_reaches_what_was_addressed_by_to_and_is_in_the_line():
    world = limited()
    campaign(world, "spring", 100, to={"phone": PHONE})
    world.advance("1s")
    world.report_address("stop", PHONE)
    world.advance("1m")
    assert 15 < sent(world)["spring"] < 30
    assert len(world.statuses(reason="address_suppressed")) == 100 - sent(world)["spring"]


def test_another_worker_goes_on_with_the_line():
    first, second = limited(), limited()
    first.order("pause", "provider", "sms")
    codes = [first.send("order") for _ in range(30)]
    second.take_over(first)
    second.advance("5s")
    assert {message.notification_id for message in second.sms.accepted} == set(codes)


@hypothesis_settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(1, 250), st.integers(1, 3000)), max_size=4), st.booleans())
def test_each_is_sent_once_and_nothing_is_left(campaigns, has_outage):
    world = limited(partitions=2)
    users = world.crowd(4)
    world.sms.fail(*[RetryLater("503")] * (8 * has_outage))
    for number, (size, pause_ms) in enumerate(campaigns):
        campaign(world, f"c{number}", size, users)
        world.advance(f"{pause_ms}ms")
    world.advance("5m")
    assert sent(world) == {f"c{number}": size for number, (size, _) in enumerate(campaigns)}
    assert len(set(bodies(world.sms))) == len(world.sms.accepted)
    assert not world.stored("backlogs", "deliveries")


def test_any_number_of_campaigns_makes_a_bounded_number_of_lines():
    world = limited(partitions=1)
    for number in range(3 * MAX_LINES):
        campaign(world, f"c{number}", 1)
    ((_, _, lines),) = world.stored("backlogs")
    assert lines.count(b"sms/c") == MAX_LINES
    world.advance("15s")
    assert len(sent(world)) == 3 * MAX_LINES
