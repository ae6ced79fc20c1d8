"""Brings stores up to date from their changelogs: to restore them, and to keep standby copies.

After a repartition, a derived table is made from two topics: the copy of what came before, and then
its own. While it is in the first, its store's position is negative, and counts up to -1.
"""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from agents.runtime.futures import together
from agents.runtime.kafka.cluster import EARLIEST, LATEST, Cluster, TopicPartition
from agents.runtime.kafka.cursor import Cursor
from agents.runtime.kafka.fetcher import Fetcher
from agents.runtime.layout import Layout
from agents.runtime.scheduler import Scheduler
from schemas.times import now_ms
from schemas.topics import past_of
from tables.rocks import Disk
from tables.store import PlainRecord, Position, Record, Store
from tables.table import TOMBSTONE_LIFE_MS, Table

_RECORDS_PER_TURN, _RECORDS_PER_SECOND = 5000, 150_000
# Added to offsets that follow a past topic's, so that a table may order its records by them.
_AFTER_PAST = 1 << 48


@dataclass(eq=False)
class StoreReplica:
    """One partition of one table on this disk, beside its changelog."""

    table: Table[Any]
    tp: TopicPartition
    store: Store
    offset: int
    """The next record that it needs."""
    end: int
    """The changelog's end when we looked, counting open transactions."""
    usable: bool
    past: TopicPartition | None = None
    unread_past: range = range(0)

    @property
    def lag(self) -> int:
        return max(0, self.end - self.offset) + len(self.unread_past)

    def has_reached(self, offset: int) -> bool:
        return self.offset >= offset and not self.unread_past

    def apply(self, records: list[Record], offset: int) -> None:
        """`offset` follows these records, which are of the past topic while any of it is unread."""
        if self.unread_past:
            self.unread_past = range(offset, self.unread_past.stop)
            position = -1 - len(self.unread_past)
        else:
            self.offset = position = offset
            if self.past:
                records = [
                    PlainRecord((r.offset or 0) + _AFTER_PAST, r.timestamp, r.key, r.value)
                    for r in records
                ]
        self.store.write(self.table.replay(self.store, records), Position(position, now_ms()))


def is_usable(position: Position | None, start: int, end: int, at_ms: int) -> bool:
    """Whether replaying the changelog from `position` would give the right state."""
    if position is None or not start <= position.offset <= end:
        return False
    only_its_own_marker_follows = end - position.offset <= 1
    return only_its_own_marker_follows or at_ms - position.at_ms < TOMBSTONE_LIFE_MS


async def survey(
    cluster: Cluster, layout: Layout, disk: Disk, tables: list[Table[Any]], numbers: Iterable[int]
) -> list[StoreReplica]:
    tps = {TopicPartition(layout.names[t.changelog], n): t for n in numbers for t in tables}
    pasts = {
        tp: TopicPartition(name, tp.partition)
        for tp, table in tps.items()
        if table.derived and (name := layout.names.get(past_of(table.changelog)))
    }
    every = [*tps, *pasts.values()]
    starts, ends = await together(cluster.offsets(every, which) for which in (EARLIEST, LATEST))
    replicas = []
    for tp, table in tps.items():
        store = disk.store(table, tp.partition)
        position = store.position()
        # A derived table's topic is not compacted, so it has no tombstones to miss.
        at_ms = position.at_ms if position and table.derived else now_ms()
        resumes_at = layout.resumes_at(table.changelog, tp.partition)
        is_new_topic = resumes_at > ends[tp]
        start = starts[tp] if is_new_topic else max(starts[tp], resumes_at)
        usable = is_usable(position, start, ends[tp], at_ms)
        offset = position.offset if position and usable else start
        replicas.append(replica := StoreReplica(table, tp, store, offset, ends[tp], usable))
        if past := pasts.get(tp):
            replica.past, held = past, range(starts[past], ends[past])
            if position and -1 - len(held) <= position.offset < 0:
                replica.usable, held = True, range(held.stop + 1 + position.offset, held.stop)
            replica.unread_past = range(0) if usable else held
    return replicas


class ChangelogReader:
    """Calls `on_caught_up` once for each copy, when it holds all that its changelog held at first.

    If that returns True, the copy is followed for as long as this runs.
    """

    def __init__(
        self,
        cluster: Cluster,
        replicas: list[StoreReplica],
        scheduler: Scheduler,
        on_caught_up: Callable[[StoreReplica], bool],
    ) -> None:
        self._scheduler = scheduler
        self._on_caught_up = on_caught_up
        self._behind = {replica for replica in replicas if replica.lag}
        self._fetched: dict[StoreReplica, None] = {}
        self._wake = asyncio.Event()
        for replica in replicas:
            if not replica.usable:
                replica.store.wipe()
        self._cursors = {
            replica: Cursor(replica.tp, replica.offset, partial(self._on_fetch, replica))
            for replica in replicas
            if replica.lag or on_caught_up(replica)
        }
        self._pasts = {
            replica: Cursor(replica.past, unread.start, partial(self._on_fetch, replica))
            for replica in replicas
            if replica.past and (unread := replica.unread_past)
        }
        cursors = [*self._cursors.values(), *self._pasts.values()]
        self._fetcher = Fetcher(cluster, "changelogs", cursors)

    async def run(self) -> None:
        await together([self._fetcher.run(), self._apply_forever()])

    def _on_fetch(self, replica: StoreReplica) -> None:
        if (self._pasts.get(replica) or self._cursors[replica]).pending:
            self._fetched[replica] = None
            self._wake.set()

    async def _apply_forever(self) -> None:
        scheduler = self._scheduler
        while await self._wake.wait():
            self._wake.clear()
            async with scheduler.bulk:
                left = _RECORDS_PER_TURN
                while left and self._fetched:
                    async with scheduler.bulk_slice():
                        left -= (room := int(min(left, scheduler.slice_s * _RECORDS_PER_SECOND)))
                        self._apply_slice(room)

    def _apply_slice(self, room: int) -> None:
        # The nearest to done goes first, so that small tables never wait for large ones.
        for replica in sorted(self._fetched, key=lambda each: each.lag):
            if room <= 0:
                self._wake.set()
                return
            del self._fetched[replica]
            cursor = self._pasts.get(replica) or self._cursors[replica]
            records = cursor.take(room)
            room -= len(records)
            replica.apply(records, cursor.offset)
            if replica in self._pasts and not replica.unread_past:
                self._fetcher.drop(self._pasts.pop(replica))
            if replica in self._behind and not replica.lag:
                self._behind.remove(replica)
                if not self._on_caught_up(replica):
                    self._fetcher.drop(self._cursors[replica])
                    continue
            self._on_fetch(replica)
