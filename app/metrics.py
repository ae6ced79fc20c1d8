"""Prometheus metrics. Labels take their values from the settings, fixed lists and error codes."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from operator import attrgetter
from typing import get_args

from aiohttp import web
from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.metrics_core import Metric
from prometheus_client.utils import floatToGoString

from agents.delivery.breaker import BreakerState
from agents.runtime.faults import FaultKind
from agents.runtime.runtime import Runtime
from agents.status.census import Waiting, held_among, last_errors, totals
from agents.status.metrics import LATENCY_BOUNDS_S, Kind, Metrics
from app.dashboard.letters import LETTERS
from app.http.routes import Call, Routes, Services
from app.stats import ProviderState, provider_states
from app.waiting import count_waiting
from schemas.engagement import Reason
from schemas.times import now_ms

routes = Routes()

_BOUNDS = [*map(floatToGoString, LATENCY_BOUNDS_S), "+Inf"]

Samples = Mapping[tuple[object, ...], float]


class _Scrape:
    def __init__(self, metrics: Iterable[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterable[Metric]:
        return self._metrics


@routes.add("GET", "/metrics", reply=str, media_type="text/plain")
async def read_metrics(services: Services, call: Call) -> web.Response:
    """This worker's metrics, in Prometheus's text format."""
    dead_letters_end, waiting = await asyncio.gather(
        LETTERS.end(services.settings), count_waiting(services)
    )
    metrics = [
        *_work(services.agents.metrics),
        *_progress(services.runtime),
        *_providers(provider_states(services)),
        *_held(waiting or []),
        _gauge(
            "dead_letters_end_offset",
            "The dead-letter topic's end offsets, added up. The same on every worker.",
            {} if dead_letters_end is None else {(): dead_letters_end},
        ),
        *PROCESS_COLLECTOR.collect(),
    ]
    return web.Response(
        body=generate_latest(_Scrape(metrics)), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
    )


def _work(metrics: Metrics) -> Iterator[Metric]:
    traffic = metrics.traffic.total
    yield _counter("engagement_events", "Engagement events read.", {(): traffic["events"]})
    yield _counter(
        "aggregated_notifications",
        "Aggregated notifications emitted.",
        {(reason,): metrics.outputs.total[reason] for reason in Reason},
        "reason",
    )
    yield _counter(
        "social_notifications",
        "Aggregated notifications routed to a user, aloud or silently.",
        {(False,): traffic["alerts"], (True,): traffic["silent"]},
        "silent",
    )
    for name, meaning, by_type in (
        ("events_by_type", "Engagement events read.", metrics.events_by_type),
        ("alerts_by_type", "Audible alerts that they became.", metrics.alerts_by_type),
    ):
        yield _counter(name, meaning, {(k,): n for k, n in by_type.items()}, "event_type")
    yield _counter(
        "source_records",
        "Records that a source has mapped, skipped or made a dead letter of.",
        dict(metrics.source_records.total.items()),
        "source",
        "outcome",
    )
    yield _counter("status_events", "Status events emitted.", metrics.statuses.total, *Kind._fields)
    latency = HistogramMetricFamily(
        "belfry_send_latency_seconds",
        "From submission until a provider accepted the message.",
        labels=["channel", "provider", "priority"],
    )
    for path, total_s in metrics.latency_total_s.items():
        counts = accumulate(metrics.latency.total[path, bucket] for bucket in range(len(_BOUNDS)))
        latency.add_metric(_labels(path), list(zip(_BOUNDS, counts, strict=True)), total_s)
    yield latency


def _progress(runtime: Runtime) -> Iterator[Metric]:
    gauges = runtime.gauges()
    backlogs = gauges.backlogs.items()
    yield _gauge("ready", "1 while the worker is able to send codes.", {(): runtime.ready})
    faults = Counter(fault.kind for fault in runtime.group.faults.active())
    yield _gauge(
        "faults",
        "What is paused, held or skipped on this worker. The log and /v1/stats give each cause.",
        {(kind,): faults[kind] for kind in get_args(FaultKind)},
        "kind",
    )
    yield _counter(
        "skipped_records",
        "Offsets of an input that were gone before they could be read.",
        {(): runtime.group.faults.skipped},
    )
    yield _gauge(
        "lag_records",
        "Offsets not yet read, up to the high-water mark.",
        {(topic,): backlog.lag for topic, backlog in backlogs},
        "topic",
    )
    yield _gauge(
        "runnable_lag_records",
        "Lag, without what waits for a throttled, paused or failing provider. Autoscale on this.",
        {(topic,): backlog.lag - backlog.held for topic, backlog in backlogs},
        "topic",
    )
    yield _gauge(
        "timer_lateness_seconds",
        "How overdue the earliest window, schedule or retry is.",
        {(topic,): backlog.timer_lateness_ms / 1000 for topic, backlog in backlogs},
        "topic",
    )
    yield _gauge(
        "partitions",
        "Partitions that the worker owns, or keeps a copy of.",
        {("active",): len(gauges.active), ("standby",): len(gauges.standby)},
        "role",
    )
    yield _gauge("restoring_records", "Changelog records still to read.", {(): gauges.restoring})
    yield _counter("commits", "Transactions committed.", {(): gauges.commits})
    yield _counter("recoveries", "Broker errors that undid a batch.", {(): gauges.recoveries})


def _providers(states: list[ProviderState]) -> Iterator[Metric]:
    yield _gauge(
        "provider_breaker",
        "1 for the state that the provider's circuit breaker is in.",
        {(p.name, state): p.breaker == state for p in states for state in get_args(BreakerState)},
        "provider",
        "state",
    )
    yield _gauge(
        "provider_paused",
        "1 while an operator has paused the provider.",
        {(each.name,): each.paused for each in states},
        "provider",
    )
    yield _gauge(
        "provider_calls_in_flight",
        "Calls that have not been answered yet.",
        {(each.name,): each.in_flight for each in states},
        "provider",
    )
    yield _gauge(
        "provider_rate_limit",
        "Calls a second that this worker may make now. Absent if there is no limit.",
        {(each.name,): each.rate_limit for each in states if each.rate_limit},
        "provider",
    )


def _held(waiting: list[Waiting]) -> Iterator[Metric]:
    labels = ("channel", "priority", "reason")
    held = totals(held_among(waiting), attrgetter(*labels)).items()
    yield _gauge(
        "held_messages",
        "Messages that wait for a provider, an operator or a fault.",
        {values: each.count for values, each in held},
        *labels,
    )
    yield _gauge(
        "held_seconds",
        "How long the oldest of them has waited.",
        {values: (now_ms() - each.since_ms) / 1000 for values, each in held},
        *labels,
    )
    yield _gauge(
        "provider_last_error",
        "1 for the provider's latest error code, while messages are held after one.",
        dict.fromkeys(last_errors(waiting).items(), 1),
        "provider",
        "code",
    )


def _counter(name: str, meaning: str, samples: Samples, *labels: str) -> Metric:
    return _filled(CounterMetricFamily(f"belfry_{name}", meaning, labels=labels), samples)


def _gauge(name: str, meaning: str, samples: Samples, *labels: str) -> Metric:
    return _filled(GaugeMetricFamily(f"belfry_{name}", meaning, labels=labels), samples)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, samples: Samples) -> Metric:
    for values, number in samples.items():
        family.add_metric(_labels(values), float(number))
    return family


def _labels(values: Iterable[object]) -> list[str]:
    return [str(each).lower() if isinstance(each, bool) else str(each or "") for each in values]
