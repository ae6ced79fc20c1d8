"""Where the old topics ended once the workers had stopped, and whether any has run since."""

import asyncio
from collections.abc import Collection, Iterable
from time import monotonic

from msgspec.structs import replace

from agents.runtime.inputs import no_offsets
from agents.runtime.kafka import checkpoints
from agents.runtime.kafka.checkpoints import Progress
from agents.runtime.kafka.client import KafkaCluster
from agents.runtime.kafka.cluster import EARLIEST, LATEST, TopicInfo, TopicPartition
from agents.runtime.kafka.layouts import Found
from agents.runtime.kafka.spans import SpanReader
from agents.runtime.repartition.rules import Rules
from schemas.errors import BelfryError
from schemas.messages import Checkpoint
from schemas.settings import Settings
from schemas.topics import CHECKPOINTS, Topic

# Kafka aborts a killed worker's transaction after 10 s, and looks for such every 10 s.
_SETTLE_S = 60
_LONGEST_SESSION_S, _POLL_S = 10, 0.2


async def until_stopped(cluster: KafkaCluster, settings: Settings) -> None:
    """A worker that was killed stays in the group until its session times out."""
    give_up_at = monotonic() + min(settings.kafka.session_timeout / 1000, _LONGEST_SESSION_S) + 1
    while hosts := await cluster.members(settings.kafka.group):
        if monotonic() > give_up_at:
            raise BelfryError(
                f"Workers are still running, on {', '.join(sorted(set(hosts)))}. "
                "Stop every worker first. Producers can carry on."
            )
        await asyncio.sleep(_POLL_S)


class Snapshot:
    def __init__(self, cluster: KafkaCluster, settings: Settings, old: Found, rules: Rules) -> None:
        self._cluster, self._settings, self._old, self._rules = cluster, settings, old, rules
        self._ends: dict[TopicPartition, int] = {}
        self._starts: dict[TopicPartition, int] = {}
        self._progress: dict[TopicPartition, Progress] = {}
        self._watched: list[TopicPartition] = []
        self._public: dict[str, TopicInfo] = {}
        self.problems: list[str] = []
        """Records that were lost or skipped before now, which a worker would have reported."""

    async def take(self, public_inputs: Collection[str]) -> None:
        cluster, layout = self._cluster, self._old.layout
        log = TopicPartition(CHECKPOINTS.name_in(self._settings), 0)
        await cluster.describe([log.topic])
        shared = [topic for topic in layout.names if not (topic.any_size or topic.size)]
        tps = [log, *self._partitions(shared)]
        self._ends = await self._settled_ends(tps)
        self._starts = await cluster.offsets(tps, EARLIEST)
        changelogs = self._partitions(table.changelog for table in self._rules.tables)
        self._watched = [log, *changelogs]

        # A source's offsets hold for any count, so they stay as they are.
        self._public = await cluster.describe(public_inputs)
        own = self._partitions(self._rules.topics)
        inputs = own + [
            TopicPartition(name, number)
            for name, info in self._public.items()
            for number in range(info.partitions)
        ]
        async with asyncio.timeout(_SETTLE_S):
            progress = await checkpoints.load_progress(cluster, self._settings, inputs, stable=True)
        self._progress = progress
        read = {tp.partition % layout.partitions for tp, p in progress.items() if p != (-1, None)}
        if any(self._ends[tp] and tp.partition not in read for tp in changelogs):
            raise BelfryError(no_offsets(self._settings.kafka.group))
        await self._skip_what_was_read(own)

    def spans(self, topic: Topic) -> dict[TopicPartition, range]:
        """All of a changelog, and what is unread of an input."""
        return {tp: range(self._starts[tp], self._ends[tp]) for tp in self._partitions([topic])}

    def ends(self, topic: Topic) -> list[int]:
        return [span.stop for span in self.spans(topic).values()]

    def public_checkpoints(self, count: int) -> dict[TopicPartition, Checkpoint]:
        """The public inputs are read on from the same offsets, for another partition count."""
        found = {}
        for tp, (offset, known) in self._progress.items():
            if (info := self._public.get(tp.topic)) and (known or offset >= 0):
                known = known or Checkpoint(offset, info.id, count)
                found[tp] = replace(known, offset=max(offset, known.offset), partitions=count)
        return found

    async def check(self) -> None:
        """Raise if a worker is running or has run. Each writes a checkpoint as it starts."""
        cluster, group = self._cluster, self._settings.kafka.group
        if await cluster.members(group) or await self._has_grown() or await self._has_read():
            raise BelfryError("A worker started meanwhile. Stop every worker, and run this again.")

    async def _has_grown(self) -> bool:
        reader = SpanReader(self._cluster)
        for tp, end in (await self._cluster.offsets(self._watched, LATEST, committed=True)).items():
            # The marker of an aborted transaction moves the end too.
            async for _ in reader.records(tp, range(self._ends[tp], end)):
                return True
        return False

    async def _has_read(self) -> bool:
        group, before = self._settings.kafka.group, self._progress
        now = await self._cluster.committed(group, list(before), stable=False)
        return any(offset not in (-1, before[tp].group_offset) for tp, (offset, _) in now.items())

    async def _settled_ends(self, tps: list[TopicPartition]) -> dict[TopicPartition, int]:
        give_up_at = monotonic() + _SETTLE_S
        while True:
            stable = await self._cluster.offsets(tps, LATEST, committed=True)
            ends = await self._cluster.offsets(tps, LATEST, committed=False)
            if not (unsettled := [tp for tp in tps if stable[tp] < ends[tp]]):
                return ends
            if monotonic() > give_up_at:
                raise BelfryError(f"A transaction is still open on {unsettled[0]}.")
            await asyncio.sleep(_POLL_S)

    async def _skip_what_was_read(self, tps: list[TopicPartition]) -> None:
        extents = {tp: range(self._starts[tp], self._ends[tp]) for tp in tps}
        starts = await checkpoints.choose_starts(
            self._cluster, self._progress, self._old.existing, extents
        )
        for tp, start in starts.items():
            self._starts[tp] = start.offset
            if start.problem:
                self.problems.append(f"{tp} {start.problem}.")

    def _partitions(self, topics: Iterable[Topic]) -> list[TopicPartition]:
        layout = self._old.layout
        names = (name for t in topics if (name := layout.names.get(t)) in self._old.existing)
        return [TopicPartition(name, n) for name in names for n in range(layout.partitions)]
