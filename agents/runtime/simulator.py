"""Runs the real agents with no broker, on a clock that only moves when told to."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from agents.runtime.agent import Agent, tables_of, topics_of
from agents.runtime.batch import NEVER_MS, Batch, Outgoing
from agents.runtime.faults import Faults
from agents.runtime.group_view import GlobalTable
from agents.runtime.intake import Origin
from agents.runtime.layout import Layout
from agents.runtime.partition import Partition
from agents.runtime.task import Task
from schemas.topics import Topic
from tables.store import MemoryStore, PlainRecord, Position

_BLOCKED_TICK_MS = 250


class Simulator:
    def __init__(
        self,
        agents: Sequence[Agent[Any]],
        partitions: int = 1,
        start_ms: int = 0,
        global_table: GlobalTable | None = None,
        faults: Faults | None = None,
    ) -> None:
        self.now_ms = start_ms
        self.faults = faults or Faults()
        self._global_table = global_table
        if global_table:
            for key, value in global_table.missing():
                global_table.apply(key, value)
        self._views = {table.changelog: table for table in tables_of(agents) if table.derived}
        topics = topics_of(agents)
        layout = Layout(partitions, {t: t.name for t in topics}, dict.fromkeys(topics, partitions))
        self.partitions = [Partition(layout, number, self.faults) for number in range(partitions)]
        for partition in self.partitions:
            for table in tables_of(agents):
                partition.attach(table, MemoryStore())
        self._tasks = [Task(agent, each) for agent in agents for each in self.partitions]
        self._readers = {
            Origin(topic, task.partition.number): task
            for task in self._tasks
            for topic in task.agent.inputs or [task.agent.source]
        }
        self._unread: deque[tuple[Origin, list[PlainRecord]]] = deque()
        self._written: defaultdict[Topic, list[bytes]] = defaultdict(list)
        self._offsets = count()
        self._running = False

    def publish(self, topic: Topic, *values: bytes, partition: int = 0, age_ms: int = 0) -> None:
        """Deliver the values as one batch, and run until nothing more is to be done now."""
        at_ms = self.now_ms - age_ms
        records = [PlainRecord(next(self._offsets), at_ms, None, value) for value in values]
        self.deliver(topic, records, partition)

    def deliver(self, topic: Topic, records: list[PlainRecord], partition: int = 0) -> None:
        """The same as `publish`, for records with keys, headers or times of their own."""
        self._unread.append((Origin(topic, partition), list(records)))
        self._run()

    def call[R](self, hashed: int, step: Callable[[Batch], R]) -> R:
        """Run `step` on the partition that a partition hash chooses, as an HTTP request would."""
        partition = self.partitions[hashed % len(self.partitions)]
        result = partition.apply(step, self.now_ms)
        self._commit(partition)
        self._run()
        return result

    @property
    def next_timer_ms(self) -> int | None:
        self._run()
        # What is overdue is waiting for room, which only the passing of time can make.
        due_ms = min(task.next_due_ms for task in self._tasks)
        if due_ms <= self.now_ms or self._unread:
            return self.now_ms + _BLOCKED_TICK_MS
        return None if due_ms == NEVER_MS else due_ms

    def advance_to(self, at_ms: int) -> None:
        """Move the clock, stopping at each timer on the way."""
        while (due_ms := self.next_timer_ms) is not None and due_ms <= at_ms:
            self.now_ms = due_ms
        self.now_ms = max(self.now_ms, at_ms)

    def take(self, topic: Topic) -> list[bytes]:
        """What the agents have written to a public topic since the last call."""
        return self._written.pop(topic, [])

    def _run(self) -> None:
        if self._running:  # An effect has published something; the loop below will get to it.
            return
        self._running = True
        try:
            while task := self._step():
                self._commit(task.partition)
        finally:
            self._running = False

    def _step(self) -> Task | None:
        for index, (origin, records) in enumerate(self._unread):
            task = self._readers[origin]
            if task.restored and (capacity := task.capacity(self.now_ms)):
                taken = records[:capacity]
                del records[: len(taken) - len(task.consume(origin, taken, self.now_ms))]
                if not records:
                    del self._unread[index]
                return task
        for task in self._tasks:
            is_due = task.next_due_ms <= self.now_ms and task.restored
            if is_due and (capacity := task.capacity(self.now_ms)):
                task.fire(task.take_timers(self.now_ms, capacity, self.now_ms), self.now_ms)
                return task
        return None

    def _commit(self, partition: Partition) -> None:
        for (topic, number), outgoing in partition.seal().outbox.items():
            if topic.public:
                self._written[topic] += [value for _, value, _ in outgoing if value]
            if self._global_table and topic is self._global_table.topic:
                for key, value, _ in outgoing:
                    self._global_table.apply(key or b"", value)
            if view := self._views.get(topic):
                store = self.partitions[number].stores[view]
                store.write(view.replay(store, self._records(outgoing)), Position(0, self.now_ms))
            if (origin := Origin(topic, number)) in self._readers:
                self._unread.append((origin, self._records(outgoing)))
        partition.settle(defaultdict(int), self.now_ms)

    def _records(self, outgoing: list[Outgoing]) -> list[PlainRecord]:
        return [PlainRecord(next(self._offsets), self.now_ms, *each) for each in outgoing]
