"""Tells a few poison records from an agent that fails on most records."""

from collections import deque
from collections.abc import Hashable, Iterable

_RECENT = 100
# One poison record, repeated however often, is still only one.
DISTINCT_FAILURES = 20


class FailureRate:
    """The outcomes of one task's latest records. A failure is known by its record's key."""

    def __init__(self) -> None:
        self._recent: deque[Hashable | None] = deque(maxlen=_RECENT)

    def passed(self, count: int) -> None:
        if self._recent:
            self._recent.extend([None] * min(count, _RECENT))

    def failed(self, key: Hashable) -> None:
        self._recent.append(key)

    def would_be_too_high(self, upcoming: Iterable[Hashable]) -> bool:
        """Whether, with these failures too, the fault must be in the code and not in the input."""
        recent = [*self._recent, *upcoming][-_RECENT:]
        failures = [key for key in recent if key is not None]
        return len(failures) * 2 > len(recent) and len(set(failures)) >= DISTINCT_FAILURES
