"""Running totals of what this worker has committed, for the metrics and the dashboard."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple

from agents.status.log import StatusLog
from schemas import times
from schemas.status import StatusEvent

LATENCY_BOUNDS_S = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800, 7200)
# Slots follow the wall clock, so that those of different workers can be added up.
SLOT_MS, SLOTS = 5000, 60
_HOT_KEPT = 20
_HOT_SPAN_MS = 60_000


class Kind(NamedTuple):
    channel: str | None
    provider: str | None
    priority: str | None
    status: str
    reason: str
    silent: bool


Path = tuple[str | None, str | None, str | None]
"""A channel, a provider and a priority."""


class Counts[K: Hashable]:
    """How many of each since the worker started, and in each slot of the last few minutes."""

    def __init__(self, clock: Callable[[], int]) -> None:
        self.total = Counter[K]()
        self._slots: dict[int, Counter[K]] = {}
        self._clock = clock

    def update(self, keys: Iterable[K] | Mapping[K, int]) -> None:
        if counted := Counter(keys):
            slot = self._clock() // SLOT_MS
            if slot not in self._slots:
                self._slots = self.recent() | {slot: Counter()}
            self._slots[slot].update(counted)
            self.total.update(counted)

    def recent(self, since: int = 0) -> dict[int, Counter[K]]:
        """The slot that is being filled and the `SLOTS` before it, but none before `since`."""
        oldest = max(since, self._clock() // SLOT_MS - SLOTS)
        return {slot: counts for slot, counts in self._slots.items() if slot >= oldest}


class Metrics:
    def __init__(self, clock: Callable[[], int] = times.now_ms) -> None:
        self.started_ms = clock()
        self.traffic = Counts[str](clock)
        """Engagement `events`, and the `alerts` and `silent` updates that they became."""
        self.events_by_type, self.alerts_by_type = Counter[str](), Counter[str]()
        self.outputs = Counts[str](clock)
        """Aggregated notifications, by reason."""
        self.statuses = Counts[tuple[object, ...]](clock)
        """By the fields of `Kind`, in plain tuples, which cost less to make."""
        self.latency = Counts[tuple[Path, int]](clock)
        """From submission to the provider's acceptance, by the index of the first bound it met."""
        self.latency_total_s = defaultdict[Path, float](float)
        self.source_records = Counts[tuple[str, str]](clock)
        """By source and outcome."""
        self._hot: dict[int, Counter[str]] = {}
        self._log = StatusLog(clock)

    def hot(self, now_ms: int) -> list[tuple[str, int]]:
        """The busiest aggregation keys of the last minute or two, with about their events."""
        recent = (keys for span, keys in self._hot.items() if span >= now_ms // _HOT_SPAN_MS - 1)
        return sum(recent, Counter[str]()).most_common(_HOT_KEPT)

    def count_engagement(
        self, by_type: Counter[str], busiest: Mapping[str, int], now_ms: int
    ) -> None:
        self.traffic.update({"events": by_type.total()})
        self.events_by_type.update(by_type)
        span = now_ms // _HOT_SPAN_MS
        if span not in self._hot:
            self._hot = {span - 1: self._hot.get(span - 1, Counter()), span: Counter()}
        self._hot[span].update(busiest)
        if len(self._hot[span]) > 50 * _HOT_KEPT:
            self._hot[span] = Counter(dict(self._hot[span].most_common(5 * _HOT_KEPT)))

    def count_statuses(self, events: list[StatusEvent]) -> None:
        kinds = Counter[tuple[object, ...]](
            [(e.channel, e.provider, e.priority, e.status, e.reason, e.silent) for e in events]
        )
        self.statuses.update(kinds)
        # A batch holds few kinds, so they say cheaply which further passes it needs.
        _, _, priorities, statuses, _, _ = zip(*kinds, strict=True)
        if "sent" in statuses:
            self._count_latency(events)
        if "social" in priorities:
            self._count_alerts(events)
        self._log.write(events, statuses)

    def _count_latency(self, events: list[StatusEvent]) -> None:
        buckets = []
        for event in events:
            if event.status == "sent" and event.channel and event.submitted_at:
                path = event.channel, event.provider, event.priority
                seconds = max(0.0, (event.at - event.submitted_at).total_seconds())
                buckets.append((path, bisect_left(LATENCY_BOUNDS_S, seconds)))
                self.latency_total_s[path] += seconds
        self.latency.update(buckets)

    def _count_alerts(self, events: list[StatusEvent]) -> None:
        """Once for each notification, however many devices and channels it goes to."""
        routed = {
            event.notification_id: event
            for event in events
            if event.priority == "social" and event.reason in ("routed", "in_inbox")
        }
        types = [event.category or "" for event in routed.values() if not event.silent]
        self.traffic.update({"alerts": len(types), "silent": len(routed) - len(types)})
        self.alerts_by_type.update(types)
