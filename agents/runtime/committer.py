"""Commits a session's work: seals it, writes it in one transaction, and then settles it."""

import asyncio
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from time import monotonic

from agents.runtime.batch import NO_HEADERS, Outgoing
from agents.runtime.external_reader import ExternalReader
from agents.runtime.futures import resolve
from agents.runtime.group_view import GroupView
from agents.runtime.inputs import Inputs
from agents.runtime.kafka.checkpoints import offset_metadata
from agents.runtime.kafka.cluster import BatchFormats, Member, TopicPartition, Transactions
from agents.runtime.kafka.cursor import Cursor
from agents.runtime.layout import Layout
from agents.runtime.partition import Partition, Sealed
from agents.runtime.scheduler import Scheduler
from schemas.errors import Unavailable
from schemas.messages import Checkpoint
from schemas.times import now_ms
from schemas.topics import CHECKPOINTS

SLOW_COMMIT_MS = 2000


class Committer:
    def __init__(
        self,
        scheduler: Scheduler,
        layout: Layout,
        partitions: Mapping[int, Partition],
        inputs: Inputs,
        external: Sequence[ExternalReader],
        group: GroupView,
        transactions: Transactions,
        member: Member,
        max_batch_bytes: Mapping[str, int],
    ) -> None:
        self.commits = 0
        self.written: dict[TopicPartition, int] = {}
        """The offset after the last record that it has committed to each partition."""
        self._scheduler, self._layout, self._partitions = scheduler, layout, partitions
        self._inputs, self._external, self._group = inputs, external, group
        self._transactions, self._member = transactions, member
        plain = {name for topic, name in layout.names.items() if not topic.compressed}
        self._formats = BatchFormats(plain, max_batch_bytes)
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._committing = asyncio.Lock()

    def next_commit(self) -> asyncio.Future[None]:
        """Resolves once the work so far is committed. Hold the scheduler's lock to call it."""
        self._waiting.append(committed := asyncio.get_running_loop().create_future())
        self._scheduler.work_done(is_urgent=True)
        return committed

    async def commit(self, *, is_last: bool = False) -> None:
        """Commit all the work so far. Agents go on meanwhile, and the next commit takes that."""
        scheduler = self._scheduler
        async with self._committing:
            async with scheduler.exclusive:
                if scheduler.closed:  # A commit that failed must never be tried again.
                    return
                scheduler.closed = is_last
                sealed = {p: p.seal() for p in self._partitions.values() if p.dirty}
                reached = self._inputs.uncommitted(partition.number for partition in sealed)
                for each in self._external:
                    reached |= each.uncommitted()
                callers = len(self._waiting)
                scheduler.note_sealed()
            try:
                if reached:
                    await self._write(sealed, reached)
            except BaseException:
                scheduler.closed = True
                raise
            self._answer(callers, None)

    def abandon(self) -> None:
        """Drop whatever is not committed, and tell those who wait for it."""
        self._answer(len(self._waiting), Unavailable("The partition is moving"))
        for partition in self._partitions.values():
            partition.drop()

    async def _write(
        self, sealed: Mapping[Partition, Sealed], reached: Mapping[Cursor, Checkpoint]
    ) -> None:
        names = self._layout.names
        changelogs: dict[TopicPartition, Iterable[Outgoing]] = {}
        outputs = {TopicPartition(names[CHECKPOINTS], 0): self._inputs.records_for(reached)}
        for partition, work in sealed.items():
            for table, changes in work.changes.items():
                tp = TopicPartition(names[table.changelog], partition.number)
                changelogs[tp] = zip(changes, changes.values(), repeat(NO_HEADERS))
            for (topic, number), outgoing in work.outbox.items():
                outputs.setdefault(TopicPartition(names[topic], number), []).extend(outgoing)
        offsets = {c.tp: (each.offset, offset_metadata(each)) for c, each in reached.items()}
        began, member = monotonic(), self._member
        ends = await self._transactions.commit(member, changelogs | outputs, offsets, self._formats)
        self._note_commit(int((monotonic() - began) * 1000))
        self._inputs.mark_committed(reached)
        for each in self._external:
            each.mark_committed(reached)
        self.written |= ends
        for partition, work in sealed.items():
            tps = {t: TopicPartition(names[t.changelog], partition.number) for t in work.changes}
            partition.settle({table: ends[tp] for table, tp in tps.items()}, now_ms())

    def _note_commit(self, took_ms: int) -> None:
        self._group.commit_ms = max(took_ms, self._group.commit_ms * 9 // 10)
        self.commits += 1
        if took_ms > SLOW_COMMIT_MS:
            cause = "Commits to Kafka take over 2 s. Look at the brokers, and the network to them."
            self._group.faults.report("kafka_slow", "", cause, for_s=30)

    def _answer(self, callers: int, error: Exception | None) -> None:
        for _ in range(min(callers, len(self._waiting))):
            resolve(self._waiting.popleft(), error)
