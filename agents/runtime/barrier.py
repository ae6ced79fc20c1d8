"""Finds out how far the whole group has caught up, and keeps the global table current.

A check notes the time, reads the high-water marks of the watched topics, and waits until the group
has committed up to them. All that reached those topics before that time has then taken effect.
"""

import asyncio
import logging
from collections.abc import Sequence
from time import monotonic

from agents.runtime.batch import NO_HEADERS
from agents.runtime.futures import together
from agents.runtime.group_view import GroupView
from agents.runtime.kafka.cluster import (
    EARLIEST,
    LATEST,
    Cluster,
    Connect,
    TopicInfo,
    TopicPartition,
)
from agents.runtime.kafka.cursor import Cursor
from agents.runtime.kafka.errors import BROKER_ERRORS, Refused, TopicRefused
from agents.runtime.kafka.fetcher import Fetcher
from agents.runtime.layout import Layout
from schemas.settings import KafkaSettings
from schemas.times import now_ms
from schemas.topics import Topic

log = logging.getLogger(__name__)

_POLL_S, _SLOWEST_POLL_S = 0.002, 0.1
_RETRY_S = 0.3
_FRESH_MS = 1000
_DESCRIBE_EVERY_S = 1.0
_LONG_WAIT_S = 3


class CatchUpBarrier:
    def __init__(
        self, settings: KafkaSettings, connect: Connect, layout: Layout, group: GroupView
    ) -> None:
        self._connect = connect
        self._settings = settings
        self._layout = layout
        self._group = group
        self._global_tp = TopicPartition(layout.names[group.global_table.topic], 0)
        self._global_offset = 0
        self._wanted_ms = 0
        self._asked = asyncio.Event()
        self._read: dict[tuple[str, int], int] = {}
        """By topic id and partition, an offset that the group is known to have committed."""
        group.settled_ms, group.fresh_until_ms, group.ask = 0, 0, self._ask

    async def run(self) -> None:
        while True:
            try:
                async with self._connect() as cluster:
                    await cluster.describe([self._global_tp.topic])
                    await together([self._follow(cluster), self._settle_forever(cluster)])
            except BROKER_ERRORS as error:
                log.debug("Lost the %s topic, and will read on: %s", self._global_tp, error)
                if isinstance(error, TopicRefused):
                    self._group.faults.report("topic_refused", error.topic, error.cause, for_s=5)
                if self._asked.is_set():
                    self._report_wait(f"Kafka gives no answer ({str(error) or 'timeout'})")
                await asyncio.sleep(_RETRY_S)

    async def refresh_global_table(self, cluster: Cluster) -> None:
        """Return once the global table holds all that its topic holds now."""
        tp = self._global_tp
        while True:
            end = (await cluster.offsets([tp], LATEST))[tp]
            while self._global_offset < end:
                await asyncio.sleep(_POLL_S)
            if not (missing := self._group.global_table.missing()):
                self._group.has_global_table = True
                return
            await cluster.publish({tp: [(*record, NO_HEADERS) for record in missing]})

    async def until_read(self, cluster: Cluster, topic: Topic) -> None:
        """Return once the group, whichever its members, has committed all that is there now."""
        await self._until_read(cluster, await self._describe(cluster, [topic]))

    async def _describe(self, cluster: Cluster, topics: Sequence[Topic]) -> dict[str, TopicInfo]:
        names = [self._layout.names[topic] for topic in topics]
        found = await cluster.describe(names)
        return {name: found[name] for name in names if name in found}

    async def _until_read(self, cluster: Cluster, topics: dict[str, TopicInfo]) -> None:
        """Each topic may feed the later ones, so their ends are read again after any wait."""
        left = [
            TopicPartition(name, n) for name, info in topics.items() for n in range(info.partitions)
        ]
        keys = {tp: (topics[tp.topic].id, tp.partition) for tp in left}
        began, delay = monotonic(), _POLL_S
        while left:
            ends = await cluster.offsets(left, LATEST)
            behind = [tp for tp in left if self._read.get(keys[tp], 0) < ends[tp]]
            if not behind:
                return
            first = behind[0].topic
            left = left[left.index(TopicPartition(first, topics[first].partitions - 1)) + 1 :]
            while True:
                read = await cluster.committed(self._settings.group, behind, stable=False)
                self._read |= {keys[tp]: offset for tp, (offset, _) in read.items()}
                behind = [p for p in behind if p.topic == first and read[p][0] < ends[p]]
                if not behind:
                    break
                if monotonic() - began > _LONG_WAIT_S:
                    self._report_wait(f"{first} has a backlog, or a producer's open transaction")
                await asyncio.sleep(delay := min(delay * 2, _SLOWEST_POLL_S))

    async def _until_external_read(self, cluster: Cluster) -> None:
        """One that does not exist holds no opt-outs. Trouble with one must not stop `_follow`."""
        while names := self._group.watched_external:
            try:
                topics = await cluster.describe(names)
                reading = asyncio.create_task(self._until_read(cluster, topics))
                try:
                    while not (await asyncio.wait([reading], timeout=_DESCRIBE_EVERY_S))[0]:
                        if await cluster.describe(names) != topics:
                            break  # The ends that it waits for may be gone.
                    else:
                        return reading.result()
                finally:
                    reading.cancel()
            except Refused as refusal:
                self._report_wait(f"a source cannot be read ({refusal})")
                await asyncio.sleep(_RETRY_S)
        return None

    def _report_wait(self, cause: str) -> None:
        cause = f"Marketing and social messages wait for opt-outs to be read: {cause}."
        self._group.faults.report("consent_behind", "", cause, for_s=2 * _LONG_WAIT_S)

    def _ask(self, at_ms: int) -> None:
        self._wanted_ms = max(self._wanted_ms, at_ms)
        self._asked.set()

    async def _follow(self, cluster: Cluster) -> None:
        def apply() -> None:
            while cursor.pending:
                for record in cursor.take(10_000):
                    self._group.global_table.apply(record.key or b"", record.value)
            self._global_offset = cursor.offset

        tp = self._global_tp
        self._global_offset = max(self._global_offset, (await cluster.offsets([tp], EARLIEST))[tp])
        cursor = Cursor(tp, self._global_offset, apply)
        await Fetcher(cluster, "global table", [cursor]).run()

    async def _settle_forever(self, cluster: Cluster) -> None:
        group, topics, described_at = self._group, {}, 0.0
        while await self._asked.wait():
            await asyncio.sleep(min(max(0, self._wanted_ms - now_ms()) / 1000, _SLOWEST_POLL_S))
            began_ms = now_ms()
            if monotonic() > described_at + _DESCRIBE_EVERY_S:
                topics, described_at = await self._describe(cluster, group.watched), monotonic()
            await self._until_external_read(cluster)
            await self._until_read(cluster, topics)
            await self.refresh_global_table(cluster)
            group.settled_ms, group.fresh_until_ms = began_ms, now_ms() + _FRESH_MS
            if began_ms >= self._wanted_ms:
                self._asked.clear()
            # A check costs more with more partitions, and a campaign asks for one all the time.
            await asyncio.sleep(0.02 + self._layout.partitions / 1000)
