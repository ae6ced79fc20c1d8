"""What HTTP sees of a running worker: who owns a partition, its state, and if it is ready."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from time import monotonic
from typing import Any

from agents.runtime.agent import Agent, Lane
from agents.runtime.barrier import CatchUpBarrier
from agents.runtime.batch import Batch
from agents.runtime.gauges import Gauges
from agents.runtime.group_view import GroupView
from agents.runtime.job import Job
from agents.runtime.kafka.cluster import Cluster
from agents.runtime.kafka.errors import BROKER_ERRORS
from agents.runtime.kafka.membership import Generation
from agents.runtime.session import Session
from agents.runtime.supervisor import Supervisor
from schemas.errors import Unavailable
from schemas.settings import Settings
from schemas.times import now_ms
from schemas.topics import Topic
from tables.table import Table

_STUCK_S, _STALLED_S = 120, 8
_VIEW_TIMEOUT_S = 3


class Elsewhere(Exception):
    """Another worker owns the partition."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self.url = url


class Runtime:
    def __init__(
        self,
        settings: Settings,
        agents: Sequence[Agent[Any]],
        group: GroupView,
        url: str,
        optional: Sequence[Agent[Any]] = (),
    ) -> None:
        self.group = group
        self.url = url
        self.supervisor = Supervisor(settings, agents, group, url, optional=optional)

    @property
    def session(self) -> Session | None:
        return self.supervisor.session

    @property
    def ready(self) -> bool:
        return not self.why_not_ready

    @property
    def why_not_ready(self) -> str | None:
        """What keeps this worker from sending codes. A provider's outage is not this worker's."""
        for fault in self.group.faults.active():
            if fault.blocks_codes:
                return fault.cause
        if not (self.session and self.session.open):
            return "Waiting for Kafka, or for the group to share out its work"
        since = self.session.scheduler.uncommitted_since
        if since and monotonic() - since > _STALLED_S:
            return "Kafka does not answer"
        urgent = (
            job.task for job in self.session.jobs.values() if job.task.agent.lane is Lane.URGENT
        )
        return None if all(task.restored for task in urgent) else "Restoring users from Kafka"

    @property
    def stuck(self) -> bool:
        """Every call to Kafka has a timeout, so work that stays uncommitted is our own fault."""
        since = self.session and self.session.scheduler.uncommitted_since
        return bool(since and monotonic() - since > _STUCK_S)

    def gauges(self) -> Gauges:
        return self.supervisor.gauges()

    @property
    def owners(self) -> list[str]:
        """For each partition number, the URL of its worker."""
        assignment = self._generation().assignment
        return [assignment.urls[index] for index in assignment.owners]

    @property
    def workers(self) -> list[str]:
        """The URL of each worker in the group, even one that owns nothing."""
        return self._generation().assignment.urls

    def number_for(self, hashed: int) -> int:
        """The partition of a partition hash, if this worker owns it."""
        assignment = self._generation().assignment
        number = hashed % len(assignment.owners)
        if number not in assignment.tasks.active:
            raise Elsewhere(assignment.urls[assignment.owners[number]])
        return number

    def read[R](self, agent: Agent[Any], hashed: int, query: Callable[[Batch], R]) -> R:
        """Ask about committed state. `hashed` is the partition hash of the key in question."""
        return self._serving(agent, hashed)[1].task.partition.read(query, now_ms())

    async def call[R](self, agent: Agent[Any], hashed: int, step: Callable[[Batch], R]) -> R:
        """Change state as one of `agent`'s batches would, and return after the commit."""
        session, job = self._serving(agent, hashed)
        return await session.call(job, step)

    async def call_each[T, R](
        self,
        agent: Agent[Any],
        hashed: int,
        step: Callable[[Batch, list[T]], list[R]],
        items: list[T],
    ) -> list[R]:
        """Like `call`, but callers who come at the same time with the same `step` share a batch."""
        session, job = self._serving(agent, hashed)
        return await session.batcher.call(job, step, items)

    async def refresh_global_table(self) -> None:
        """Return once the global table holds all that its topic holds now."""
        await self._wait_on_barrier(CatchUpBarrier.refresh_global_table, "Kafka does not answer")

    async def until_read(self, topic: Topic) -> None:
        """Return once all that an input holds now has taken effect, on whichever worker."""
        await self._wait_on_barrier(
            partial(CatchUpBarrier.until_read, topic=topic), f"{topic.name} is behind"
        )

    async def view[R](self, table: Table[Any], hashed: int, query: Callable[[Batch], R]) -> R:
        """Ask a derived table, once it shows everything that was committed before this call."""
        number, session = self.number_for(hashed), self.session
        if not (
            session and session.open and await session.catch_up(table, number, _VIEW_TIMEOUT_S)
        ):
            raise Unavailable(f"The {table.name} is catching up")
        return session.partitions[number].read(query, now_ms())

    async def _wait_on_barrier(
        self, wait: Callable[[CatchUpBarrier, Cluster], Awaitable[None]], otherwise: str
    ) -> None:
        if not (self.session and self.supervisor.resources):
            raise Unavailable("This worker is joining the group")
        try:
            await asyncio.wait_for(
                wait(self.supervisor.resources.barrier, self.session.cluster), _VIEW_TIMEOUT_S
            )
        except BROKER_ERRORS:
            raise Unavailable(otherwise) from None

    def _generation(self) -> Generation:
        membership = self.supervisor.membership
        if not (generation := membership and membership.generation):
            raise Unavailable("This worker is joining the group")
        return generation

    def _serving(self, agent: Agent[Any], hashed: int) -> tuple[Session, Job]:
        number, session = self.number_for(hashed), self.session
        job = session.jobs.get((agent, number)) if session and session.open else None
        if not (session and job and job.task.restored):
            raise Unavailable("The partition is being restored")
        return session, job
