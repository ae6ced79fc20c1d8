"""One spell of owning some partitions. It ends at a rebalance or at any broker error.

Everything uncommitted lives here, so there is one way to recover: drop the term, and start
another from the group's stable offsets and the changelogs.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from time import monotonic
from typing import Any, TypeVar

from agents.runtime.agent import Agent, Lane, tables_of
from agents.runtime.barrier import Lookout
from agents.runtime.batch import NO_HEADERS, Batch, Outgoing
from agents.runtime.changelog_reader import Copy, Follower, survey
from agents.runtime.futures import resolve, together
from agents.runtime.group_view import Outlook
from agents.runtime.inputs import Inputs
from agents.runtime.intake import Origin
from agents.runtime.job import Job
from agents.runtime.kafka.checkpoints import offset_metadata
from agents.runtime.kafka.cluster import LATEST, Cluster, Place, TopicInfo
from agents.runtime.kafka.cursor import Cursor
from agents.runtime.kafka.fetcher import Fetcher
from agents.runtime.kafka.membership import Share
from agents.runtime.kafka.transaction import Transactions
from agents.runtime.layout import Layout
from agents.runtime.partition import Partition
from agents.runtime.request_batcher import Pool
from agents.runtime.scheduler import Scheduler
from agents.runtime.task import Task
from agents.runtime.topic_holds import TopicHolds
from schemas.errors import Unavailable
from schemas.settings import Settings
from schemas.times import HOUR_MS, now_ms
from schemas.topics import CHECKPOINTS
from tables.rocks import Disk
from tables.table import Table

log = logging.getLogger(__name__)

R = TypeVar("R")

# Long enough for a restarting worker to get its partitions back while its disk is still warm.
_KEEP_UNUSED_COPIES_S = 15 * 60
_VIEW_POLL_S = 0.003
_KEEP_ALIVE_MS = 6 * HOUR_MS
_PURGE_TICK_S = 60
_SLOW_COMMIT_MS = 2000


@dataclass(frozen=True)
class Site:
    """What stays the same from one term to the next."""

    settings: Settings
    doorbells: Mapping[Agent[Any], asyncio.Event]
    """Every agent, and the event that tells it to take a turn."""
    layout: Layout
    disk: Disk
    outlook: Outlook
    holds: TopicHolds
    ask_for_new_deal: Callable[[], None]
    lookout: Lookout


class Term:
    def __init__(
        self,
        site: Site,
        share: Share,
        cluster: Cluster,
        transactions: Transactions,
        topics: Mapping[str, TopicInfo],
    ) -> None:
        """`topics` describes those that exist now."""
        self.share = share
        self.scheduler = Scheduler(site.doorbells)
        self._layout = Layout.of(site.layout.partitions, site.layout.names, topics)
        self.partitions = {
            number: Partition(self._layout, number, site.outlook.faults, site.holds)
            for number in share.deal.hand.active
        }
        self.jobs = {
            (agent, number): Job(Task(agent, partition), site.outlook)
            for agent in site.doorbells
            for number, partition in self.partitions.items()
        }
        self.started = False
        self.commits = 0
        self.pool = Pool(self.call)
        self._site = site
        self.cluster = cluster
        self._transactions = transactions
        self._topics = topics
        self._unreadable = {name for name in topics if site.holds.cause("read", name)}
        self._tables = [
            table
            for table in tables_of(list(site.doorbells))
            if self._can_read(site.layout.names[table.changelog])
        ]
        self._inputs = Inputs(cluster, site.settings, site.layout.partitions, topics)
        self._warming: set[Copy] = set()
        self._copies: list[Copy] = []
        self._views: dict[tuple[Table[Any], int], Copy] = {}
        self._written: dict[Place, int] = {}
        self._waiting: list[asyncio.Future[None]] = []
        self._failed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self) -> None:
        site, began = self._site, monotonic()
        watched = [name for t, name in site.layout.names.items() if t.public]
        watched += [name for name in site.layout.names.values() if name not in self._topics]
        try:
            # Offsets first: once they are stable, the last owner can add nothing to a changelog.
            fetchers = await self._open_inputs()
            # That took about as many round trips as a commit does.
            site.outlook.commit_ms = min(int((monotonic() - began) * 1000), 2 * _SLOW_COMMIT_MS)
            await self._commit()  # Any offset that was not recorded as it now stands.
            follower = await self._open_tables()
            # Whatever the last owner acted on, such as a cancellation, we must know too.
            await site.lookout.refresh_mirror(self.cluster)
            self.started = True
            await together(
                [
                    *(fetcher.run() for fetcher in fetchers),
                    follower.run(),
                    self.scheduler.commit_forever(self._commit),
                    self.scheduler.watch_timers(),
                    self.scheduler.watch_blocked(),
                    self._inputs.watch(watched, self._has_hold_lapsed),
                    self._drop_unused_copies(),
                    self._purge_deleted_values(),
                    self._failed,
                ]
            )
        finally:
            self.scheduler.closed = True
            self._answer(Unavailable("The partition is moving"))
            for partition in self.partitions.values():
                partition.drop()

    def fail(self, error: Exception) -> None:
        """End the term with this error, and commit nothing more."""
        self.scheduler.closed = True
        resolve(self._failed, error)

    async def finish(self) -> None:
        """Take no more work, and commit what has been done."""
        async with self.scheduler.exclusive:
            was_open, self.scheduler.closed = self.open, True
            if was_open:
                await self._commit()

    @property
    def open(self) -> bool:
        return self.started and not self.scheduler.closed

    @property
    def restoring(self) -> int:
        return sum(copy.lag for copy in self._copies)

    async def catch_up(self, view: Table[Any], number: int, patience_s: float) -> bool:
        """Wait until a derived table shows all that has been committed so far. False if not."""
        if not (copy := self._views.get((view, number))):
            return False
        wanted = max(copy.end, self._written.get(copy.place, 0))
        give_up_at = monotonic() + patience_s
        while copy.offset < wanted and self.open and monotonic() < give_up_at:
            await asyncio.sleep(_VIEW_POLL_S)
        return copy.offset >= wanted

    async def call(self, job: Job, step: Callable[[Batch], R], can_shrink: bool = False) -> R:
        """Run `step` as a batch, and return once all that it wrote or saw has been committed."""
        partition = job.task.partition
        async with self.scheduler.turn(job.task.agent):
            if self.scheduler.closed:
                raise Unavailable("The partition is moving")
            result = partition.apply(step, now_ms(), can_shrink=can_shrink)
            if not partition.dirty:
                return result
            self._waiting.append(committed := asyncio.get_running_loop().create_future())
            self.scheduler.work_done()
            self.scheduler.offer(job)  # It may have set a timer that is due at once.
        await committed
        return result

    def _can_read(self, topic: str) -> bool:
        return topic in self._topics and topic not in self._unreadable

    def _has_hold_lapsed(self) -> bool:
        return any(not self._site.holds.cause("read", name) for name in self._unreadable)

    async def _open_inputs(self) -> list[Fetcher]:
        layout, agents = self._layout, self._site.doorbells
        readers = {
            Place(name, number): (job, Origin(topic, number))
            for agent in agents
            for topic in agent.inputs
            if self._can_read(name := layout.names[topic])
            for number in range(self._topics[name].partitions)
            if (job := self.jobs.get((agent, number % layout.partitions)))
        }
        offers = {place: partial(self.scheduler.offer, job) for place, (job, _) in readers.items()}
        cursors = await self._inputs.open(offers, self._has_state, self._site.outlook.faults)
        awaited = {other for agent in agents for other in agent.waits_for}
        lanes: dict[Lane, list[Cursor]] = {lane: [] for lane in Lane}
        for place, (job, origin) in readers.items():
            cursor = job.inputs[origin] = cursors[place]
            cursor.is_timed = job.task.agent in awaited
            lanes[job.task.agent.lane].append(cursor)
        for (agent, number), job in self.jobs.items():
            job.waits_for = [self.jobs[other, number] for other in agent.waits_for]
        self.scheduler.jobs = list(self.jobs.values())
        return [Fetcher(self.cluster, lane.value, own) for lane, own in lanes.items()]

    async def _has_state(self, numbers: set[int]) -> bool:
        names = [self._layout.names[table.changelog] for table in self._tables if not table.derived]
        places = [Place(name, number) for name in names for number in numbers]
        return any((await self.cluster.offsets(places, LATEST)).values())

    async def _open_tables(self) -> Follower:
        site, hand = self._site, self.share.deal.hand
        numbers = hand.active + hand.standby
        copies = await survey(self.cluster, site.layout, site.disk, self._tables, numbers)
        self._warming = {copy for copy in copies if copy.place.partition in hand.warming}
        for copy in copies:
            if copy.table.derived and copy.place.partition in self.partitions:
                self._views[copy.table, copy.place.partition] = copy
                self.partitions[copy.place.partition].attach(copy.table, copy.store)
        self._copies = [copy for copy in copies if copy.place.partition in self.partitions]
        log.info(
            "Own %s, standing by for %s; %d changes to restore",
            hand.active,
            hand.standby,
            self.restoring,
        )
        return Follower(self.cluster, copies, self.scheduler.bulk_turn, self._on_level)

    def _on_level(self, copy: Copy) -> bool:
        number = copy.place.partition
        if number in self.partitions:
            if copy.table.derived:
                return True
            self.partitions[number].attach(copy.table, copy.store)
            for agent in self._site.doorbells:
                if copy.table in agent.all_tables:
                    self.scheduler.offer(self.jobs[agent, number])
            return False
        if self._warming == {copy}:
            self._site.ask_for_new_deal()
        self._warming.discard(copy)
        return True

    async def _commit(self) -> None:
        names, dirty = self._site.layout.names, [p for p in self.partitions.values() if p.dirty]
        reached = self._inputs.uncommitted(partition.number for partition in dirty)
        records: dict[Place, Iterable[Outgoing]] = {}
        outputs: dict[Place, list[Outgoing]] = {}
        for partition in dirty:
            for table, changes in partition.changes():
                place = Place(names[table.changelog], partition.number)
                records[place] = zip(changes, changes.values(), repeat(NO_HEADERS))
            for (topic, number), outgoing in partition.outbox.items():
                outputs.setdefault(Place(names[topic], number), []).extend(outgoing)
        if reached:
            outputs[Place(names[CHECKPOINTS], 0)] = self._inputs.records_for(reached)
            offsets = {c.place: (each.offset, offset_metadata(each)) for c, each in reached.items()}
            began = monotonic()
            try:
                ends = await self._transactions.commit(
                    self.share.member, records | outputs, offsets, self._site.holds.batch_bytes
                )
            except BaseException:
                self.scheduler.closed = True  # Before the lock lets anyone else build on this.
                raise
            self._note_commit(int((monotonic() - began) * 1000))
            self._inputs.mark_committed(reached)
            self._written |= ends
            for partition in dirty:
                positions = {
                    table: ends[Place(names[table.changelog], partition.number)]
                    for table, _ in partition.changes()
                }
                partition.settle(positions, now_ms())
        self._answer(None)

    def _note_commit(self, took_ms: int) -> None:
        outlook = self._site.outlook
        outlook.commit_ms = max(took_ms, outlook.commit_ms * 9 // 10)
        self.commits += 1
        if took_ms > _SLOW_COMMIT_MS:
            cause = "Commits to Kafka take over 2 s. Look at the brokers, and the network to them."
            outlook.faults.report("kafka_slow", "", cause, for_s=30)

    def _answer(self, error: Exception | None) -> None:
        waiting, self._waiting = self._waiting, []
        for caller in waiting:
            resolve(caller, error)

    async def _drop_unused_copies(self) -> None:
        """A copy that nobody updates would keep the data of people who have since been erased."""
        await asyncio.sleep(_KEEP_UNUSED_COPIES_S)
        hand = self.share.deal.hand
        for number in set(range(self._site.layout.partitions)) - {*hand.active, *hand.standby}:
            for table in self._tables:
                self._site.disk.store(table, number).wipe()

    async def _purge_deleted_values(self) -> None:
        """Neither RocksDB nor Kafka would ever drop them from a table that has gone quiet."""
        while any(copy.lag for copy in self._copies):  # It may hold the deletions.
            await asyncio.sleep(1)
        while True:
            self._site.disk.compact_if_due(now_ms())
            async with self.scheduler.exclusive:
                for copy in self._copies:
                    partition, table = self.partitions[copy.place.partition], copy.table
                    position = table in partition.stores and copy.store.position()
                    is_quiet = position and position.at_ms < now_ms() - _KEEP_ALIVE_MS
                    is_held = self._site.holds.cause("write", copy.place.topic)
                    if is_quiet and not (table.derived or is_held):
                        partition.keep_alive(table)
                        self.scheduler.work_done()
            await asyncio.sleep(_PURGE_TICK_S)
