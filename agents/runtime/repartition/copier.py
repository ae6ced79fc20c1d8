"""Copies tables, unread records and history from one generation of topics to another.

A changelog holds overwritten and deleted values too, so the tables are first rebuilt on disk.
That keeps memory bounded, and lets a rule look at any table.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from agents.runtime.batch import Headers
from agents.runtime.kafka.cluster import EARLIEST, Cluster, TopicPartition
from agents.runtime.kafka.spans import SpanReader
from agents.runtime.repartition.rules import Entry, Mover, Rules
from agents.runtime.repartition.writer import Advance, Writer
from schemas.errors import BelfryError, Invalid
from schemas.ids import partition_hash
from schemas.moves import Hop
from schemas.times import now_ms
from schemas.topics import Topic
from tables.rocks import Disk
from tables.store import Position, Record, prefix_end
from tables.table import Table

_PAGE = 256

type Spans = Mapping[TopicPartition, range]


class Copier:
    def __init__(self, cluster: Cluster, rules: Rules, writer: Writer, count: int) -> None:
        """`count` is the new one."""
        self._cluster, self._rules, self._writer, self._count = cluster, rules, writer, count
        self._reader = SpanReader(cluster)

    async def restore(self, disk: Disk, table: Table[Any], spans: Spans, advance: Advance) -> None:
        """Each value is stored after the time when it was written."""
        for tp, span in spans.items():
            store = disk.store(table, tp.partition)
            async for records in self._reader.records(tp, await self._unexpired(tp, span)):
                changes = {
                    each.key or b"": each.value and max(0, each.timestamp).to_bytes(8) + each.value
                    for each in records
                }
                store.write(changes, Position(0, 0))
                await advance(len(records))

    async def copy_tables(self, disk: Disk, old_count: int, advance: Advance) -> None:
        mover = Mover(self._rules, partial(_entries, disk), old_count, self._count)
        for table in self._rules.tables:
            await self._writer.write(mover.entries(table, now_ms()), advance)
        await self._writer.flush(advance)

    async def copy_unread(self, topic: Topic, spans: Spans, advance: Advance) -> None:
        """The records of one old partition stay in order."""
        rule = self._rules.topics[topic]
        assert rule
        for tp, span in spans.items():
            hop = Hop(tp.partition, len(spans), self._count)
            async for records in self._reader.records(tp, await self._unexpired(tp, span)):
                moved = (
                    (topic, number, each.key, value, each.timestamp, _headers(each))
                    for each in records
                    for number, value in rule(each.key or b"", each.value or b"", hop)
                )
                try:
                    await self._writer.write(moved)
                except Invalid as error:
                    raise BelfryError(
                        f"{tp} has an unread record that these settings cannot place: {error}. "
                        "Use the workers' settings, or run a worker until it has read the record."
                    ) from None
                await advance(len(records))
        await self._writer.flush()

    async def copy_past(self, past: Topic, spans: Spans, advance: Advance) -> None:
        """Copy the records that a derived table is made from, each by its key."""
        for tp, span in spans.items():
            async for records in self._reader.records(tp, await self._unexpired(tp, span)):
                await self._writer.write(
                    (
                        past,
                        partition_hash(r.key or b"") % self._count,
                        r.key,
                        r.value,
                        r.timestamp,
                        [],
                    )
                    for r in records
                )
                await advance(len(records))
        await self._writer.flush()

    async def _unexpired(self, tp: TopicPartition, span: range) -> range:
        if not span:
            return span
        return range(max(span.start, (await self._cluster.offsets([tp], EARLIEST))[tp]), span.stop)


def _headers(record: Record) -> Headers:
    return [(name, value or b"") for name, value in record.headers]


def _entries(disk: Disk, table: Table[Any], partition: int, prefix: bytes) -> Iterator[Entry]:
    store, start, stop = disk.store(table, partition), prefix, prefix_end(prefix)
    while page := store.scan(start, stop, _PAGE):
        for key, value in page:
            yield key, value[8:], int.from_bytes(value[:8])
        start = page[-1][0] + b"\0"
