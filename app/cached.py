"""Caches the result of a costly coroutine, and shares one run of it among all callers."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic

from schemas.errors import BelfryError

# An answer is kept this many times as long as it took, so that asking takes little of the core.
_REST, _LONGEST_REST_S = 10, 10


class Cached[A, T]:
    """The latest answer, or None if that failed. A caller waits up to `timeout_s` for a new one."""

    def __init__(self, ask: Callable[[A], Awaitable[T]], timeout_s: float, fresh_s: float) -> None:
        self._ask, self._timeout_s, self._fresh_s = ask, timeout_s, fresh_s
        self._asking: asyncio.Task[None] | None = None
        self._answer: T | None = None
        self._stale_at = 0.0

    async def __call__(self, argument: A) -> T | None:
        if not self._asking and monotonic() >= self._stale_at:
            self._asking = asyncio.create_task(self._refresh(argument))
        if self._asking:
            await asyncio.wait([self._asking], timeout=self._timeout_s)
        return self._answer

    async def _refresh(self, argument: A) -> None:
        answer, began = None, monotonic()
        try:
            with suppress(BelfryError):
                answer = await self._ask(argument)
        finally:
            rest_s = (
                min((monotonic() - began) * _REST, _LONGEST_REST_S) if answer is not None else 0
            )
            self._answer, self._asking = answer, None
            self._stale_at = monotonic() + max(self._fresh_s, rest_s)
