"""Gets deleted data off the disk and out of the changelogs, which neither would do unasked."""

import asyncio
from collections.abc import Collection, Mapping
from typing import Any

from agents.runtime.changelog_reader import StoreReplica
from agents.runtime.partition import Partition
from agents.runtime.scheduler import Scheduler
from agents.runtime.topic_holds import TopicHolds
from schemas.times import HOUR_MS, now_ms
from tables.rocks import Disk
from tables.table import Table

# Long enough for a restarting worker to get its partitions back while its disk is still warm.
_KEEP_UNUSED_REPLICAS_S = 15 * 60
_KEEP_ALIVE_MS = 6 * HOUR_MS
_PURGE_TICK_S = 60


async def drop_unused_replicas(
    disk: Disk, tables: Collection[Table[Any]], unused: Collection[int]
) -> None:
    """A replica that nobody updates would keep the data of people who have since been erased."""
    await asyncio.sleep(_KEEP_UNUSED_REPLICAS_S)
    for number in unused:
        for table in tables:
            disk.store(table, number).wipe()


async def purge_deleted_values(
    disk: Disk,
    partitions: Mapping[int, Partition],
    replicas: Collection[StoreReplica],
    scheduler: Scheduler,
    holds: TopicHolds,
) -> None:
    """Compact the tables when they are due, and write to the changelogs that have gone quiet."""
    while any(replica.lag for replica in replicas):  # It may hold the deletions.
        await asyncio.sleep(1)
    while True:
        disk.compact_if_due(now_ms())
        async with scheduler.exclusive:
            for replica in replicas:
                partition, table = partitions[replica.tp.partition], replica.table
                position = table in partition.stores and replica.store.position()
                is_quiet = position and position.at_ms < now_ms() - _KEEP_ALIVE_MS
                if is_quiet and not (table.derived or holds.cause("write", replica.tp.topic)):
                    partition.keep_alive(table)
                    scheduler.work_done()
        await asyncio.sleep(_PURGE_TICK_S)
