"""Writes records outside any transaction, at least once, for HTTP and the command line."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Self

from agents.runtime.batch import NO_HEADERS, Outgoing
from agents.runtime.futures import resolve
from agents.runtime.kafka import client
from agents.runtime.kafka.checkpoints import recorded_partitions
from agents.runtime.kafka.cluster import Cluster, Connect, TopicInfo, TopicPartition
from agents.runtime.kafka.errors import BROKER_ERRORS
from agents.runtime.kafka.layouts import read_record
from schemas.errors import Unavailable
from schemas.ids import partition_hash
from schemas.layouts import LayoutRecord
from schemas.settings import Settings
from schemas.stored import Stored, pack
from schemas.topics import Topic

TIMEOUT_S = 5.0
_RETRY_S = 0.2

_Queued = defaultdict[Topic, list[tuple[int, Outgoing]]]


class Publisher:
    """Whatever is published while one write is on its way goes out together in the next."""

    def __init__(
        self, settings: Settings, timeout_s: float = TIMEOUT_S, connect: Connect | None = None
    ) -> None:
        self._connect = connect or partial(client.connect, settings.kafka)
        self._settings = settings
        self._timeout_s = timeout_s
        self._queued: _Queued = defaultdict(list)
        self._waiting: list[asyncio.Future[None]] = []
        self._writer: asyncio.Task[None] | None = None
        self._connection = AsyncExitStack()
        self._cluster: Cluster | None = None
        self._described: dict[str, TopicInfo] = {}
        self._record: LayoutRecord | None = None
        self._recorded_partitions: int | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        if self._writer:
            self._writer.cancel()
            with suppress(asyncio.CancelledError):
                await self._writer
        await self._disconnect()

    async def publish(self, topic: Topic, records: Iterable[tuple[str, bytes | None]]) -> None:
        """Return once Kafka has every record, each on the partition that its key chooses."""
        encoded = ((key.encode(), value, NO_HEADERS) for key, value in records)
        await self._enqueue(topic, [(partition_hash(each[0]), each) for each in encoded])

    async def post(self, topic: Topic, values: Iterable[tuple[int, Stored]]) -> None:
        """The same for an internal topic, with a partition hash in place of each key."""
        await self._enqueue(
            topic, [(hashed, (hashed.to_bytes(4), pack(v), NO_HEADERS)) for hashed, v in values]
        )

    async def _enqueue(self, topic: Topic, records: list[tuple[int, Outgoing]]) -> None:
        self._queued[topic] += records
        self._waiting.append(written := asyncio.get_running_loop().create_future())
        if not self._writer or self._writer.done():
            self._writer = asyncio.create_task(self._write_all())
        await written

    async def _write_all(self) -> None:
        while self._waiting:
            queued, self._queued = self._queued, defaultdict(list)
            waiting, self._waiting = self._waiting, []
            fault = None
            try:
                await self._write_with_retries(queued)
            except Exception as error:  # noqa: BLE001 - it belongs to the callers.
                fault = error
            for written in waiting:
                resolve(written, fault)

    async def _write_with_retries(self, queued: _Queued) -> None:
        loop = asyncio.get_running_loop()
        give_up_at = loop.time() + self._timeout_s
        while True:
            try:
                await self._write(queued)
            except Unavailable as error:
                fault = str(error)
            except BROKER_ERRORS as error:
                fault = f"Cannot write to Kafka at {self._settings.kafka.bootstrap}: {error}"
            else:
                return
            await self._disconnect()
            if loop.time() > give_up_at:
                raise Unavailable(fault)
            await asyncio.sleep(_RETRY_S)

    async def _write(self, queued: _Queued) -> None:
        if not self._cluster:
            self._cluster = await self._connection.enter_async_context(self._connect())
        if not self._record and not all(topic.any_size or topic.size for topic in queued):
            self._record = await read_record(self._cluster, self._settings)
            self._recorded_partitions = self._record.partitions or self._recorded_partitions
        generation = self._record.generation if self._record else 0
        names = {topic: topic.name_in(self._settings, generation) for topic in queued}
        if unknown := set(names.values()) - self._described.keys():
            self._described |= await self._cluster.describe(unknown)
        placed: defaultdict[TopicPartition, list[Outgoing]] = defaultdict(list)
        for topic, records in queued.items():
            if not (info := self._described.get(name := names[topic])):
                raise Unavailable(f"The topic {name} does not exist. A worker creates it.")
            count = topic.size or info.partitions
            if not (topic.any_size or topic.size):  # Someone may have added partitions by hand.
                self._recorded_partitions = self._recorded_partitions or await recorded_partitions(
                    self._cluster, self._settings
                )
                count = self._recorded_partitions or count
            lists = [placed[TopicPartition(name, number)] for number in range(count)]
            for hashed, record in records:
                lists[hashed % len(lists)].append(record)
        await self._cluster.publish({tp: own for tp, own in placed.items() if own})

    async def _disconnect(self) -> None:
        self._cluster, self._described, self._record = None, {}, None
        await self._connection.aclose()
