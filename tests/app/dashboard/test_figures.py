from math import inf

import msgspec
import pytest

from agents.status.metrics import SLOT_MS
from app.dashboard.cluster import Cluster, reports_of
from app.dashboard.figures import amount, chart, duration, p99_s, runs
from app.dashboard.overview import overview
from app.stats import ProviderState, Queue, Stats
from schemas.stats import Flow

NOW = 1000


def worker(url, **figures):
    idle = Stats(url, True, [0], [], 0, [], [], {}, [], {})
    return msgspec.structs.replace(idle, **figures)


def view_of(*workers):
    at_ms = NOW * SLOT_MS
    return overview(Cluster(list(workers), [], reports_of(workers, at_ms)), at_ms)


def provider(breaker):
    return ProviderState("texts", "sms", breaker, False, False, 2, 50)


def test_the_overview_adds_up_the_workers():
    first = worker(
        "a",
        traffic={"events": {NOW - 1: 60}, "outputs": {NOW - 1: 10}},
        flows=[Flow("sms", "texts", {"sent": {NOW - 1: 98}}, {0: {NOW - 1: 98}})],
        queues=[Queue("sms-marketing", 7, 7, 100)],
        providers=[provider("closed")],
        hot={"like:post%3A1:ana": 5},
    )
    second = worker(
        "b",
        traffic={"events": {NOW - 1: 15, NOW: 25}},
        flows=[Flow("sms", "texts", {"sent": {NOW - 2: 2}, "failed": {NOW: 1}}, {5: {NOW - 2: 2}})],
        queues=[Queue("sms-marketing", 3, 0, 900)],
        providers=[provider("open")],
        hot={"like:post_2:ben": 9},
    )

    view = view_of(second, first)

    events = view.measures["events"]
    assert (events.total, events.rates[-1], view.reduction) == (100, 15, 0.9)
    (flow,) = view.flows
    assert (flow.outcomes["sent"].total, flow.outcomes["failed"].total, flow.p99_s) == (100, 1, 1)
    assert view.queues == [Queue("sms-marketing", 10, 7, 900)]
    assert view.providers == [("texts", "sms", "open", 1, 4, 100, None)]
    assert view.hot == [("like", "post_2", "ben", 9), ("like", "post:1", "ana", 5)]


@pytest.mark.parametrize(("age_in_slots", "seconds"), [(0, 60), (12, 60), (13, 120), (61, 300)])
def test_charts_span_the_minutes_that_have_traffic(age_in_slots, seconds):
    busy = worker("a", traffic={"events": {NOW - age_in_slots: 1}})
    assert view_of(busy).charted_s == seconds


def test_p99_is_the_bound_that_99_in_100_meet():
    assert p99_s({0: 99, 7: 1}) == 0.025
    assert p99_s({0: 98, 7: 2}) == 5
    assert p99_s({14: 1}) == inf
    assert p99_s({3: 0}) is None


def test_a_chart_is_scaled_to_a_round_number():
    assert chart({"sent": [0, 15, 27]}) == (30, {"sent": "0.0,100.0 50.0,50.0 100.0,10.0"})


def test_numbers_are_written_briefly():
    numbers = [0, 0.4, 7, 9.96, 9999, 12_345, 999_990, 4_500_000]
    assert list(map(amount, numbers)) == ["0", "0.4", "7", "10", "9,999", "12.3k", "1M", "4.5M"]
    assert list(map(duration, [0.025, 2.5, 150, 7200])) == ["25 ms", "2.5 s", "2.5 min", "2 h"]
    assert runs([7, 0, 1, 2, 9, 10]) == "0-2, 7, 9-10"
