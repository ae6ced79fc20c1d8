"""Adds up every worker's figures."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

from agents.status.census import PROVIDER_TROUBLE, Waiting, held_among, last_errors, totals
from agents.status.metrics import LATENCY_BOUNDS_S, SLOT_MS, SLOTS
from app.dashboard.cluster import Cluster
from app.dashboard.figures import Chart, chart, p99_s
from app.stats import ProviderState, Queue, added
from schemas.engagement import key_parts
from schemas.stats import Flow, Series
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
    last_error: str | None


class HotRow(NamedTuple):
    event_type: str
    entity_id: str
    user_id: str
    events: int


@dataclass
class Overview:
    charted_s: float
    measures: dict[str, Measure]
    flows: list[FlowRow]
    queues: list[Queue]
    providers: list[ProviderRow]
    hot: list[HotRow]
    held: list[Waiting]
    """By cause, template and campaign, the most urgent first."""

    @property
    def held_by_cause(self) -> list[Waiting]:
        return list(totals(self.held, _cause).values())

    def are_paused(self, providers: Iterable[str]) -> bool:
        return set(providers) <= {each.name for each in self.providers if each.state == "paused"}

    def resting_providers_of(self, queue: Queue) -> str:
        """The names of a sender's providers, if none of them is taking calls."""
        own = [each for each in self.providers if each.channel == queue.topic.partition("-")[0]]
        is_resting = all(each.state != "closed" for each in own)
        return " or ".join(each.name for each in own) if is_resting else ""

    @property
    def reduction(self) -> float | None:
        """The share of events that made no notification."""
        events, outputs = self.measures["events"].total, self.measures["outputs"].total
        return max(0, 1 - outputs / events) if events else None

    def source_records(self, source: str, outcome: str) -> int:
        measure = self.measures.get(f"source:{source}:{outcome}")
        return measure.total if measure else 0

    def has_any(self, names: Iterable[str]) -> bool:
        return any(self.measures[name].total for name in names)

    def chart(self, names: Iterable[str]) -> Chart:
        return chart({name: self.measures[name].rates for name in names if self.has_any([name])})


def overview(cluster: Cluster, now_ms: int) -> Overview:
    """The totals take in workers that have since stopped."""
    workers, runs = cluster.workers, cluster.runs
    flows = [flow for run in runs for flow in run.flows]
    groups = [*(run.traffic for run in runs), *(flow.outcomes for flow in flows)]
    slots = _charted((series for group in groups for series in group.values()), now_ms // SLOT_MS)
    measures = {
        name: _measure((run.traffic.get(name, {}) for run in runs), slots)
        for name in {"events", "outputs", "alerts", "silent"}.union(*(run.traffic for run in runs))
    }
    by_path = _grouped(flows, lambda flow: (flow.channel, flow.provider))
    queues = _grouped((q for worker in workers for q in worker.queues), lambda q: q.topic)
    providers = _grouped((p for worker in workers for p in worker.providers), lambda p: p.name)
    hot = sum((Counter(worker.hot) for worker in workers), Counter[str]())
    held, errors = held_among(cluster.waiting), last_errors(cluster.waiting)
    by_name = totals(held, lambda each: (_cause(each), each.template_id, each.campaign_id))
    return Overview(
        len(slots) * SLOT_MS / 1000,
        measures | _outcomes(flows, slots),
        [_flow_row(by_path[path], slots) for path in sorted(by_path)],
        sorted(map(_queue_row, queues.values()), key=lambda queue: -queue.lag),
        [_provider_row(states, errors.get(name)) for name, states in providers.items()],
        [_hot_row(*each) for each in hot.most_common(_HOT_SHOWN)],
        sorted(by_name.values(), key=lambda each: (each.priority != "transactional", -each.count)),
    )


def _cause(waiting: Waiting) -> Hashable:
    """One failing provider gives its messages several reasons."""
    is_for_provider = waiting.reason in PROVIDER_TROUBLE
    return waiting.priority, waiting.providers if is_for_provider else waiting.reason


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


def _provider_row(states: list[ProviderState], last_error: str | None) -> ProviderRow:
    conditions = {
        "paused": sum(each.paused for each in states),
        "open": sum(each.breaker == "open" for each in states),
        "half_open": sum(each.breaker == "half_open" for each in states),
        "throttled": sum(each.throttled for each in states),
        "failing": len(states) if last_error else 0,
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
        last_error,
    )


def _hot_row(key: str, events: int) -> HotRow:
    event_type, entity_id, user_id, *_ = key_parts(key)
    return HotRow(event_type, entity_id, user_id, events)
