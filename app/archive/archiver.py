"""Copies a topic's committed records, from where the destination says they end."""

import asyncio
import logging
import signal
from collections.abc import Iterable, Mapping
from contextlib import aclosing, suppress

from agents.runtime.kafka.cluster import Cluster, TopicPartition, extent
from app.archive.destination import Destination
from app.archive.ledger import Ledger
from app.archive.rows import STATUS, Dataset, Rows
from app.topics import connected
from schemas.errors import Unavailable
from schemas.settings import Settings

log = logging.getLogger(__name__)

# About 100,000 events. It bounds memory, and the work that a crash can waste.
BATCH_BYTES = 32 << 20
_RETRY_S = 5


class Archiver:
    def __init__(
        self, settings: Settings, destination: Destination, dataset: Dataset = STATUS
    ) -> None:
        self.dataset = dataset
        self.events = 0
        """How many this process has archived."""
        self.missed = False
        """Whether it found that records had expired before anyone archived them."""
        self._settings = settings
        self._topic = dataset.topic.name_in(settings)
        self._ledger = Ledger(destination)

    async def run_once(self) -> None:
        """Return when the archive holds all that the topic holds now."""
        async with connected(self._settings) as cluster:
            while not await self._copy(cluster):
                log.info("Another archiver stored these events first. Going on from there.")

    async def repeat(self, every_s: float) -> None:
        task = asyncio.current_task()
        assert task
        while not task.cancelling():  # aiokafka swallows a cancellation that comes as it closes.
            try:
                await self.run_once()
            except Unavailable as error:
                log.warning("%s. Trying again.", str(error).rstrip("."))
                pause_s = min(every_s, _RETRY_S)
            else:
                pause_s = every_s
            await asyncio.sleep(0 if task.cancelling() else pause_s)

    async def _copy(self, cluster: Cluster) -> bool:
        """False if another archiver got in ahead."""
        await asyncio.to_thread(self._ledger.catch_up)
        topic_id = await self._topic_id(cluster)
        if not topic_id and self.dataset is not STATUS:
            return True  # With `delivery.enabled = false`, or before an upgrade, there is none.
        spans = self._unread(topic_id, await extent(cluster, self._topic))
        rows, reached = Rows(self.dataset), {tp.partition: span.start for tp, span in spans.items()}
        async with aclosing(cluster.read(spans)) as runs:
            async for tp, records, offset in runs:
                rows.add(tp.partition, records)
                reached[tp.partition] = offset
                if rows.bytes >= BATCH_BYTES:
                    if not await self._store(cluster, topic_id, rows, reached):
                        return False
                    rows = Rows(self.dataset)
        is_stored = reached == self._ledger.positions.get(topic_id)
        return is_stored or await self._store(cluster, topic_id, rows, reached)

    def _unread(
        self, topic_id: str, held: Mapping[TopicPartition, range]
    ) -> dict[TopicPartition, range]:
        if (archived := self._ledger.positions.get(topic_id)) is None:
            if self._ledger.positions:
                log.warning(
                    "%s is not the topic that was archived here before, or it has been created "
                    "again. Archiving it from its start.",
                    self._topic,
                )
            return dict(held)
        unread = {}
        for tp, span in held.items():
            at = archived.get(tp.partition, 0)
            if at < span.start:
                self.missed = True
                log.error("Offsets %d to %d of %s expired unread", at, span.start - 1, tp)
            elif at > span.stop:
                # Going back would repeat events if the broker is only behind.
                log.warning("%s ends at %d, but the archive is at %d", tp, span.stop, at)
            unread[tp] = range(max(at, span.start), span.stop)
        return unread

    async def _store(
        self, cluster: Cluster, topic_id: str, rows: Rows, reached: dict[int, int]
    ) -> bool:
        # Fetches go by name, so only this shows that the offsets are of the same topic.
        if await self._topic_id(cluster) != topic_id:
            raise Unavailable(f"{self._topic} was deleted while it was being read.")
        positions = self._ledger.positions | {topic_id: dict(reached)}
        # In a thread, so that a slow upload does not make the fetches time out.
        if not await asyncio.to_thread(self._ledger.append, rows.files(), positions):
            return False
        self.events += rows.count
        log.info("Stored %d %ss", rows.count, self.dataset.noun)
        if rows.foreign:
            log.warning("Left out %d records that are not %ss", rows.foreign, self.dataset.noun)
        return True

    async def _topic_id(self, cluster: Cluster) -> str:
        info = (await cluster.describe([self._topic])).get(self._topic)
        return info.id if info else ""


async def follow(archivers: Iterable[Archiver], every_s: float) -> None:
    """Until SIGINT or SIGTERM."""
    rounds = asyncio.gather(*(each.repeat(every_s) for each in archivers))
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, rounds.cancel)
    with suppress(asyncio.CancelledError):
        await rounds
