"""Brings stores up to date from their changelogs: to restore them, and to keep standby copies."""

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
from tables.rocks import Disk
from tables.store import Position, Store
from tables.table import TOMBSTONE_LIFE_MS, Table

_RECORDS_PER_SLICE, _RECORDS_PER_SECOND = 5000, 150_000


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

    @property
    def lag(self) -> int:
        return max(0, self.end - self.offset)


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
    starts, ends = await together(cluster.offsets(tps, which) for which in (EARLIEST, LATEST))
    replicas = []
    for tp, table in tps.items():
        store = disk.store(table, tp.partition)
        position = store.position()
        # A derived table's topic is not compacted, so it has no tombstones to miss.
        at_ms = position.at_ms if position and table.derived else now_ms()
        usable = is_usable(position, starts[tp], ends[tp], at_ms)
        offset = position.offset if position and usable else starts[tp]
        replicas.append(StoreReplica(table, tp, store, offset, ends[tp], usable))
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
        self._fetcher = Fetcher(cluster, "changelogs", self._cursors.values())

    async def run(self) -> None:
        await together([self._fetcher.run(), self._apply_forever()])

    def _on_fetch(self, replica: StoreReplica) -> None:
        if self._cursors[replica].pending:
            self._fetched[replica] = None
            self._wake.set()

    async def _apply_forever(self) -> None:
        while await self._wake.wait():
            self._wake.clear()
            async with self._scheduler.bulk_turn():
                self._apply_slice()

    def _apply_slice(self) -> None:
        room = int(min(_RECORDS_PER_SLICE, self._scheduler.slice_s * _RECORDS_PER_SECOND))
        # The nearest to done goes first, so that small tables never wait for large ones.
        for replica in sorted(self._fetched, key=lambda each: each.lag):
            if room <= 0:
                self._wake.set()
                return
            del self._fetched[replica]
            cursor = self._cursors[replica]
            records = cursor.take(room)
            room -= len(records)
            changes = replica.table.replay(replica.store, records)
            replica.store.write(changes, Position(cursor.offset, now_ms()))
            replica.offset = cursor.offset
            if replica in self._behind and not replica.lag:
                self._behind.remove(replica)
                if not self._on_caught_up(replica):
                    self._fetcher.drop(cursor)
                    continue
            self._on_fetch(replica)
