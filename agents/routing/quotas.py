"""How many requests each caller may submit in a second."""

from collections.abc import Mapping
from math import ceil

from schemas.settings import Caller

_SECONDS_REMEMBERED = 120


class Quotas:
    """Counts by the second of submission, so that a backlog is not mistaken for a burst.

    It counts keys and not calls, so that a batch which is run again is not charged again.
    """

    def __init__(self, callers: Mapping[str, Caller]) -> None:
        self.rates = {name: c.rate_per_second for name, c in callers.items() if c.rate_per_second}
        self._seconds: dict[str, dict[int, set[bytes]]] = {name: {} for name in self.rates}

    def allow(self, caller: str, key: bytes, submitted_ms: int, share: float) -> bool:
        """`share` is the part of the quota that this worker gives out."""
        seconds, second = self._seconds[caller], submitted_ms // 1000
        if second not in seconds and len(seconds) >= _SECONDS_REMEMBERED:
            del seconds[next(iter(seconds))]
        used = seconds.setdefault(second, set())
        if len(used) < ceil(self.rates[caller] * share):
            used.add(key)
        return key in used
