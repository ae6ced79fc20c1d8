"""Counts the alerts that groups' updates would sound on each user's phone, for `simulate`."""

from collections import Counter, defaultdict
from functools import cache, partial
from typing import TypedDict

from agents.aggregation.windows import Policy
from agents.routing import rollup_rules, social_rules
from schemas.engagement import Aggregated
from schemas.settings import AggregationSettings
from tables.inbox import Row
from tables.notifications import AlertWindow

# Stands for any row that has alerted, and is older than the update.
_ALERTED = Row("", "", "", None, 0, version=-1, alerted_version=1)


class Alerts(TypedDict):
    """A rollup is one alert. The last three are for one user, among those who have any."""

    total: int
    rollups: int
    users: int
    median: int
    p99: int
    max: int


class AlertCounter:
    """Applies the router's rules for users who have a device, and no preferences."""

    def __init__(self, settings: AggregationSettings, *, reads_at_once: bool) -> None:
        """A log does not say when rows were read, so it is either at once or never."""
        self.by_user: Counter[str] = Counter()
        self._rollups = 0
        self._reads_at_once = reads_at_once
        self._policy = cache(partial(Policy.of, settings))
        self._unread: set[str] = set()
        self._windows: defaultdict[str, dict[str, AlertWindow]] = defaultdict(dict)

    def add(self, update: Aggregated) -> None:
        user_id, params = update.target_user_id, update.params
        old = _ALERTED if update.collapse_key in self._unread else None
        policy = self._policy(params.event_type)
        show = social_rules.decide(
            update,
            old,
            None,
            was_unread=bool(old),
            is_late=False,
            is_muted=False,
            repeats_are_news=policy.repeats_are_news,
        )
        if isinstance(show, str):
            return
        if not show.is_unread:
            self._unread.discard(update.collapse_key)
        if not show.is_alert:
            return
        if not self._reads_at_once:
            self._unread.add(update.collapse_key)
        at_ms = update.version  # Versions follow the clock.
        windows = self._windows[user_id]
        window = rollup_rules.count_alert(windows, params.event_type, params, (), policy, at_ms)
        self._rollups += window.alerts == policy.alerts_per_window + 1
        self.by_user[user_id] += window.alerts <= policy.alerts_per_window + 1

    def totals(self) -> Alerts:
        counts = sorted(self.by_user.values()) or [0]
        return Alerts(
            total=sum(counts),
            rollups=self._rollups,
            users=len(self.by_user),
            median=counts[len(counts) // 2],
            p99=counts[len(counts) * 99 // 100],
            max=counts[-1],
        )
