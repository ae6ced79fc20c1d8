"""Decides who has the event loop: urgent agents, a slice of bulk work, or the commit.

One lock covers every change of state and the whole of a commit, so a commit holds whole slices and
nothing is built on one that may fail. Urgent work is committed at once. Other work is committed
when no job is ready, when its agent's linger time is up, or when it has grown large, and it waits
at least a moment for more. After each commit, waiting bulk work gets as long as the commit took,
up to a limit, before the next.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from math import inf
from time import monotonic
from typing import Any

from agents.runtime.agent import Agent, Lane
from agents.runtime.job import Job, Work
from schemas.times import now_ms

_TURN_S = 0.015
# Work that may linger waits at least this long, so that one commit serves several batches.
_COMPANY_S = 0.025
_LINGER_S = {Lane.URGENT: 0.0, Lane.BULK: 0.4}
_BULK_SHARE_S = 0.04
# Codes wait for as long as a commit takes to write.
_COMMIT_BYTES = 16 << 20
_TIMER_TICK_S, _BLOCKED_TICK_S = 0.1, 0.005
# A fetch or a request needs several passes of the loop to get from its socket to its handler.
_PASSES_BETWEEN_SLICES = 12


class Slice:
    """An item of an agent's stream: one partition's next records, or its timers that are due.

    The scheduler's lock is held until the stream is asked for its next item, so `process` must be
    called before that. Otherwise the session ends, and the next one offers the same input again.
    """

    def __init__(self, scheduler: Scheduler, job: Job, work: Work) -> None:
        self.partition = job.task.partition.number
        self.records, self.timers = work.records, work.timers
        self.error: Exception | None = ConnectionError("an agent did not process its slice")
        self._scheduler, self._job, self._work = scheduler, job, work

    def process(self) -> None:
        """Decode the records, and call the agent's `on_records` or `on_timers`."""
        self.error = None
        try:
            if not self._scheduler.closed:
                self._job.run(self._work, now_ms())
        except Exception as error:  # noqa: BLE001 - Faust would restart the agent and go on.
            self.error = error


class Scheduler:
    def __init__(self, wakeups: Mapping[Agent[Any], asyncio.Event]) -> None:
        self.jobs: list[Job] = []
        self.exclusive = asyncio.Lock()
        """Held while state changes, and throughout a commit."""
        self.closed = False
        self.uncommitted_since: float | None = None
        self._wakeups = wakeups
        self._ready: defaultdict[Agent[Any], dict[Job, None]] = defaultdict(dict)
        self._blocked: dict[Job, None] = {}  # In order, so that scarce room goes round.
        self._bulk = asyncio.Lock()
        self._uncommitted, self._urgent = asyncio.Event(), asyncio.Event()
        self._any_blocked = asyncio.Event()
        self._commit_by = inf
        self._bytes = 0

    def offer(self, job: Job) -> None:
        """The job may have something to do."""
        if job.has_work(now_ms()) and job.task.restored:
            self._ready[job.task.agent][job] = None
            self._wakeups[job.task.agent].set()

    async def take_turn(self, agent: Agent[Any]) -> AsyncGenerator[Slice]:
        """The agent's slices, from its partitions in rotation, for as long as one turn lasts."""
        async with self.turn(agent):
            ready, until = self._ready[agent], monotonic() + _TURN_S
            while ready and not self.closed and monotonic() < until:
                job = next(iter(ready))
                del ready[job]
                partition = job.task.partition
                bytes_before = partition.uncommitted_bytes
                if (work := job.take(now_ms())) is None:
                    self._blocked[job] = None
                    self._any_blocked.set()
                    continue
                if work.records or work.timers:
                    piece = Slice(self, job, work)
                    try:
                        yield piece
                    finally:
                        self.closed |= bool(piece.error)  # Before the lock lets a commit in.
                    if piece.error:
                        raise piece.error
                # Only offsets have moved if it read nothing but markers.
                lane = agent.lane if partition.dirty else Lane.BULK
                self._bytes += partition.uncommitted_bytes - bytes_before
                is_full = self._bytes > _COMMIT_BYTES
                self.work_done(0 if is_full else agent.linger_s or _LINGER_S[lane])
                self.offer(job)
            if ready and not self.closed:
                self._wakeups[agent].set()

    def turn(self, agent: Agent[Any]) -> AbstractAsyncContextManager[None]:
        return self.exclusive if agent.lane is Lane.URGENT else self.bulk_turn()

    @asynccontextmanager
    async def bulk_turn(self) -> AsyncIterator[None]:
        async with self._bulk:
            async with self.exclusive:
                yield
            for _ in range(_PASSES_BETWEEN_SLICES):
                await asyncio.sleep(0)

    def work_done(self, linger_s: float = 0) -> None:
        now = monotonic()
        self._uncommitted.set()
        self.uncommitted_since = self.uncommitted_since or now
        self._commit_by = min(self._commit_by, now + linger_s)
        if not linger_s:
            self._urgent.set()

    async def commit_forever(self, commit: Callable[[], Awaitable[None]]) -> None:
        bulk_until = 0.0
        while await self._uncommitted.wait():
            while not self._urgent.is_set():
                with suppress(TimeoutError):
                    async with asyncio.timeout(_COMPANY_S):
                        await self._urgent.wait()
                if monotonic() > self._commit_by or not any(self._ready.values()):
                    break
            # Nothing runs during a commit, so commits back to back would starve the bulk lane.
            while self._bulk.locked() and monotonic() < bulk_until:
                await asyncio.sleep(0.001)
            async with self.exclusive:
                began, self._commit_by, self._bytes = monotonic(), inf, 0
                self._uncommitted.clear()
                self._urgent.clear()
                if not self.closed:  # A commit that failed must never be tried again.
                    await commit()
                self.uncommitted_since = None
            bulk_until = monotonic() + min(monotonic() - began, _BULK_SHARE_S)

    async def watch_timers(self) -> None:
        timed = [job for job in self.jobs if job.task.agent.timers]
        while True:
            await asyncio.sleep(_TIMER_TICK_S)
            at_ms = now_ms()
            for job in timed:
                if job.task.next_due_ms <= at_ms:
                    self.offer(job)

    async def watch_blocked(self) -> None:
        while await self._any_blocked.wait():
            await asyncio.sleep(_BLOCKED_TICK_S)
            at_ms = now_ms()
            for job in [j for j in self._blocked if not j.has_work(at_ms) or j.can_run(at_ms)]:
                del self._blocked[job]
                self.offer(job)
            if not self._blocked:
                self._any_blocked.clear()
