"""Adds up every worker's figures."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

from agents.status.metrics import LATENCY_BOUNDS_S, SLOT_MS, SLOTS
from app.dashboard.figures import Chart, chart, p99_s
from app.stats import Flow, ProviderState, Queue, Series, Stats, added
from schemas.engagement import key_parts
from schemas.times import MINUTE_MS

_SLOTS_IN_A_RATE = 3
_SLOTS_A_MINUTE = MINUTE_MS // SLOT_MS
_HOT_SHOWN = 6
_OUTCOMES = ("sent", "delivered", "failed")


class Measure(NamedTuple):
    total: int
    rates: list[float]
    """A second, in each slot that has ended."""

    @property
    def rate(self) -> float:
        return sum(self.rates[-_SLOTS_IN_A_RATE:]) / _SLOTS_IN_A_RATE


class FlowRow(NamedTuple):
    channel: str
    provider: str
    outcomes: dict[str, Measure]
    chart: Chart
    p99_s: float | None
    p99_chart: Chart


class ProviderRow(NamedTuple):
    name: str
    channel: str
    state: str
    """The worst that any worker reports."""
    workers: int
    """How many report it."""
    in_flight: int
    rate_limit: float


class HotRow(NamedTuple):
    event_type: str
    entity_id: str
    user_id: str
    events: int


@dataclass
class Overview:
    workers: list[Stats]
    charted_s: float
    measures: dict[str, Measure]
    flows: list[FlowRow]
    queues: list[Queue]
    providers: list[ProviderRow]
    hot: list[HotRow]

    @property
    def reduction(self) -> float | None:
        """The share of events that made no notification."""
        events, outputs = self.measures["events"].total, self.measures["outputs"].total
        return max(0, 1 - outputs / events) if events else None

    def has_any(self, names: Iterable[str]) -> bool:
        return any(self.measures[name].total for name in names)

    def chart(self, names: Iterable[str]) -> Chart:
        return chart({name: self.measures[name].rates for name in names if self.has_any([name])})


def overview(workers: list[Stats], now_ms: int) -> Overview:
    flows = [flow for worker in workers for flow in worker.flows]
    groups = [*(worker.traffic for worker in workers), *(flow.outcomes for flow in flows)]
    slots = _charted((series for group in groups for series in group.values()), now_ms // SLOT_MS)
    measures = {
        name: _measure((worker.traffic.get(name, {}) for worker in workers), slots)
        for name in ("events", "outputs", "alerts", "silent")
    }
    by_path = _grouped(flows, lambda flow: (flow.channel, flow.provider))
    queues = _grouped((q for worker in workers for q in worker.queues), lambda q: q.topic)
    providers = _grouped((p for worker in workers for p in worker.providers), lambda p: p.name)
    hot = sum((Counter(worker.hot) for worker in workers), Counter[str]())
    return Overview(
        sorted(workers, key=lambda worker: worker.url),
        len(slots) * SLOT_MS / 1000,
        measures | _outcomes(flows, slots),
        [_flow_row(by_path[path], slots) for path in sorted(by_path)],
        sorted(map(_queue_row, queues.values()), key=lambda queue: -queue.lag),
        list(map(_provider_row, providers.values())),
        [_hot_row(*each) for each in hot.most_common(_HOT_SHOWN)],
    )


def _charted(all_series: Iterable[Series], now: int) -> range:
    """Whole minutes, and no more of them than have anything in them."""
    first = min((min(series) for series in all_series if series), default=now)
    minutes = max(1, ceil((now - first) / _SLOTS_A_MINUTE))
    return range(now - min(minutes * _SLOTS_A_MINUTE, SLOTS), now)


def _grouped[T, K: Hashable](items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict[K, list[T]](list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _measure(all_series: Iterable[Series], slots: range) -> Measure:
    series = added(all_series)
    return Measure(sum(series.values()), [series.get(slot, 0) * 1000 / SLOT_MS for slot in slots])


def _outcomes(flows: list[Flow], slots: range) -> dict[str, Measure]:
    return {name: _measure((f.outcomes.get(name, {}) for f in flows), slots) for name in _OUTCOMES}


def _flow_row(flows: list[Flow], slots: range) -> FlowRow:
    outcomes = _outcomes(flows, slots)
    buckets = {bucket for flow in flows for bucket in flow.latency}
    latency = {b: added(flow.latency.get(b, {}) for flow in flows) for b in buckets}
    by_slot = (p99_s({b: series.get(slot, 0) for b, series in latency.items()}) for slot in slots)
    return FlowRow(
        flows[0].channel,
        flows[0].provider,
        outcomes,
        chart({name: measure.rates for name, measure in outcomes.items() if measure.total}),
        p99_s({bucket: sum(series.values()) for bucket, series in latency.items()}),
        chart({"latency": [min(each or 0, LATENCY_BOUNDS_S[-1]) for each in by_slot]}),
    )


def _queue_row(queues: list[Queue]) -> Queue:
    return Queue(
        queues[0].topic,
        sum(each.lag for each in queues),
        sum(each.held for each in queues),
        max(each.timer_lateness_ms for each in queues),
    )


def _provider_row(states: list[ProviderState]) -> ProviderRow:
    conditions = {
        "paused": sum(each.paused for each in states),
        "open": sum(each.breaker == "open" for each in states),
        "half_open": sum(each.breaker == "half_open" for each in states),
        "throttled": sum(each.throttled for each in states),
        "closed": len(states),
    }
    state = next(name for name, workers in conditions.items() if workers)
    return ProviderRow(
        states[0].name,
        states[0].channel,
        state,
        conditions[state],
        sum(each.in_flight for each in states),
        sum(each.rate_limit or 0 for each in states),
    )


def _hot_row(key: str, events: int) -> HotRow:
    event_type, entity_id, user_id, *_ = key_parts(key)
    return HotRow(event_type, entity_id, user_id, events)
