"""Reads a stretch of a topic's committed records, outside the consumer group."""

import asyncio
from collections.abc import AsyncGenerator, Mapping

from agents.runtime.kafka.cluster import EARLIEST, LATEST, Cluster, TopicPartition
from agents.runtime.kafka.cursor import Cursor
from agents.runtime.kafka.fetcher import Fetcher
from schemas.errors import Unavailable
from tables.store import Record

_RECORDS_AT_ONCE = 5000


async def extent(cluster: Cluster, topic: str) -> dict[TopicPartition, range]:
    """The offsets that each partition holds now, up to its first open transaction."""
    if not (info := (await cluster.describe([topic])).get(topic)):
        raise Unavailable(f"The topic {topic} does not exist. A worker creates it.")
    tps = [TopicPartition(topic, number) for number in range(info.partitions)]
    starts = await cluster.offsets(tps, EARLIEST)
    ends = await cluster.offsets(tps, LATEST, committed=True)
    return {tp: range(starts[tp], ends[tp]) for tp in tps}


async def read(
    cluster: Cluster, wanted: Mapping[TopicPartition, range]
) -> AsyncGenerator[tuple[TopicPartition, list[Record], int]]:
    """Runs of records, each with the offset that follows it. Use it inside `aclosing`."""
    fetched = asyncio.Event()
    cursors = [Cursor(tp, span.start, fetched.set) for tp, span in wanted.items() if span]
    fetcher = Fetcher(cluster, "reader", cursors)
    fetching = asyncio.create_task(fetcher.run())
    fetching.add_done_callback(lambda _: fetched.set())
    try:
        while cursors:
            if not (ready := [cursor for cursor in cursors if cursor.pending]):
                await fetched.wait()
                fetched.clear()
                if fetching.done():
                    fetching.result()
            for cursor in ready:
                records, stop = cursor.take(_RECORDS_AT_ONCE), wanted[cursor.tp].stop
                if cursor.offset >= stop:
                    records = [record for record in records if (record.offset or 0) < stop]
                    cursors.remove(cursor)
                    fetcher.drop(cursor)
                yield cursor.tp, records, min(cursor.offset, stop)
    finally:
        fetching.cancel()
        await asyncio.gather(fetching, return_exceptions=True)
