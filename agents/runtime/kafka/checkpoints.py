"""Where each input is to be read from, and in which topic and layout that offset was reached.

Every commit records this twice: as the consumer group's offset, with the rest in its metadata,
and in the checkpoints topic. Kafka expires and deletes a group's offsets, and tools reset them,
so the topic is read whenever the group's are not the ones that we wrote.
"""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing
from functools import partial
from typing import NamedTuple

from agents.runtime.kafka.cluster import (
    EARLIEST,
    LATEST,
    REQUEST_TIMEOUT_MS,
    Cluster,
    TopicInfo,
    TopicPartition,
)
from agents.runtime.kafka.errors import NEW_TOPIC, retry_until_ready
from schemas.errors import BelfryError
from schemas.messages import Checkpoint
from schemas.settings import Settings
from schemas.stored import unpacker
from schemas.topics import CHECKPOINTS, REPLAYS

_METADATA = "belfry"
_unpack = unpacker(Checkpoint)


class Progress(NamedTuple):
    """What is known of one input partition."""

    group_offset: int
    """-1 if the group has none."""
    checkpoint: Checkpoint | None


class Start(NamedTuple):
    offset: int
    skipped: int = 0
    """Offsets that will never be read, where that can be known."""
    problem: str = ""


def offset_metadata(checkpoint: Checkpoint) -> str:
    return f"{_METADATA} {checkpoint.topic_id} {checkpoint.partitions} {checkpoint.leader_epoch}"


def checkpoint_key(tp: TopicPartition) -> bytes:
    return str(tp).encode()


async def load_progress(
    cluster: Cluster, settings: Settings, tps: list[TopicPartition], *, stable: bool
) -> dict[TopicPartition, Progress]:
    progress = {}
    committed = await cluster.committed(settings.kafka.group, tps, stable=stable)
    for tp, (offset, metadata) in committed.items():
        match metadata.split():
            case [prefix, topic_id, partitions, epoch] if prefix == _METADATA:
                checkpoint = Checkpoint(offset, topic_id, int(partitions), int(epoch))
                progress[tp] = Progress(offset, checkpoint)
    if unknown := committed.keys() - progress.keys():
        logged = await read_log(cluster, CHECKPOINTS.name_in(settings))
        for tp in unknown:
            value = logged.get(checkpoint_key(tp))
            progress[tp] = Progress(committed[tp][0], _unpack([value])[0] if value else None)
    return progress


async def recorded_partitions(cluster: Cluster, settings: Settings) -> int | None:
    """The partition count that the stored state was written for, if any has been recorded."""
    tp = TopicPartition(REPLAYS.name_in(settings), 0)  # Every deployment reads this one.
    if not await cluster.describe([tp.topic]):
        return None
    async with asyncio.timeout(REQUEST_TIMEOUT_MS / 1000):
        load = partial(load_progress, cluster, settings, [tp], stable=False)
        checkpoint = (await retry_until_ready(load, *NEW_TOPIC))[tp].checkpoint
    return checkpoint.partitions if checkpoint else None


def check_partitions(recorded: int, configured: int) -> None:
    if recorded != configured:
        raise BelfryError(
            f"The stored state is laid out for {recorded} partitions, not {configured}, so most "
            f"users and opt-outs would not be found. Set kafka.partitions = {recorded}: topics "
            "that were grown by hand still work. To change the count, use `belfry repartition`."
        )


async def choose_starts(
    cluster: Cluster,
    progress: Mapping[TopicPartition, Progress],
    topics: Mapping[str, TopicInfo],
    extents: Mapping[TopicPartition, range],
) -> dict[TopicPartition, Start]:
    """Where to read on from in each of `extents`, which are the offsets that they hold now."""
    epochs = {
        tp: known.leader_epoch
        for tp in extents
        if (known := progress[tp].checkpoint) and known.topic_id == topics[tp.topic].id
        if known.leader_epoch >= 0
    }
    epoch_ends = await cluster.epoch_ends(epochs)
    return {
        tp: choose_start(progress[tp], topics[tp.topic].id, extent, epoch_ends.get(tp, -1))
        for tp, extent in extents.items()
    }


def choose_start(progress: Progress, topic_id: str, extent: range, epoch_end: int) -> Start:
    """`extent` is the offsets that the partition holds now.

    `epoch_end` is where the checkpoint's leader epoch ends in today's log, or -1.
    """
    offset, checkpoint = progress
    if checkpoint and checkpoint.topic_id != topic_id:
        problem = "was deleted and made again. Whatever was unread in the old topic is lost"
        return Start(extent.start, extent.start, problem)
    # Moving the group's offset forward skips records on purpose. Moving it back would repeat them.
    reached = checkpoint.offset if checkpoint else offset
    offset = max(offset, reached)
    # A leader that lacked records may have been elected, and has then reused their offsets.
    intact_until = epoch_end if 0 <= epoch_end < reached else extent.stop
    if offset > intact_until:
        problem = f"was read up to offset {offset}, and has since been truncated to {intact_until}"
        return Start(max(intact_until, extent.start), 0, problem)
    if 0 <= offset < extent.start:
        skipped = extent.start - reached
        return Start(extent.start, skipped, f"lost {skipped:,} records to retention, unread")
    if skipped := offset - reached:
        return Start(offset, skipped, f"had its offset moved forward past {skipped:,} records")
    return Start(max(offset, extent.start))


async def read_log(cluster: Cluster, topic: str) -> Mapping[bytes | None, bytes | None]:
    if not await cluster.describe([topic]):
        return {}
    tp, latest = TopicPartition(topic, 0), {}
    start, end = [(await cluster.offsets([tp], at))[tp] for at in (EARLIEST, LATEST)]
    async with aclosing(cluster.read({tp: range(start, end)})) as runs:
        async for _, records, _ in runs:
            latest.update({record.key: record.value for record in records})
    return latest
