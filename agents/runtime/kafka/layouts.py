"""Finds out which topics hold a deployment's state, and for how many partitions."""

from collections.abc import Sequence
from typing import NamedTuple

from agents.runtime.kafka.checkpoints import recorded_partitions
from agents.runtime.kafka.cluster import EARLIEST, LATEST, Cluster, TopicInfo, TopicPartition
from agents.runtime.kafka.plans import partition_count, topic_names
from agents.runtime.kafka.spans import SpanReader
from agents.runtime.layout import Layout
from schemas.layouts import LayoutRecord
from schemas.settings import Settings
from schemas.stored import unpacker
from schemas.topics import LAYOUTS, Topic, past_of

_unpack = unpacker(LayoutRecord)


class Found(NamedTuple):
    layout: Layout
    existing: dict[str, TopicInfo]
    is_recorded: bool
    """Whether the count was stored with the state, and not taken from the topics or settings."""


async def find_layout(
    cluster: Cluster, settings: Settings, topics: Sequence[Topic], *, waits: bool = True
) -> Found:
    record = await read_record(cluster, settings, waits=waits)
    pasts = [past_of(topic) for topic in topics if topic.name in record.resumes_at]
    names = topic_names(settings, [*topics, *pasts], record.generation)
    existing = await cluster.describe(names.values())
    recorded = record.partitions or await recorded_partitions(cluster, settings)
    partitions = record.partitions or partition_count(settings, names, existing, recorded)
    return Found(Layout.of(partitions, names, existing, record), existing, bool(recorded))


async def read_record(cluster: Cluster, settings: Settings, *, waits: bool = True) -> LayoutRecord:
    """If it `waits`, it answers only once a switch that is under way has succeeded or failed."""
    tp, record = TopicPartition(LAYOUTS.name_in(settings), 0), LayoutRecord()
    # A deployment that was never repartitioned has no such topic, and needs no ACL for it.
    if await cluster.describe([tp.topic], skip_denied=True):
        start = (await cluster.offsets([tp], EARLIEST))[tp]
        end = (await cluster.offsets([tp], LATEST, committed=not waits))[tp]
        async for records in SpanReader(cluster).records(tp, range(start, end)):
            (record,) = _unpack([records[-1].value or b""])
    return record


async def grow_outputs(
    cluster: Cluster, found: Found, count: int, *, dry_run: bool = False
) -> bool:
    """Add partitions to the public topics that need Belfry's count. False if none did."""
    small = [
        name
        for topic, name in found.layout.names.items()
        if topic.public and not topic.any_size and name in found.existing
        if found.existing[name].partitions < count
    ]
    for name in small:
        await cluster.grow(name, count, dry_run=dry_run)
    return bool(small)
