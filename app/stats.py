"""One worker's last few minutes, in a form that adds up across workers."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from math import inf

from msgspec import Struct, field

from agents.delivery.breaker import BreakerState
from agents.runtime.faults import Fault
from agents.status.census import Waiting
from agents.status.metrics import Kind, Metrics
from app.http.routes import Call, Routes, Services
from app.waiting import count_waiting
from schemas.stats import Flow, Series
from schemas.times import now_ms

routes = Routes()

_OUTCOMES = {
    "sent": "sent",
    "delivered": "delivered",
    "failed": "failed",
    "bounced": "failed",
    "unknown": "failed",
    "expired": "failed",
}


class ProviderState(Struct, rename="camel"):
    name: str
    channel: str
    breaker: BreakerState
    paused: bool
    throttled: bool
    in_flight: int
    rate_limit: float | None
    """This worker's share, in calls a second."""


class Queue(Struct, rename="camel"):
    topic: str
    lag: int
    held: int
    timer_lateness_ms: int


class Stats(Struct, rename="camel"):
    url: str
    ready: bool
    active: list[int]
    standby: list[int]
    restoring: int
    queues: list[Queue]
    providers: list[ProviderState]
    traffic: dict[str, Series]
    """Engagement `events`, aggregated `outputs`, `alerts` and `silent` updates.

    Each source's records are under `source:NAME:OUTCOME`.
    """
    flows: list[Flow]
    hot: dict[str, int]
    """About how many events the busiest aggregation keys had in the last minute or two."""
    faults: list[Fault] = field(default_factory=list)
    """What is paused, held or skipped on this worker."""
    waiting: list[Waiting] = field(default_factory=list)
    """The messages that wait in its tables, and why."""
    why_not_ready: str | None = None
    started_ms: int = 0


@routes.add("GET", "/v1/stats", "read", reply=Stats)
async def read_stats(services: Services, call: Call) -> Stats:
    """The last five minutes of the worker that answers, as the dashboard reads them."""
    return await own_stats(services)


async def own_stats(services: Services) -> Stats:
    waiting = await count_waiting(services) or []
    runtime, metrics = services.runtime, services.agents.metrics
    gauges = runtime.gauges()
    return Stats(
        runtime.url,
        runtime.ready,
        gauges.active,
        gauges.standby,
        gauges.restoring,
        [Queue(name, b.lag, b.held, b.timer_lateness_ms) for name, b in gauges.backlogs.items()],
        provider_states(services),
        traffic_of(metrics),
        flows_of(metrics),
        dict(metrics.hot(now_ms())),
        runtime.group.faults.active(),
        waiting,
        runtime.why_not_ready,
        metrics.started_ms,
    )


def provider_states(services: Services) -> list[ProviderState]:
    agents = services.agents
    return [
        ProviderState(
            name,
            dispatcher.provider.channel,
            dispatcher.breaker,
            agents.controls.pauses_provider(name),
            dispatcher.throttled,
            dispatcher.in_flight,
            rate if (rate := dispatcher.rate) < inf else None,
        )
        for name, dispatcher in agents.provider_router.dispatchers.items()
    ]


def traffic_of(metrics: Metrics, since: int = 0) -> dict[str, Series]:
    traffic = defaultdict[str, Series](dict)
    traffic["outputs"] = {
        slot: counts.total() for slot, counts in metrics.outputs.recent(since).items()
    }
    for slot, counts in metrics.traffic.recent(since).items():
        for name, count in counts.items():
            traffic[name][slot] = count
    for slot, records in metrics.source_records.recent(since).items():
        for (source, outcome), count in records.items():
            traffic[f"source:{source}:{outcome}"][slot] = count
    return dict(traffic)


def flows_of(metrics: Metrics, since: int = 0) -> list[Flow]:
    flows: dict[tuple[str, str], Flow] = {}

    def flow(channel: str | None, provider: str | None) -> Flow:
        key = channel or "", provider or ""
        return flows.setdefault(key, Flow(*key))

    for slot, statuses in metrics.statuses.recent(since).items():
        for fields, count in statuses.items():
            kind = Kind._make(fields)
            # A request to an audience is `sent` too, once its members have theirs.
            if kind.reason != "fanned_out" and (outcome := _OUTCOMES.get(kind.status)):
                series = flow(kind.channel, kind.provider).outcomes.setdefault(outcome, {})
                series[slot] = series.get(slot, 0) + count
    for slot, buckets in metrics.latency.recent(since).items():
        for ((channel, provider, _), bucket), count in buckets.items():
            series = flow(channel, provider).latency.setdefault(bucket, {})
            series[slot] = series.get(slot, 0) + count
    return list(flows.values())


def added(all_series: Iterable[Series]) -> Series:
    total = Counter[int]()
    for series in all_series:
        total.update(series)
    return total
