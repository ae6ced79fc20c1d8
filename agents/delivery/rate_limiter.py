"""One worker's part of a provider's rate limit."""

from collections.abc import Callable
from math import ceil, inf

# With the burst, no second holds more than the limit and a twentieth.
BURST_S = 0.05
BULK_SHARE = 0.9
"""The rest is kept for transactional messages."""
DEFAULT_HOLD_MS = 1000
_DOUBLING_MS = 10_000
_RECOVERED_MS = 6 * _DOUBLING_MS
_SLOWEST_PER_SECOND = 0.01


class _Bucket:
    def __init__(self) -> None:
        self.tokens = 1.0
        self._at_ms = 0

    def wait_ms(self, rate: float, now_ms: int) -> int:
        earned = max(0, now_ms - self._at_ms) * rate / 1000
        self.tokens, self._at_ms = min(self.tokens + earned, max(1, rate * BURST_S)), now_ms
        return max(0, ceil((1 - self.tokens) * 1000 / rate))


class RateLimiter:
    def __init__(self, limit: float | None, share: Callable[[], float]) -> None:
        self.held_until_ms = 0
        """The provider has asked for a pause."""
        self._limit = limit
        self._share = share
        self._all, self._bulk = _Bucket(), _Bucket()
        self._cut: tuple[float, int] | None = None
        self._second, self._calls, self._calls_before = 0, 0, 0

    def rate(self, now_ms: int) -> float:
        """Calls a second. After a 429 it starts from half, and doubles every ten seconds."""
        rate = self._limit * self._share() if self._limit else inf
        if self._cut and now_ms - self._cut[1] < _RECOVERED_MS:
            rate = min(rate, self._cut[0] * 2 ** (max(0, now_ms - self._cut[1]) / _DOUBLING_MS))
        return max(rate, _SLOWEST_PER_SECOND)

    def take(self, now_ms: int, *, urgent: bool) -> int:
        """Spend one call and return 0, or say how many milliseconds to wait first."""
        if (rate := self.rate(now_ms)) < inf:
            bulk_wait_ms = 0 if urgent else self._bulk.wait_ms(rate * BULK_SHARE, now_ms)
            if wait_ms := max(self._all.wait_ms(rate, now_ms), bulk_wait_ms):
                return wait_ms
            self._all.tokens -= 1
            self._bulk.tokens -= not urgent
        if (second := now_ms // 1000) != self._second:
            self._calls_before = self._calls if second == self._second + 1 else 0
            self._second, self._calls = second, 0
        self._calls += 1
        return 0

    def throttled(self, after_ms: int | None, now_ms: int) -> None:
        # The calls in flight all meet the same 429, which is one signal and not many.
        is_news = now_ms >= self.held_until_ms
        self.held_until_ms = max(self.held_until_ms, now_ms + (after_ms or DEFAULT_HOLD_MS))
        if is_news:
            was = min(self.rate(now_ms), max(self._calls, self._calls_before, 10))
            self._cut = was / 2, self.held_until_ms
