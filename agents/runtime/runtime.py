"""Runs a worker's agents, one session after another, and gives HTTP access to its partitions."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

from agents.runtime.agent import Agent, Lane, tables_of, topics_of
from agents.runtime.assignor import MemberInfo
from agents.runtime.barrier import CatchUpBarrier
from agents.runtime.batch import Batch
from agents.runtime.changelog_reader import survey
from agents.runtime.clock import ClockMonitor
from agents.runtime.faults import EVENT_S
from agents.runtime.futures import together
from agents.runtime.gauges import Gauges, measure
from agents.runtime.group_view import GroupView
from agents.runtime.job import Job
from agents.runtime.kafka.admin import ensure_topics
from agents.runtime.kafka.cluster import (
    BROKER_ERRORS,
    FENCED,
    BatchTooLarge,
    Cluster,
    Refused,
    TopicInfo,
    TopicRefused,
    TopicsChanged,
)
from agents.runtime.kafka.membership import Generation, Membership
from agents.runtime.kafka.transaction import Transactions
from agents.runtime.layout import Layout
from agents.runtime.open_files import files_for_tables
from agents.runtime.session import Session, WorkerResources
from agents.runtime.settings_digest import shared_settings
from agents.runtime.topic_holds import TopicHolds
from schemas.errors import Unavailable
from schemas.settings import Settings
from schemas.times import now_ms
from schemas.topics import Topic
from tables.directory import StateDirectory
from tables.rocks import Disk
from tables.table import Corrupted, Table

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

_TRANSACTION_TIMEOUT_MS = 10_000
_STUCK_S, _STALLED_S = 120, 8
_REJOIN_S = 2
_VIEW_TIMEOUT_S = 3
_RETRY_S = (0.05, 0.2, 0.5, 1.0)


class Elsewhere(Exception):
    """Another worker owns the partition."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self.url = url


class Runtime:
    def __init__(
        self, settings: Settings, agents: Sequence[Agent[Any]], group: GroupView, url: str
    ) -> None:
        self.agents = agents
        self.group = group
        self.url = url
        self.wakeups = {agent: asyncio.Event() for agent in agents}
        self.session: Session | None = None
        self._settings = settings
        self._directory = StateDirectory(Path(settings.data_dir) / "state")
        self._transactional_id = f"{settings.kafka.group}-{self._directory.worker_id}"
        self._resources: WorkerResources | None = None
        self._membership: Membership | None = None
        self._holds = TopicHolds(group.faults)
        self._failures = self._commits = self._recoveries = 0

    async def run(self) -> None:
        """Work until cancelled, then commit and hand over. Broker errors never end it."""
        settings, group = self._settings, self.group
        open_files = files_for_tables() // len(tables_of(self.agents))
        disk = Disk(self._directory.tables, open_files, self._on_corruption)
        with closing(self._directory), closing(disk):
            layout = await self._prepare()
            barrier = CatchUpBarrier(settings.kafka, layout, group)
            inputs = [layout.names[topic] for agent in self.agents for topic in agent.inputs]
            info = MemberInfo(self.url, self._transactional_id, [0] * layout.partitions)
            info.settings = shared_settings(settings)
            membership = Membership(settings.kafka, inputs, info, self._lags, group.faults)
            clock = ClockMonitor(settings, group.faults, membership.restart)
            resources = WorkerResources(
                settings,
                self.wakeups,
                layout,
                disk,
                group,
                self._holds,
                membership.request_rebalance,
                barrier,
            )
            self._resources, self._membership = resources, membership
            # The sessions outlive the membership, whose last act is to ask for a final commit.
            sessions = asyncio.create_task(self._serve_sessions(resources, membership))
            try:
                chores = membership.run(clock.is_right), clock.run(), barrier.run()
                await together([*chores, asyncio.shield(sessions)])
            finally:
                sessions.cancel()
                await asyncio.wait([sessions])

    async def take_turn(self, agent: Agent[Any]) -> None:
        if session := self.session:
            try:
                await session.scheduler.take_turn(agent)
            except Exception as error:  # noqa: BLE001 - Faust would restart the agent and go on.
                session.fail(error)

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
        return measure(self.session, self._commits, self._recoveries, now_ms())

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

    def read(self, agent: Agent[Any], hashed: int, query: Callable[[Batch], R]) -> R:
        """Ask about committed state. `hashed` is the partition hash of the key in question."""
        return self._serving(agent, hashed)[1].task.partition.read(query, now_ms())

    async def call(self, agent: Agent[Any], hashed: int, step: Callable[[Batch], R]) -> R:
        """Change state as one of `agent`'s batches would, and return after the commit."""
        session, job = self._serving(agent, hashed)
        return await session.call(job, step)

    async def call_each(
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

    async def view(self, table: Table[Any], hashed: int, query: Callable[[Batch], R]) -> R:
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
        if not (self.session and self._resources):
            raise Unavailable("This worker is joining the group")
        try:
            await asyncio.wait_for(
                wait(self._resources.barrier, self.session.cluster), _VIEW_TIMEOUT_S
            )
        except BROKER_ERRORS:
            raise Unavailable(otherwise) from None

    def _generation(self) -> Generation:
        if not (generation := self._membership and self._membership.generation):
            raise Unavailable("This worker is joining the group")
        return generation

    def _serving(self, agent: Agent[Any], hashed: int) -> tuple[Session, Job]:
        number, session = self.number_for(hashed), self.session
        job = session.jobs.get((agent, number)) if session and session.open else None
        if not (session and job and job.task.restored):
            raise Unavailable("The partition is being restored")
        return session, job

    async def _prepare(self) -> Layout:
        while True:
            try:
                async with Cluster.connect(self._settings.kafka) as cluster:
                    await cluster.describe([])
                    self._directory.check_cluster(cluster.id)
                    return await ensure_topics(cluster, self._settings, topics_of(self.agents))
            except BROKER_ERRORS as error:
                await self._back_off(error)

    async def _serve_sessions(self, resources: WorkerResources, membership: Membership) -> None:
        while True:
            generation = None
            try:
                async with Cluster.connect(self._settings.kafka) as cluster:
                    # Before waiting for the group, so that our own open transaction ends at once.
                    transactions = await self._open_transactions(cluster, self._transactional_id)
                    async with membership.hold() as generation:
                        topics = await self._review_topics(resources, cluster)
                        session = Session(resources, generation, cluster, transactions, topics)
                        await self._serve(session, cluster, generation)
            except Corrupted:
                pass  # It has been reported, and the next session rebuilds the table.
            except TopicsChanged as change:
                log.info("Starting afresh: %s", change.args[0])
            except BROKER_ERRORS as error:
                self._hold_if_lasting(error)
                await self._back_off(error)
                if generation and isinstance(error, Refused) and error.code in FENCED:
                    # Another session in this generation would only be refused again.
                    with suppress(TimeoutError):
                        await asyncio.wait_for(generation.revoked.wait(), _REJOIN_S)
                    if not generation.revoked.is_set():
                        membership.restart()
                        await generation.revoked.wait()

    def _hold_if_lasting(self, error: Exception) -> None:
        if isinstance(error, BatchTooLarge):
            self._holds.too_large(error.topic, error.size, error.records)
        elif isinstance(error, TopicRefused):
            self._holds.hold(error.access, error.topic, error.cause)

    async def _review_topics(
        self, resources: WorkerResources, cluster: Cluster
    ) -> dict[str, TopicInfo]:
        """Describe the topics, and discard any copy that cannot be built on."""
        names = resources.layout.names.values()
        topics = await cluster.describe(names, skip_denied=True)
        self._holds.set_missing([name for name in names if name not in topics])
        logs = {
            table.name: resources.layout.names[table.changelog] for table in tables_of(self.agents)
        }
        ids = {table: topics[name].id for table, name in logs.items() if name in topics}
        for table in self._directory.adopt(ids, resources.disk.discard):
            cause = f"{logs[table]} was deleted and made again. What the old topic held is lost."
            self.group.faults.report("state_rebuilt", table, cause, for_s=EVENT_S)
        resources.disk.discard_corrupted()
        return topics

    def _on_corruption(self, error: Corrupted) -> None:
        cause = f"{error} It is being rebuilt from its changelog."
        self.group.faults.report("state_rebuilt", error.table, cause, for_s=EVENT_S)
        if self.session:
            self.session.fail(error)

    async def _serve(self, session: Session, cluster: Cluster, generation: Generation) -> None:
        async def work() -> None:
            for name in list(
                generation.departed
            ):  # Or we would wait for their transactions to expire.
                await self._open_transactions(cluster, name)
                generation.departed.discard(name)
            self.session = session
            self.group.share = len(generation.assignment.tasks.active) / len(
                generation.assignment.owners
            )
            await session.run()

        working = asyncio.create_task(work())
        revoked = asyncio.create_task(generation.revoked.wait())
        try:
            await asyncio.wait([working, revoked], return_when=asyncio.FIRST_COMPLETED)
            await session.finish()
        finally:
            self.session = None
            self._commits += session.commits
            if session.commits:
                self._failures = 0
            revoked.cancel()
            working.cancel()
            await asyncio.wait([working])
        if not working.cancelled():
            working.result()

    async def _open_transactions(self, cluster: Cluster, name: str) -> Transactions:
        group = self._settings.kafka.group
        return await Transactions.open(cluster, name, group, _TRANSACTION_TIMEOUT_MS)

    async def _lags(self) -> list[int]:
        assert self._resources
        layout, tables = self._resources.layout, tables_of(self.agents)
        lags = [0] * layout.partitions
        async with Cluster.connect(self._settings.kafka) as cluster:
            await self._review_topics(self._resources, cluster)
            with suppress(Corrupted):
                numbers = range(len(lags))
                for replica in await survey(cluster, layout, self._resources.disk, tables, numbers):
                    # A derived table always trails a little, and no agent waits for it.
                    lags[replica.tp.partition] += replica.lag // (
                        100 if replica.table.derived else 1
                    )
        return lags

    async def _back_off(self, error: Exception) -> None:
        cause = (
            f"Kafka at {self._settings.kafka.bootstrap}: {str(error) or 'timeout'}. Trying again."
        )
        if self._failures < len(_RETRY_S):
            log.warning(cause)
        else:
            self.group.faults.report("kafka_failing", "", cause, for_s=15)
        await asyncio.sleep(_RETRY_S[min(self._failures, len(_RETRY_S) - 1)])
        self._failures += 1
        self._recoveries += 1
