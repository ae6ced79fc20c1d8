"""Keeps the outlook current: follows the mirror's topic, and finds out what has settled."""

import asyncio
import logging
from collections.abc import Sequence
from time import monotonic

from agents.runtime.batch import NO_HEADERS
from agents.runtime.futures import together
from agents.runtime.group_view import Outlook
from agents.runtime.kafka.cluster import (
    BROKER_ERRORS,
    EARLIEST,
    LATEST,
    Cluster,
    Place,
    TopicInfo,
    TopicRefused,
)
from agents.runtime.kafka.cursor import Cursor
from agents.runtime.kafka.fetcher import Fetcher
from agents.runtime.kafka.produce import produce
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


class Lookout:
    def __init__(self, settings: KafkaSettings, layout: Layout, outlook: Outlook) -> None:
        self._settings = settings
        self._layout = layout
        self._outlook = outlook
        self._mirror_place = Place(layout.names[outlook.mirror.topic], 0)
        self._mirrored = 0
        self._wanted_ms = 0
        self._asked = asyncio.Event()
        self._read: dict[tuple[str, int], int] = {}
        """By topic id and partition, an offset that the group is known to have committed."""
        outlook.settled_ms, outlook.fresh_until_ms, outlook.ask = 0, 0, self._ask

    async def run(self) -> None:
        while True:
            try:
                async with Cluster.connect(self._settings) as cluster:
                    await cluster.describe([self._mirror_place.topic])
                    await together([self._follow(cluster), self._settle_forever(cluster)])
            except BROKER_ERRORS as error:
                log.debug("Lost the %s topic, and will read on: %s", self._mirror_place, error)
                if isinstance(error, TopicRefused):
                    self._outlook.faults.report("topic_refused", error.topic, error.cause, for_s=5)
                if self._asked.is_set():
                    self._report_wait(f"Kafka gives no answer ({str(error) or 'timeout'})")
                await asyncio.sleep(_RETRY_S)

    async def refresh_mirror(self, cluster: Cluster) -> None:
        """Return once the mirror holds all that its topic holds now."""
        place = self._mirror_place
        while True:
            end = (await cluster.offsets([place], LATEST))[place]
            while self._mirrored < end:
                await asyncio.sleep(_POLL_S)
            if not (missing := self._outlook.mirror.missing()):
                self._outlook.has_mirror = True
                return
            await produce(cluster, {place: [(*record, NO_HEADERS) for record in missing]})

    async def until_read(self, cluster: Cluster, topic: Topic) -> None:
        """Return once the group, whichever its members, has committed all that is there now."""
        await self._until_read(cluster, await self._describe(cluster, [topic]))

    async def _describe(self, cluster: Cluster, topics: Sequence[Topic]) -> dict[str, TopicInfo]:
        names = [self._layout.names[topic] for topic in topics]
        found = await cluster.describe(names)
        return {name: found[name] for name in names if name in found}

    async def _until_read(self, cluster: Cluster, topics: dict[str, TopicInfo]) -> None:
        """Each topic may feed the later ones, so their ends are read again after any wait."""
        left = [Place(name, n) for name, info in topics.items() for n in range(info.partitions)]
        keys = {place: (topics[place.topic].id, place.partition) for place in left}
        began, delay = monotonic(), _POLL_S
        while left:
            ends = await cluster.offsets(left, LATEST)
            behind = [place for place in left if self._read.get(keys[place], 0) < ends[place]]
            if not behind:
                return
            first = behind[0].topic
            left = left[left.index(Place(first, topics[first].partitions - 1)) + 1 :]
            while True:
                read = await cluster.committed(self._settings.group, behind, stable=False)
                self._read |= {keys[place]: offset for place, (offset, _) in read.items()}
                behind = [p for p in behind if p.topic == first and read[p][0] < ends[p]]
                if not behind:
                    break
                if monotonic() - began > _LONG_WAIT_S:
                    self._report_wait(f"{first} has a backlog, or a producer's open transaction")
                await asyncio.sleep(delay := min(delay * 2, _SLOWEST_POLL_S))

    def _report_wait(self, cause: str) -> None:
        cause = f"Marketing and social messages wait for opt-outs to be read: {cause}."
        self._outlook.faults.report("consent_behind", "", cause, for_s=2 * _LONG_WAIT_S)

    def _ask(self, at_ms: int) -> None:
        self._wanted_ms = max(self._wanted_ms, at_ms)
        self._asked.set()

    async def _follow(self, cluster: Cluster) -> None:
        def apply() -> None:
            while cursor.pending:
                for record in cursor.take(10_000):
                    self._outlook.mirror.apply(record.key or b"", record.value)
            self._mirrored = cursor.offset

        place = self._mirror_place
        self._mirrored = max(self._mirrored, (await cluster.offsets([place], EARLIEST))[place])
        cursor = Cursor(place, self._mirrored, apply)
        await Fetcher(cluster, "mirror", [cursor]).run()

    async def _settle_forever(self, cluster: Cluster) -> None:
        outlook, topics, described_at = self._outlook, {}, 0.0
        while await self._asked.wait():
            await asyncio.sleep(min(max(0, self._wanted_ms - now_ms()) / 1000, _SLOWEST_POLL_S))
            began_ms = now_ms()
            if monotonic() > described_at + _DESCRIBE_EVERY_S:
                topics, described_at = await self._describe(cluster, outlook.watched), monotonic()
            await self._until_read(cluster, topics)
            await self.refresh_mirror(cluster)
            outlook.settled_ms, outlook.fresh_until_ms = began_ms, now_ms() + _FRESH_MS
            if began_ms >= self._wanted_ms:
                self._asked.clear()
            # A check costs more with more partitions, and a campaign asks for one all the time.
            await asyncio.sleep(0.02 + self._layout.partitions / 1000)
