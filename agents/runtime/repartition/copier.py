"""Copies tables, unread records and history from one generation of topics to another.

A changelog holds overwritten and deleted values too, so each partition of a table is first rebuilt:
on disk if a rule may look at it or it is large, and else in memory.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import batched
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
from tables.store import Changes, Position, Record, Store
from tables.table import Table

_MEMORY_BYTES = 192 << 20
# About what Python needs to hold an entry, beyond its value.
_ENTRY_BYTES = 170
_SPILLED_AT_ONCE = 5000

type Spans = Mapping[TopicPartition, range]


class Copier:
    def __init__(self, cluster: Cluster, rules: Rules, writer: Writer, count: int) -> None:
        """`count` is the new one."""
        self._cluster, self._rules, self._writer, self._count = cluster, rules, writer, count
        self._reader = SpanReader(cluster)

    async def copy_tables(
        self, disk: Disk, logs: Mapping[Table[Any], Spans], old_count: int, advance: Advance
    ) -> None:
        """`advance` counts each record when it is read, and again if it is written."""
        rules, writer = self._rules, self._writer
        mover = Mover(rules, partial(_stored, disk), old_count, self._count)
        for table, spans in logs.items():
            for tp, span in spans.items():
                store, number = disk.store(table, tp.partition), tp.partition
                latest = await self._read_latest(store, tp, span, advance)
                if rules.is_plain(table) and not store.position():  # It all fits in memory.
                    await writer.write(
                        mover.placed(table, number, _entries(latest.items())), advance
                    )
                    latest.clear()
                _spill(store, latest)
        for table in logs:
            await writer.write(mover.entries(table, now_ms()), advance)
        await writer.flush(advance)

    async def _read_latest(
        self, store: Store, tp: TopicPartition, span: range, advance: Advance
    ) -> Changes:
        """Each key's last value, after its time. What does not fit in memory goes to the store."""
        latest: Changes = {}
        size = 0
        async for records in self._reader.records(tp, await self._unexpired(tp, span)):
            changes = {
                each.key or b"": each.value and max(0, each.timestamp).to_bytes(8) + each.value
                for each in records
            }
            size -= sum(map(len, filter(None, map(latest.get, changes))))
            size += sum(map(len, filter(None, changes.values())))
            latest |= changes
            if size + _ENTRY_BYTES * len(latest) > _MEMORY_BYTES:
                _spill(store, latest)
                size = 0
            await advance(len(records))
        return latest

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
                placed = ((partition_hash(r.key or b"") % self._count, r) for r in records)
                await self._writer.write(
                    (past, number, r.key, r.value, r.timestamp, []) for number, r in placed
                )
                await advance(len(records))
        await self._writer.flush()

    async def _unexpired(self, tp: TopicPartition, span: range) -> range:
        if not span:
            return span
        return range(max(span.start, (await self._cluster.offsets([tp], EARLIEST))[tp]), span.stop)


def _headers(record: Record) -> Headers:
    return [(name, value or b"") for name, value in record.headers]


def _spill(store: Store, latest: Changes) -> None:
    """In parts, since RocksDB holds two more copies of each."""
    for keys in batched(sorted(latest), _SPILLED_AT_ONCE, strict=False):
        store.write({key: latest[key] for key in keys}, Position(0, 0))
    latest.clear()


def _stored(disk: Disk, table: Table[Any], partition: int, prefix: bytes) -> Iterator[Entry]:
    return _entries(disk.store(table, partition).items(prefix))


def _entries(items: Iterable[tuple[bytes, bytes | None]]) -> Iterator[Entry]:
    return ((key, value[8:], int.from_bytes(value[:8])) for key, value in items if value)
