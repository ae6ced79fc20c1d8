"""A session's input partitions: where each starts, what is committed, and if its topic changed."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from itertools import count

from agents.runtime.batch import NO_HEADERS, Outgoing
from agents.runtime.faults import EVENT_S, Faults
from agents.runtime.futures import together
from agents.runtime.kafka import checkpoints
from agents.runtime.kafka.cluster import EARLIEST, LATEST, Cluster, TopicInfo, TopicPartition
from agents.runtime.kafka.cursor import Cursor
from agents.runtime.kafka.errors import TopicsChanged
from schemas.errors import BelfryError
from schemas.messages import Checkpoint
from schemas.settings import Settings
from schemas.stored import pack

_WATCH_S, _IDLE_ROUNDS = 2, 5


class Inputs:
    def __init__(
        self, cluster: Cluster, settings: Settings, partitions: int, topics: Mapping[str, TopicInfo]
    ) -> None:
        """`topics` describes those that exist."""
        self._cluster = cluster
        self._settings = settings
        self._partitions = partitions
        self._topics = topics
        self._committed: dict[Cursor, int] = {}
        self._anchors: dict[int, Cursor] = {}

    async def open(
        self,
        wanted: Mapping[TopicPartition, Callable[[], None]],
        has_state: Callable[[set[int]], Awaitable[bool]],
        faults: Faults,
    ) -> dict[TopicPartition, Cursor]:
        """A cursor for each partition, which calls its function after a fetch.

        Raises:
            BelfryError: if state is stored, but not how much input it stands for.
        """
        cluster, tps = self._cluster, list(wanted)
        if not tps:
            return {}
        progress, unread = await self._load_progress(tps)
        if unread and await has_state(unread):
            # Unless this worker has been deposed, and the new owner has just written both.
            if (await self._load_progress(tps))[1] == unread:
                raise BelfryError(no_offsets(self._settings.kafka.group))
            raise TopicsChanged("another worker has begun on these partitions")
        firsts, ends = await together(cluster.offsets(tps, which) for which in (EARLIEST, LATEST))
        extents = {tp: range(firsts[tp], ends[tp]) for tp in tps}
        starts = await checkpoints.choose_starts(cluster, progress, self._topics, extents)
        cursors, problems = {}, defaultdict[str, list[str]](list)
        for tp, on_fetch in wanted.items():
            start, known = starts[tp], progress[tp]
            cursor = cursors[tp] = Cursor(tp, start.offset, on_fetch)
            if start.problem:
                problems[tp.topic].append(f"{tp} {start.problem}.")
                faults.skipped += start.skipped
            elif known.checkpoint:
                cursor.leader_epoch = known.checkpoint.leader_epoch
            is_recorded = known == (start.offset, self._checkpoint(cursor))
            self._committed[cursor] = start.offset if is_recorded else -1
            self._anchors[tp.partition % self._partitions] = cursor
        for topic, sentences in problems.items():
            faults.report("records_skipped", topic, " ".join(sentences), for_s=EVENT_S)
        return cursors

    async def _load_progress(
        self, tps: list[TopicPartition]
    ) -> tuple[dict[TopicPartition, checkpoints.Progress], set[int]]:
        """Also returns the partition numbers for which no offset was ever committed."""
        progress = await checkpoints.load_progress(self._cluster, self._settings, tps, stable=True)
        unread = {tp.partition % self._partitions for tp in tps}
        for tp, (offset, checkpoint) in progress.items():
            if checkpoint:
                checkpoints.check_partitions(checkpoint.partitions, self._partitions)
            if checkpoint or offset >= 0:
                unread.discard(tp.partition % self._partitions)
        return progress, unread

    def uncommitted(self, worked_on: Iterable[int]) -> dict[Cursor, Checkpoint]:
        """The cursors that have moved, and one for each of these partition numbers."""
        moved = [cursor for cursor, at in self._committed.items() if cursor.offset != at]
        anchors = [self._anchors[number] for number in worked_on]
        return {cursor: self._checkpoint(cursor) for cursor in moved + anchors}

    def records_for(self, reached: Mapping[Cursor, Checkpoint]) -> list[Outgoing]:
        return [
            (checkpoints.checkpoint_key(cursor.tp), pack(checkpoint), NO_HEADERS)
            for cursor, checkpoint in reached.items()
        ]

    def mark_committed(self, reached: Mapping[Cursor, Checkpoint]) -> None:
        self._committed |= {c: each.offset for c, each in reached.items() if c in self._committed}

    async def watch(self, public: Collection[str], has_lapsed: Callable[[], bool]) -> None:
        """Raise `TopicsChanged` once one of these topics comes, goes, grows or is made again.

        A fetch names its topic by name alone. Until this notices, an offset in a topic that was
        made again is committed with the old topic's id, so the next session does not trust it.
        """
        seen: dict[Cursor, int] = {}
        for round_number in count():
            await asyncio.sleep(_WATCH_S)
            if has_lapsed():
                raise TopicsChanged("trying again a topic that was refused")
            moved = {c.tp.topic for c in self._committed if seen.get(c) != c.fetch_offset}
            seen = {cursor: cursor.fetch_offset for cursor in self._committed}
            if names := moved if round_number % _IDLE_ROUNDS else {*moved, *public}:
                found = await self._cluster.describe(names, skip_denied=True)
                for name in names:
                    if found.get(name) != self._topics.get(name):
                        raise TopicsChanged(f"the topic {name} has changed")

    def _checkpoint(self, cursor: Cursor) -> Checkpoint:
        topic_id = self._topics[cursor.tp.topic].id
        return Checkpoint(cursor.offset, topic_id, self._partitions, cursor.leader_epoch)


def no_offsets(group: str) -> str:
    return (
        f"The consumer group {group} has lost its offsets, and the release that wrote this state "
        "kept no copy of them. Starting would send every message again. Set them to the time when "
        f"the workers stopped: `kafka-consumer-groups --group {group} --reset-offsets "
        "--to-datetime TIME --execute`, with `--topic` for each input, internal ones too."
    )
