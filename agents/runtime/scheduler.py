"""Decides who has the event loop, and when to commit.

One lock covers each slice and the sealing of a commit, so a commit holds whole slices. There is
one commit at a time, and agents work on while Kafka answers it, up to a limit of bytes.

Urgent work is committed at once, with whatever it makes due for other urgent agents. Other work is
committed when no job is ready, when its agent's linger time is up, or when it has grown large, and
it waits at least a moment for more. Each step of a commit waits for the slice that is running, so
while there is urgent work about, the others' slices are short.

Bulk agents take turns. A turn is one slice, or as many short ones as make up a usual one, so that
urgent work does not change how the others share what it leaves.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from math import inf
from time import monotonic
from typing import Any

from agents.runtime.agent import Agent, Lane
from agents.runtime.batch import SLICE_S
from agents.runtime.job import Job, Work
from agents.runtime.partition import Partition
from schemas.times import now_ms
from tables.timers import Timers

_TURN_S = 0.015
# Work that may linger waits at least this long, so that one commit serves several batches.
_COMPANY_S = 0.025
_LINGER_S = {Lane.URGENT: 0.0, Lane.BULK: 0.4}
_SHORT_SLICE_S, _SHORT_FOR_S = 0.003, 2
_HANDOVER_S = 0.005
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
        self.exclusive = asyncio.Lock()
        """Held while state changes, and while a commit is sealed."""
        self.bulk = asyncio.Lock()
        """Held for a turn of bulk work, which is one or more of `bulk_slice`."""
        self.closed = False
        self.uncommitted_since: float | None = None
        self._wakeups = wakeups
        self._ready: defaultdict[Agent[Any], dict[Job, None]] = defaultdict(dict)
        self._blocked: dict[Job, None] = {}  # In order, so that scarce room goes round.
        self._uncommitted, self._urgent = asyncio.Event(), asyncio.Event()
        self._any_blocked = asyncio.Event()
        self._commit_by = inf
        self._bytes = 0
        self._has_room = asyncio.Event()
        self._has_room.set()
        self._short_until = 0.0
        self._by_timers: dict[tuple[Timers, int], Job] = {}

    def add(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            if timers := job.task.agent.timers:
                self._by_timers[timers, job.task.partition.number] = job

    def offer_newly_due(self, partition: Partition) -> None:
        due, partition.newly_due = partition.newly_due, {}
        for timers in due:
            if job := self._by_timers.get((timers, partition.number)):
                self.offer(job)

    def offer(self, job: Job) -> None:
        """The job may have something to do."""
        if job.has_work(now_ms()) and job.task.restored:
            self._ready[job.task.agent][job] = None
            self._wakeups[job.task.agent].set()

    async def take_turn(self, agent: Agent[Any]) -> AsyncGenerator[Slice]:
        """The agent's slices, from its partitions in rotation, for as long as one turn lasts."""
        linger_s, is_bulk = agent.linger_s or _LINGER_S[agent.lane], agent.lane is Lane.BULK
        async with self.bulk if is_bulk else nullcontext():
            ready, items, spent_s = self._ready[agent], 0, 0.0
            while True:
                async with self.bulk_slice() if is_bulk else self.exclusive:
                    began, slice_s = monotonic(), self.slice_s if linger_s else inf
                    until = began + min(slice_s, _TURN_S)
                    while ready and not self.closed and monotonic() < until:
                        job = next(iter(ready))
                        del ready[job]
                        bytes_before = job.task.partition.uncommitted_bytes
                        if (work := job.take(now_ms(), slice_s)) is None:
                            self._blocked[job] = None
                            self._any_blocked.set()
                            continue
                        if work.records or work.timers:
                            items += len(work.records or work.timers)
                            piece = Slice(self, job, work)
                            try:
                                yield piece
                            finally:
                                self.closed |= bool(piece.error)  # Before a commit is let in.
                            if piece.error:
                                raise piece.error
                        self._note_slice(job, linger_s, bytes_before)
                    spent_s += monotonic() - began
                if self.closed or not ready:
                    return
                turn_s = SLICE_S if items < agent.batch_size else _TURN_S
                if not is_bulk or slice_s == inf or spent_s > turn_s:
                    self._wakeups[agent].set()
                    return

    def _note_slice(self, job: Job, linger_s: float, bytes_before: int) -> None:
        partition = job.task.partition
        self._bytes += partition.uncommitted_bytes - bytes_before
        if self._bytes > _COMMIT_BYTES:
            self._has_room.clear()
            self.work_done()
        elif partition.dirty:
            self.work_done(linger_s, is_urgent=not linger_s)
        else:  # Only offsets have moved, if it read nothing but markers.
            self.work_done(_LINGER_S[Lane.BULK])
        self.offer(job)
        self.offer_newly_due(partition)

    @property
    def slice_s(self) -> float:
        """How long work that is not urgent may hold the loop, if less than usual."""
        return _SHORT_SLICE_S if monotonic() < self._short_until else inf

    def turn(self, agent: Agent[Any]) -> AbstractAsyncContextManager[None]:
        return self.exclusive if agent.lane is Lane.URGENT else self.bulk_turn()

    @asynccontextmanager
    async def bulk_turn(self) -> AsyncIterator[None]:
        async with self.bulk, self.bulk_slice():
            yield

    @asynccontextmanager
    async def bulk_slice(self) -> AsyncIterator[None]:
        await self._has_room.wait()
        async with self.exclusive:
            yield
        for _ in range(_PASSES_BETWEEN_SLICES):
            await asyncio.sleep(0)

    def work_done(self, linger_s: float = 0, *, is_urgent: bool = False) -> None:
        now = monotonic()
        self._uncommitted.set()
        self.uncommitted_since = self.uncommitted_since or now
        self._commit_by = min(self._commit_by, now + linger_s)
        if not linger_s:
            self._urgent.set()
        if is_urgent:
            self._short_until = now + _SHORT_FOR_S

    def close(self) -> None:
        """No commit will make room now, and agents that wait for it must reach the next session."""
        self.closed = True
        self._has_room.set()

    def note_sealed(self) -> None:
        self._commit_by, self._bytes = inf, 0
        self._uncommitted.clear()
        self._urgent.clear()
        self._has_room.set()

    async def commit_forever(self, commit: Callable[[], Awaitable[None]]) -> None:
        while await self._uncommitted.wait():
            while not self._urgent.is_set():
                with suppress(TimeoutError):
                    async with asyncio.timeout(_COMPANY_S):
                        await self._urgent.wait()
                if monotonic() > self._commit_by or not any(self._ready.values()):
                    break
            until = monotonic() + _HANDOVER_S
            while monotonic() < until and not self.closed and self._is_urgent_job_ready():
                await asyncio.sleep(0)
            await commit()
            if self.closed:
                return
            self.uncommitted_since = monotonic() if self._uncommitted.is_set() else None

    def _is_urgent_job_ready(self) -> bool:
        return any(
            jobs and agent.lane is Lane.URGENT and not agent.linger_s
            for agent, jobs in self._ready.items()
        )

    async def watch_timers(self) -> None:
        while True:
            await asyncio.sleep(_TIMER_TICK_S)
            at_ms = now_ms()
            due = [job for job in self._by_timers.values() if job.task.next_due_ms <= at_ms]
            # The earliest first, so that scarce room goes to whoever has waited longest.
            for job in sorted(due, key=lambda each: each.task.next_due_ms):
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
