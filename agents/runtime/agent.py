"""What an agent declares, and the methods that it writes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from enum import Enum
from functools import cached_property
from typing import Any

from agents.runtime.batch import Batch
from schemas.errors import Invalid
from schemas.topics import (
    CHECKPOINTS,
    CONTROLS,
    DEAD_LETTERS,
    WORKER_REPORTS,
    Topic,
    repartition_topic_of,
)
from tables.store import Record
from tables.table import Table
from tables.timers import Timers

EVERYWHERE = ""
"""In place of a key: every partition must handle the item."""


class Lane(Enum):
    URGENT = "urgent"
    """Committed at once."""
    BULK = "bulk"
    """Runs in short slices, and may wait a few hundred milliseconds for its commit."""


class Agent[T](ABC):
    """Turns one topic's records, and its own timers, into state changes and outputs.

    Its methods are not coroutines, so nothing can happen in the middle of a batch. Whatever they
    do through the batch is committed with the batch's offsets, or not at all. They must keep no
    other state, because a batch may be run again.
    """

    source: Topic
    decode_all: Callable[[list[bytes]], list[T]]
    """Raises `Invalid` if a record can never be used. Each is then tried alone."""
    tables: Sequence[Table[Any]] = ()
    """It starts on a partition as soon as these are restored. Using another waits for that one."""
    views: Sequence[Table[Any]] = ()
    """Derived tables, made from its outputs. It never waits for them."""
    timers: Timers | None = None
    outputs: Sequence[Topic] = ()
    lane = Lane.BULK
    linger_s: float | None = None
    """How long its work may wait for a commit while others are busy, if not as its lane says."""
    waits_for: Sequence[Agent[Any]] = ()
    """While these are behind on a partition, a bulk agent rests. An urgent one is told so by
    `batch.informed_ms`."""
    waits_for_group = False
    """Whether its work runs only once the whole group has read what came before it on the
    topics in `GroupView.watched`."""
    batch_size = 3000
    """The most records in a slice. Slices get smaller if they take long or write much."""
    on_traceparent: Callable[[T, str], None] | None = None
    """If it is set, it is given each item whose record has a `traceparent` header."""

    def keys_of(self, items: list[T]) -> Sequence[str]:
        """For each item, the key whose partition must handle it, or `EVERYWHERE`.

        Only the records of a public topic are checked against it.
        """
        raise NotImplementedError

    @abstractmethod
    def on_records(self, batch: Batch, items: list[T]) -> None:
        """Handle records that belong to `batch.partition`, in order of arrival."""

    def on_timers(self, batch: Batch, keys: list[bytes]) -> None:
        """Handle the keys given to `batch.wake` that are now due. Some may be stale or repeated."""
        raise NotImplementedError

    def capacity(self) -> int:
        """How many records or timers it can take just now. The rest wait in Kafka."""
        return self.batch_size

    def count_ready(self, records: Sequence[Record]) -> int:
        """How many of these it can take now. If not all, its `capacity` is 0 until it can."""
        return len(records)

    def is_held(self) -> bool:
        """Whether it has little room for a reason that more workers would not cure."""
        return False

    def backlog_size(self, batch: Batch) -> int:
        """How many items it has read, and holds in a table for such a reason."""
        return 0

    def on_invalid(self, batch: Batch, raw: bytes, error: Invalid) -> bytes:
        """React to a record on its way to the dead letters, and return what they may keep of it."""
        return raw

    @property
    def blocks_codes(self) -> bool:
        """Whether the worker is not ready while this agent is paused."""
        return self.lane is Lane.URGENT

    @cached_property
    def repartition_topic(self) -> Topic | None:
        """Carries a public topic's misplaced records to the partition that they belong to."""
        if not self.source.public:
            return None
        return repartition_topic_of(self.source)

    @property
    def inputs(self) -> list[Topic]:
        return [self.source, self.repartition_topic] if self.repartition_topic else [self.source]

    @cached_property
    def all_tables(self) -> frozenset[Table[Any]]:
        return frozenset([*self.tables, self.timers.table] if self.timers else self.tables)


def tables_of(agents: Sequence[Agent[Any]]) -> list[Table[Any]]:
    tables = {table for agent in agents for table in (*agent.all_tables, *agent.views)}
    return sorted(tables, key=lambda table: table.name)


def topics_of(agents: Sequence[Agent[Any]]) -> list[Topic]:
    used = [topic for agent in agents for topic in (*agent.inputs, *agent.outputs)]
    changelogs = [table.changelog for table in tables_of(agents)]
    shared = (DEAD_LETTERS, CONTROLS, CHECKPOINTS, WORKER_REPORTS)
    return list(dict.fromkeys([*used, *shared, *changelogs]))
