"""Asks a costly question seldom, however many people want its answer."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic

from schemas.errors import BelfryError


class Remembered[A, T]:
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
        answer = None
        try:
            with suppress(BelfryError):
                answer = await self._ask(argument)
        finally:
            self._answer, self._asking, self._stale_at = answer, None, monotonic() + self._fresh_s
