import pytest
from msgspec.structs import replace

from agents.providers.base import RetryLater
from agents.runtime.faults import Fault
from agents.status.census import TABLES, Census
from app.dashboard.cluster import Cluster
from app.dashboard.overview import overview
from app.dashboard.problems import problems
from app.reports import Reports
from app.stats import ProviderState, Queue, Stats
from schemas.stats import Report
from schemas.times import MINUTE_MS, now_ms
from tests.support.scenes import Scene

NOW = now_ms()
IDLE = Stats("http://a", True, [0], [], 0, [], [], {}, [], {})


def found(*workers, runs=(), at_ms=NOW, knows_members=True):
    cluster = Cluster(list(workers), [], list(runs), knows_members)
    return [each[:2] for each in problems(cluster, overview(cluster, at_ms), [], None, at_ms)]


def census_of(world, most=10_000):
    total = Census(world.agents.provider_router.names_for)
    for number in range(3):
        for table in TABLES:
            census = Census(world.agents.provider_router.names_for)
            read = lambda batch: census.read(batch, table, b"", most)  # noqa: B023, E731
            if cursor := world.simulator.call(number, read):
                census.extrapolate(cursor)
            total.add(census.groups)
    return total.groups


def outage(codes):
    world = Scene()
    world.sms.behaviour = lambda message: RetryLater("503")
    for name in world.crowd(codes):
        world.send("order", name)
    world.advance("2m")
    return world


@pytest.mark.parametrize("codes", [4, 320])
def test_codes_that_wait_for_a_failing_provider_come_first(codes):
    world = outage(codes)
    world.send("offer", scheduleAt="2027-01-14T12:00:00Z")
    late = Queue("engagement-events", 0, 0, 2 * MINUTE_MS)
    worker = replace(IDLE, waiting=census_of(world), queues=[late])
    held = f"{codes} transactional messages are held for sms, the oldest for 2 min."
    assert found(worker, at_ms=world.now_ms()) == [
        ("bad", f"{held} The last error was 503."),
        ("warn", "The timers of engagement-events are 2 min late."),
    ]
    world.sms.fail()
    world.advance("20m")
    assert [each.reason for each in census_of(world)] == ["scheduled"]


def test_past_its_limit_the_count_is_an_estimate():
    groups = census_of(outage(900), most=100)
    assert all(each.is_estimate for each in groups)
    assert sum(each.count for each in groups) == pytest.approx(900, rel=0.2)


def test_a_campaign_that_stays_in_kafka_for_a_provider_is_a_problem():
    provider = ProviderState("mail", "email", "open", False, False, 0, None)
    worker = replace(IDLE, providers=[provider], queues=[Queue("email-marketing", 70, 70, 0)])
    assert ("warn", "Up to 70 records in email-marketing wait for mail.") in found(worker)
    provider.breaker = "closed"  # It only keeps to its rate.
    assert found(worker) == []


@pytest.mark.parametrize(
    ("url", "has_stopped", "minutes", "expected"),
    [
        ("http://b", False, 30, [("bad", "is gone")]),
        ("http://b", True, 2, [("warn", "was stopped 2 min ago")]),
        ("http://b", True, 30, []),
        ("http://a", False, 2, [("warn", "crashed 2 min ago")]),
        ("http://a", True, 2, []),
    ],
)
def test_a_worker_that_left_is_noticed(url, has_stopped, minutes, expected):
    earlier = Report(url, 1, NOW - minutes * MINUTE_MS, {}, [], has_stopped)
    notices = found(IDLE, runs=[earlier, Report("http://a", 2, NOW, {}, [])])
    for (tone, what), (wanted_tone, words) in zip(notices, expected, strict=True):
        assert tone == wanted_tone and words in what


def test_without_kafka_that_is_the_only_problem():
    fault = Fault("kafka_failing", "", "Kafka at k: timeout.", NOW, False)
    worker = replace(IDLE, ready=False, why_not_ready="Waiting", faults=[fault])
    assert found(worker, runs=[Report("http://b", 1, NOW, {}, [])], knows_members=False) == [
        ("bad", "Kafka is not answering.")
    ]


def test_reports_add_up_once_in_any_order():
    slot, reports = now_ms() // 5000, Reports()
    counts = [(1, {slot: 7}), (1, {slot - 100: 9, slot - 1: 2, slot: 3}), (2, {slot: 1})]
    reports.add(Report("http://a", run, now_ms(), {"events": c}, []) for run, c in counts * 2)
    cluster = Cluster([IDLE], [], list(reports.runs.values()))
    assert overview(cluster, now_ms()).measures["events"].total == 10
