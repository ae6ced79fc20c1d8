"""Joins the group and runs one session after another, deciding what each one's end calls for."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from agents.runtime.agent import Agent, tables_of, topics_of
from agents.runtime.assignor import MemberInfo
from agents.runtime.barrier import CatchUpBarrier
from agents.runtime.changelog_reader import survey
from agents.runtime.clock import ClockMonitor
from agents.runtime.external_reader import record_starts
from agents.runtime.faults import EVENT_S
from agents.runtime.futures import together
from agents.runtime.gauges import Gauges, measure
from agents.runtime.group_view import GroupView
from agents.runtime.kafka import client
from agents.runtime.kafka.admin import ensure_topics
from agents.runtime.kafka.cluster import Cluster, Connect, TopicInfo, Transactions
from agents.runtime.kafka.errors import (
    BROKER_ERRORS,
    FENCED,
    BatchTooLarge,
    Refused,
    TopicRefused,
    TopicsChanged,
)
from agents.runtime.kafka.layouts import read_record
from agents.runtime.kafka.membership import Generation, Membership
from agents.runtime.layout import Layout
from agents.runtime.open_files import files_for_tables
from agents.runtime.scheduler import Slice
from agents.runtime.session import Session, WorkerResources
from agents.runtime.settings_digest import shared_settings
from agents.runtime.topic_holds import TopicHolds
from schemas.errors import BelfryError
from schemas.settings import Settings
from schemas.times import now_ms
from tables.directory import StateDirectory
from tables.rocks import Disk
from tables.table import Corrupted

log = logging.getLogger(__name__)

_TRANSACTION_TIMEOUT_MS = 10_000
_REJOIN_S = 2
_RETRY_S = (0.05, 0.2, 0.5, 1.0)


class Supervisor:
    def __init__(
        self,
        settings: Settings,
        agents: Sequence[Agent[Any]],
        group: GroupView,
        url: str,
        connect: Connect | None = None,
        directory: StateDirectory | None = None,
        open_disk: Callable[..., Disk] = Disk,
        optional: Sequence[Agent[Any]] = (),
    ) -> None:
        """An `optional` agent runs only if its topic exists when the worker starts.

        A test may give a broker and a disk of its own.
        """
        self._connect = connect or partial(client.connect, settings.kafka, self._on_throttle)
        self._open_disk = open_disk
        self.agents = agents
        self.group = group
        self.url = url
        self._optional = optional
        self.wakeups = {agent: asyncio.Event() for agent in (*agents, *optional)}
        self.session: Session | None = None
        self._settings = settings
        self._directory = directory or StateDirectory(Path(settings.data_dir) / "state")
        self._transactional_id = f"{settings.kafka.group}-{self._directory.worker_id}"
        self.resources: WorkerResources | None = None
        self.membership: Membership | None = None
        self._holds = TopicHolds(group.faults)
        self._failures = self._commits = self._recoveries = 0

    async def run(self) -> None:
        """Work until cancelled, then commit and hand over. Broker errors never end it."""
        settings, group = self._settings, self.group
        open_files = files_for_tables() // len(tables_of(self.agents))
        disk = self._open_disk(self._directory.tables, open_files, self._on_corruption)
        with closing(self._directory), closing(disk):
            layout = await self._prepare()
            self._directory.enter_generation(generation := layout.record.generation, disk.discard)
            barrier = CatchUpBarrier(settings.kafka, self._connect, layout, group)
            inputs = [layout.names[topic] for agent in self.agents for topic in agent.inputs]
            info = MemberInfo(self.url, self._transactional_id, [0] * layout.partitions)
            info.settings = shared_settings(settings)
            membership = Membership(
                settings.kafka, self._connect, inputs, info, self._lags, group.faults, generation
            )
            clock = ClockMonitor(settings, self._connect, group.faults, membership.restart)
            resources = WorkerResources(
                settings,
                {agent: self.wakeups[agent] for agent in self.agents},
                layout,
                disk,
                group,
                self._holds,
                membership.request_rebalance,
                barrier,
            )
            self.resources, self.membership = resources, membership
            # The sessions outlive the membership, whose last act is to ask for a final commit.
            sessions = asyncio.create_task(self._serve_sessions(resources, membership))
            try:
                chores = membership.run(clock.is_right), clock.run(), barrier.run()
                await together([*chores, asyncio.shield(sessions)])
            finally:
                sessions.cancel()
                await asyncio.wait([sessions])

    async def slices(self, agent: Agent[Any]) -> AsyncGenerator[Slice]:
        """The agent's input, through one session after another."""
        wakeup = self.wakeups[agent]
        while await wakeup.wait():
            wakeup.clear()
            if session := self.session:
                try:
                    async with aclosing(session.scheduler.take_turn(agent)) as turn:
                        async for piece in turn:
                            yield piece
                except Exception as error:  # noqa: BLE001 - what it calls for is decided below.
                    session.fail(error)

    def gauges(self) -> Gauges:
        return measure(self.session, self._commits, self._recoveries, now_ms())

    async def _prepare(self) -> Layout:
        while True:
            try:
                async with self._connect() as cluster:
                    await cluster.describe([])
                    self._directory.check_cluster(cluster.id)
                    if self._optional:
                        await self._add_optional(cluster)
                    layout = await ensure_topics(cluster, self._settings, topics_of(self.agents))
                    await record_starts(cluster, self._settings, self.agents, layout.partitions)
                    return layout
            except BROKER_ERRORS as error:
                await self._back_off(error)

    async def _add_optional(self, cluster: Cluster) -> None:
        generation = (await read_record(cluster, self._settings)).generation
        named = {each.source.name_in(self._settings, generation): each for each in self._optional}
        found = await cluster.describe(named, skip_denied=True)
        self.agents = [*self.agents, *(each for name, each in named.items() if name in found)]
        self._optional = ()

    async def _serve_sessions(self, resources: WorkerResources, membership: Membership) -> None:
        while True:
            generation = None
            try:
                async with self._connect() as cluster:
                    # Before waiting for the group, so that our own open transaction ends at once.
                    transactions = await self._open_transactions(cluster, self._transactional_id)
                    async with membership.hold() as generation:
                        await self._check_generation(resources.layout, cluster)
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

    async def _check_generation(self, layout: Layout, cluster: Cluster) -> None:
        """Call it as a member of the group, since a switch that begins later then fails."""
        if (await read_record(cluster, self._settings)).generation != layout.record.generation:
            raise BelfryError("`belfry repartition` has moved the state. Start this worker again.")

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

    def _on_throttle(self) -> None:
        cause = "A Kafka quota is slowing this worker down. Raise it for this user or client id."
        self.group.faults.report("kafka_slow", "quota", cause, for_s=30)

    def _on_corruption(self, error: Corrupted) -> None:
        cause = f"{error} It is being rebuilt from its changelog."
        self.group.faults.report("state_rebuilt", error.table, cause, for_s=EVENT_S)
        if self.session:
            self.session.fail(error)

    async def _serve(self, session: Session, cluster: Cluster, generation: Generation) -> None:
        async def work() -> None:
            # Or we would wait for their transactions to expire.
            for name in sorted(generation.departed):
                await self._open_transactions(cluster, name)
                generation.departed.discard(name)
            self.session, assignment = session, generation.assignment
            self.group.share = len(assignment.tasks.active) / len(assignment.owners)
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
        return await cluster.transactions(name, group, _TRANSACTION_TIMEOUT_MS)

    async def _lags(self) -> list[int]:
        assert self.resources
        layout, tables = self.resources.layout, tables_of(self.agents)
        lags = [0] * layout.partitions
        async with self._connect() as cluster:
            await self._review_topics(self.resources, cluster)
            with suppress(Corrupted):
                numbers = range(len(lags))
                for replica in await survey(cluster, layout, self.resources.disk, tables, numbers):
                    # A derived table always trails a little, and no agent waits for it.
                    discount = 100 if replica.table.derived else 1
                    lags[replica.tp.partition] += replica.lag // discount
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
