"""A circuit breaker: stops calls to a provider that mostly fails, and probes until it is back.

Times here are the monotonic clock's.
"""

from collections import deque
from typing import Literal

# Counted in different messages, so that one bad message cannot stop the others.
FAILURES_TO_OPEN = 5
FIRST_REST_MS, LONGEST_REST_MS = 1000, 15_000
CALLBACK_WAIT_MS = 10_000
"""How long a probe's acceptance waits to be taken back, where callbacks opened the breaker."""
_SPAN_MS = 2000
_EVENTS_WEIGHED = 30

BreakerState = Literal["closed", "open", "half_open"]


class Breaker:
    def __init__(self) -> None:
        self._failed: set[str] = set()
        self._passed = 0
        self._span_ends_ms = 0
        self._rest_ms = 0
        self._rests_until_ms = 0
        # The latest acceptances and callbacks. A failure is its delivery's id, and the rest None.
        self._events: deque[str | None] = deque(maxlen=_EVENTS_WEIGHED)
        self._distrusts_acceptance = False
        self._closes_ms = 0

    def state(self, now_ms: int) -> BreakerState:
        if 0 < self._closes_ms <= now_ms:
            self._close()
        if not self._rest_ms:
            return "closed"
        return "open" if now_ms < self._rests_until_ms else "half_open"

    def probe(self, verdict_by_ms: int) -> None:
        """One call is being let through. No other is, until it has its outcome."""
        self._rests_until_ms = verdict_by_ms

    def passed(self, now_ms: int) -> None:
        self._roll(now_ms)
        self._passed += 1
        self._events.append(None)
        if self._distrusts_acceptance:
            self._closes_ms = self._rests_until_ms = self._closes_ms or now_ms + CALLBACK_WAIT_MS
        elif self._rest_ms:
            self._close()

    def failed(self, delivery_id: str, now_ms: int, *, was_probe: bool = False) -> None:
        self._roll(now_ms)
        if not self._rest_ms:
            self._failed.add(delivery_id)
            if len(self._failed) >= FAILURES_TO_OPEN and len(self._failed) > self._passed:
                self._rest(FIRST_REST_MS, now_ms)
        elif was_probe:
            self._rest(min(self._rest_ms * 2, LONGEST_REST_MS), now_ms)

    def delivered(self) -> None:
        """A callback says that a message arrived."""
        self._events.append(None)
        if self._closes_ms:
            self._close()

    def failed_by_callback(self, delivery_id: str, now_ms: int) -> None:
        """A webhook reports that an accepted call failed.

        If every call fails so, such failures are half of the events. A third opens the breaker.
        """
        self._events.append(delivery_id)
        failures = [each for each in self._events if each]
        is_failing = len(failures) * 3 >= len(self._events)
        if self._closes_ms or (
            not self._rest_ms and is_failing and len(set(failures)) >= FAILURES_TO_OPEN
        ):
            self._distrusts_acceptance = True
            self._rest(LONGEST_REST_MS, now_ms)

    def _rest(self, rest_ms: int, now_ms: int) -> None:
        self._rest_ms, self._rests_until_ms, self._closes_ms = rest_ms, now_ms + rest_ms, 0

    def _close(self) -> None:
        self._rest_ms, self._closes_ms, self._distrusts_acceptance = 0, 0, False
        self._failed.clear()
        self._events.clear()

    def _roll(self, now_ms: int) -> None:
        """Failures are forgotten only after a success, however slowly they come."""
        if now_ms >= self._span_ends_ms:
            if self._passed:
                self._failed.clear()
            self._passed, self._span_ends_ms = 0, now_ms + _SPAN_MS
