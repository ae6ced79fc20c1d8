import json
import logging

import pytest

from agents.status.log import FAILURES_PER_SECOND
from agents.status.metrics import SLOT_MS, SLOTS, Metrics
from app.logs import JsonFormatter
from app.stats import flows_of
from schemas.status import StatusEvent
from schemas.times import as_datetime


class Clock:
    at_ms = 1000 * SLOT_MS

    def __call__(self):
        return self.at_ms


def event(status, reason, **fields):
    about = {"channel": "sms", "provider": "texts", "trace_id": "trace-1", "attempts": 1}
    times = as_datetime(300), as_datetime(0)
    return StatusEvent("N.1", "N", "ana@example.com", status, reason, *times, **about, **fields)


SENT = event("sent", "accepted_by_provider")
FAILED = event("failed", "refused_by_provider", detail="21617", idempotency_key="+12025550100")


@pytest.fixture
def lines(caplog):
    caplog.set_level(logging.INFO, "agents")
    return lambda: [json.loads(JsonFormatter().format(record)) for record in caplog.records]


def test_recent_figures_fade_and_totals_stay():
    metrics = Metrics(clock := Clock())
    metrics.count_statuses([SENT, SENT, FAILED])
    clock.at_ms += SLOTS * SLOT_MS
    (flow,) = flows_of(metrics)
    assert flow.outcomes == {"sent": {1000: 2}, "failed": {1000: 1}}
    assert flow.latency == {4: {1000: 2}}
    clock.at_ms += SLOT_MS
    assert (flows_of(metrics), metrics.statuses.total.total()) == ([], 3)


def test_a_failure_is_logged_with_its_trace_id_and_nothing_personal(lines):
    Metrics().count_statuses([SENT, FAILED])
    (line,) = lines()
    expected = {"level": "warning", "notificationId": "N", "traceId": "trace-1"}
    assert (expected | {"status": "failed", "providerCode": "21617"}).items() <= line.items()
    assert "ana@" not in str(line) and "5550100" not in str(line)


def test_an_outage_logs_a_few_lines_a_second_and_counts_the_rest(lines):
    metrics = Metrics(clock := Clock())
    metrics.count_statuses([FAILED] * 600)
    metrics.count_statuses([FAILED] * 400)
    assert len(lines()) == FAILURES_PER_SECOND
    clock.at_ms += 1000
    metrics.count_statuses([FAILED])
    assert lines()[-1]["skipped"] == 1000 - FAILURES_PER_SECOND


def test_debug_level_logs_every_transition(lines, caplog):
    caplog.set_level(logging.DEBUG, "agents")
    Metrics().count_statuses([SENT, *[FAILED] * 50])
    assert [line["level"] for line in lines()] == ["debug", *["warning"] * 50]
