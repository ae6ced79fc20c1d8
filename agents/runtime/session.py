"""Processing of one assignment on one set of connections, until a rebalance or a broker error.

Everything uncommitted lives here, so there is one way to recover: drop the session, and start
another from the group's stable offsets and the changelogs.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any

from agents.runtime.agent import Agent, Lane, tables_of
from agents.runtime.barrier import CatchUpBarrier
from agents.runtime.batch import Batch
from agents.runtime.changelog_reader import ChangelogReader, StoreReplica, survey
from agents.runtime.committer import SLOW_COMMIT_MS, Committer
from agents.runtime.external import ExternalAgent
from agents.runtime.external_reader import ExternalReader
from agents.runtime.futures import resolve, together
from agents.runtime.group_view import GroupView
from agents.runtime.housekeeping import drop_unused_replicas, purge_deleted_values
from agents.runtime.inputs import Inputs
from agents.runtime.intake import Origin
from agents.runtime.job import Job
from agents.runtime.kafka.cluster import (
    LATEST,
    Cluster,
    TopicInfo,
    TopicPartition,
    Transactions,
)
from agents.runtime.kafka.cursor import Cursor
from agents.runtime.kafka.fetcher import Fetcher
from agents.runtime.kafka.membership import Generation
from agents.runtime.layout import Layout
from agents.runtime.partition import Partition
from agents.runtime.request_batcher import RequestBatcher
from agents.runtime.scheduler import Scheduler
from agents.runtime.task import Task
from agents.runtime.topic_holds import TopicHolds
from schemas.errors import Unavailable
from schemas.settings import Settings
from schemas.times import now_ms
from schemas.topics import past_of
from tables.rocks import Disk
from tables.table import Table

log = logging.getLogger(__name__)


_VIEW_POLL_S = 0.003


@dataclass(frozen=True)
class WorkerResources:
    """What stays the same from one session to the next."""

    settings: Settings
    wakeups: Mapping[Agent[Any], asyncio.Event]
    """Every agent, and the event that tells it to take a turn."""
    layout: Layout
    disk: Disk
    group: GroupView
    holds: TopicHolds
    request_rebalance: Callable[[], None]
    barrier: CatchUpBarrier


class Session:
    def __init__(
        self,
        resources: WorkerResources,
        generation: Generation,
        cluster: Cluster,
        transactions: Transactions,
        topics: Mapping[str, TopicInfo],
    ) -> None:
        """`topics` describes those that exist now."""
        self.generation, layout = generation, resources.layout
        self.scheduler = Scheduler(resources.wakeups)
        self._layout = Layout.of(layout.partitions, layout.names, topics, layout.record)
        self.partitions = {
            number: Partition(self._layout, number, resources.group.faults, resources.holds)
            for number in generation.assignment.tasks.active
        }
        self.jobs = {
            (agent, number): Job(Task(agent, partition), resources.group)
            for agent in resources.wakeups
            for number, partition in self.partitions.items()
        }
        self.started = False
        self.batcher = RequestBatcher(self.call)
        self._resources = resources
        self.cluster = cluster
        self._topics = topics
        self._unreadable = {name for name in topics if resources.holds.cause("read", name)}
        self._tables = [
            table
            for table in tables_of(list(resources.wakeups))
            if self._can_read(name := layout.names[table.changelog])
            and self._can_read(layout.names.get(past_of(table.changelog), name))
        ]
        self._inputs = Inputs(cluster, resources.settings, resources.layout.partitions, topics)
        self._external = [
            ExternalReader(
                agent,
                {number: self.jobs[agent, number] for number in self.partitions},
                cluster,
                resources.settings,
                resources.layout.partitions,
                resources.group.faults,
            )
            for agent in resources.wakeups
            if isinstance(agent, ExternalAgent)
        ]
        self._warming: set[StoreReplica] = set()
        self._replicas: list[StoreReplica] = []
        self._views: dict[tuple[Table[Any], int], StoreReplica] = {}
        self._committer = Committer(
            self.scheduler,
            self._layout,
            self.partitions,
            self._inputs,
            self._external,
            resources.group,
            transactions,
            generation.member,
            resources.holds.batch_bytes,
        )
        self._failed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self) -> None:
        resources, commit, began = self._resources, self._committer.commit, monotonic()
        watched = [name for t, name in resources.layout.names.items() if t.public]
        watched += [name for name in resources.layout.names.values() if name not in self._topics]
        tasks = self.generation.assignment.tasks
        unused = set(range(self._layout.partitions)) - {*tasks.active, *tasks.standby}
        try:
            # Offsets first: once they are stable, the last owner can add nothing to a changelog.
            fetchers = await self._open_inputs()
            # That took about as many round trips as a commit does.
            resources.group.commit_ms = min(int((monotonic() - began) * 1000), 2 * SLOW_COMMIT_MS)
            await commit()  # Any offset that was not recorded as it now stands.
            reader = await self._open_tables()
            # Whatever the last owner acted on, such as a cancellation, we must know too.
            await resources.barrier.refresh_global_table(self.cluster)
            self.started = True
            await together(
                [
                    *(fetcher.run() for fetcher in fetchers),
                    *(each.run(self.scheduler, commit) for each in self._external),
                    reader.run(),
                    self.scheduler.commit_forever(commit),
                    self.scheduler.watch_timers(),
                    self.scheduler.watch_blocked(),
                    self._inputs.watch(watched, self._has_hold_lapsed),
                    drop_unused_replicas(resources.disk, self._tables, unused),
                    purge_deleted_values(
                        resources.disk,
                        self.partitions,
                        self._replicas,
                        self.scheduler,
                        resources.holds,
                    ),
                    self._failed,
                ]
            )
        finally:
            self.scheduler.close()
            self._committer.abandon()

    def fail(self, error: Exception) -> None:
        """End the session with this error, and commit nothing more."""
        self.scheduler.closed = True
        resolve(self._failed, error)

    async def finish(self) -> None:
        """Take no more work, and commit what has been done."""
        if self.started:
            await self._committer.commit(is_last=True)
        self.scheduler.closed = True

    @property
    def open(self) -> bool:
        return self.started and not self.scheduler.closed

    @property
    def commits(self) -> int:
        return self._committer.commits

    @property
    def restoring(self) -> int:
        return sum(replica.lag for replica in self._replicas)

    async def catch_up(self, view: Table[Any], number: int, timeout_s: float) -> bool:
        """Wait until a derived table shows all that has been committed so far. False if not."""
        if not (replica := self._views.get((view, number))):
            return False
        wanted = max(replica.end, self._committer.written.get(replica.tp, 0))
        give_up_at = monotonic() + timeout_s
        while not replica.has_reached(wanted) and self.open and monotonic() < give_up_at:
            await asyncio.sleep(_VIEW_POLL_S)
        return replica.has_reached(wanted)

    async def call[R](self, job: Job, step: Callable[[Batch], R], can_shrink: bool = False) -> R:
        """Run `step` as a batch, and return once all that it wrote or saw has been committed."""
        partition = job.task.partition
        # Only a step on many items can be long enough to need its lane.
        async with self.scheduler.turn(job.task.agent) if can_shrink else self.scheduler.exclusive:
            if self.scheduler.closed:
                raise Unavailable("The partition is moving")
            result = partition.apply(step, now_ms(), can_shrink=can_shrink)
            if not (partition.dirty or partition.sealed):
                return result
            committed = self._committer.next_commit()
            self.scheduler.offer_newly_due(partition)
        await committed
        return result

    def _can_read(self, topic: str) -> bool:
        return topic in self._topics and topic not in self._unreadable

    def _has_hold_lapsed(self) -> bool:
        return any(not self._resources.holds.cause("read", name) for name in self._unreadable)

    async def _open_inputs(self) -> list[Fetcher]:
        layout, agents = self._layout, self._resources.wakeups
        readers = {
            TopicPartition(name, number): (job, Origin(topic, number))
            for agent in agents
            for topic in agent.inputs
            if self._can_read(name := layout.names[topic])
            for number in range(self._topics[name].partitions)
            if (job := self.jobs.get((agent, number % layout.partitions)))
        }
        if self.partitions.keys() - {tp.partition % layout.partitions for tp in readers}:
            # Only an input's offset fences a commit.
            raise ConnectionError("none of a partition's inputs may be read")
        offers = {tp: partial(self.scheduler.offer, job) for tp, (job, _) in readers.items()}
        cursors = await self._inputs.open(offers, self._has_state, self._resources.group.faults)
        awaited = {other for agent in agents for other in agent.waits_for}
        lanes: dict[Lane, list[Cursor]] = {lane: [] for lane in Lane}
        for tp, (job, origin) in readers.items():
            cursor = job.inputs[origin] = cursors[tp]
            cursor.is_timed = job.task.agent in awaited
            lanes[job.task.agent.lane].append(cursor)
        for (agent, number), job in self.jobs.items():
            job.waits_for = [self.jobs[other, number] for other in agent.waits_for]
        self.scheduler.add(self.jobs.values())
        return [Fetcher(self.cluster, lane.value, own) for lane, own in lanes.items()]

    async def _has_state(self, numbers: set[int]) -> bool:
        names = [self._layout.names[table.changelog] for table in self._tables if not table.derived]
        tps = [TopicPartition(name, number) for name in names for number in numbers]
        return any((await self.cluster.offsets(tps, LATEST)).values())

    async def _open_tables(self) -> ChangelogReader:
        resources, tasks = self._resources, self.generation.assignment.tasks
        numbers = tasks.active + tasks.standby
        replicas = await survey(
            self.cluster, resources.layout, resources.disk, self._tables, numbers
        )
        self._warming = {replica for replica in replicas if replica.tp.partition in tasks.warming}
        for replica in replicas:
            if replica.table.derived and replica.tp.partition in self.partitions:
                self._views[replica.table, replica.tp.partition] = replica
                self.partitions[replica.tp.partition].attach(replica.table, replica.store)
        self._replicas = [
            replica for replica in replicas if replica.tp.partition in self.partitions
        ]
        log.info(
            "Own %s, standing by for %s; %d changes to restore",
            tasks.active,
            tasks.standby,
            self.restoring,
        )
        return ChangelogReader(self.cluster, replicas, self.scheduler, self._on_caught_up)

    def _on_caught_up(self, replica: StoreReplica) -> bool:
        number = replica.tp.partition
        if number in self.partitions:
            if replica.table.derived:
                return True
            self.partitions[number].attach(replica.table, replica.store)
            for agent in self._resources.wakeups:
                if replica.table in agent.all_tables:
                    self.scheduler.offer(self.jobs[agent, number])
            return False
        if self._warming == {replica}:
            self._resources.request_rebalance()
        self._warming.discard(replica)
        return True
