"""`Cluster` on real brokers: aiokafka's public clients, and `internals` for what they lack."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import aiokafka
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource
from aiokafka.errors import InvalidPartitionsError, KafkaError
from aiokafka.protocol.admin import DescribeGroupsRequest

from agents.runtime.futures import finish_within
from agents.runtime.kafka import errors
from agents.runtime.kafka.cluster import (
    BATCH_BYTES,
    REQUEST_TIMEOUT_MS,
    FetchSession,
    GroupClient,
    GroupListener,
    Records,
    TopicConfig,
    TopicPartition,
    TopicPlan,
    Transactions,
)
from agents.runtime.kafka.internals.connection import Connection
from agents.runtime.kafka.internals.fetch import IncrementalFetch
from agents.runtime.kafka.internals.group import ConsumerGroupClient
from agents.runtime.kafka.internals.transaction import FencedTransactions
from agents.runtime.kafka.security import client_options
from schemas.errors import BelfryError
from schemas.settings import KafkaSettings
from schemas.times import now_ms
from tables.store import Record

_HEAD_START_S = 0.25
_CLOSE_TIMEOUT_S = 1
_CREATE_TIMEOUT_MS = 9000
_SET_ON_THE_TOPIC = 1
_RECORDS_AT_ONCE = 5000


@asynccontextmanager
async def connect(
    settings: KafkaSettings, on_throttle: Callable[[], None] = lambda: None
) -> AsyncIterator[KafkaCluster]:
    """`on_throttle` is called whenever a broker's quota slows a request."""
    options = client_options(settings) | {"request_timeout_ms": REQUEST_TIMEOUT_MS}
    async with AsyncExitStack() as cleanup:
        client, options = await _bootstrap(options, cleanup)
        yield KafkaCluster(settings, options, client, on_throttle, cleanup)


async def _bootstrap(
    options: dict[str, Any], cleanup: AsyncExitStack
) -> tuple[Any, dict[str, Any]]:
    """A client of the first server to answer, and options that name that server alone.

    aiokafka tries one server at a time, so one that drops packets would cost a whole timeout.
    """

    async def attempt(rank: int, server: str) -> tuple[Any, dict[str, Any]]:
        await asyncio.sleep(rank * _HEAD_START_S)
        own = options | {"bootstrap_servers": [server]}
        cleanup.push_async_callback((client := aiokafka.AIOKafkaClient(**own)).close)
        await client.bootstrap()
        return client, own

    servers = enumerate(options["bootstrap_servers"])
    attempts = [asyncio.create_task(attempt(*server)) for server in servers]
    try:
        async for finished in asyncio.as_completed(attempts):
            if not finished.exception():
                break
        return finished.result()
    finally:
        for each in attempts:
            each.cancel()


class KafkaCluster(Connection):
    def __init__(
        self,
        settings: KafkaSettings,
        options: Mapping[str, Any],
        client: Any,
        on_throttle: Callable[[], None],
        cleanup: AsyncExitStack,
    ) -> None:
        super().__init__(client, on_throttle)
        self._settings = settings
        self._options = options
        self._cleanup = cleanup
        self._producer: Any = None
        self._starting_producer = asyncio.Lock()

    def fetch_session(self, broker: int, connection: str) -> FetchSession:
        return IncrementalFetch(self, broker, connection)

    async def transactions(self, name: str, group: str, timeout_ms: int) -> Transactions:
        return await FencedTransactions.open(self, name, group, timeout_ms)

    def group_client(self, listener: GroupListener) -> GroupClient:
        settings = self._settings
        return ConsumerGroupClient(settings, self._options, lambda: connect(settings), listener)

    async def create_topics(
        self, plans: list[TopicPlan], *, dry_run: bool = False
    ) -> dict[str, tuple[int, str | None]]:
        topics = [NewTopic(*plan[:3], topic_configs=plan.config) for plan in plans]
        async with self._admin() as admin:
            if (await admin.describe_cluster())["controller_id"] < 0:
                raise errors.Refused(errors.NOT_CONTROLLER, "the cluster")
            reply = await admin.create_topics(topics, _CREATE_TIMEOUT_MS, dry_run)
        return {name: (code, message) for name, code, message in reply.topic_errors}

    async def grow(self, topic: str, partitions: int, *, dry_run: bool = False) -> None:
        async with self._admin() as admin:
            try:
                wanted = {topic: NewPartitions(partitions)}
                await admin.create_partitions(wanted, _CREATE_TIMEOUT_MS, dry_run)
            except InvalidPartitionsError:
                pass  # Someone else has been quicker.
            except KafkaError as error:
                if error.retriable:
                    raise
                raise BelfryError(
                    f"{topic} needs {partitions} partitions, and Kafka said: {error}"
                ) from None

    async def delete_topics(self, topics: list[str]) -> dict[str, str]:
        """Returns why Kafka refused, for those that it did."""
        async with self._admin() as admin:
            reply = await admin.delete_topics(topics, _CREATE_TIMEOUT_MS)
        done = 0, errors.UNKNOWN_TOPIC
        return {t: errors.name_of(code) for t, code in reply.topic_error_codes if code not in done}

    async def members(self, group: str) -> list[str]:
        """The host of each of the group's members."""

        async def ask() -> list[str]:
            reply = await self.send(await self.coordinator(group), DescribeGroupsRequest([group]))
            ((code, _, _, _, _, members, *_),) = reply.groups
            errors.check(code, group)
            return [host.lstrip("/") for _, _, host, *_ in members]

        return await errors.retry_until_ready(ask, errors.NOT_COORDINATOR)

    async def configs(self, topics: Collection[str]) -> dict[str, TopicConfig]:
        async with self._admin() as admin:
            replies = await admin.describe_configs([ConfigResource("topic", t) for t in topics])
        found = {}
        for resource in (row for reply in replies for row in reply.to_object()["resources"]):
            name, code = resource["resource_name"], resource["error_code"]
            errors.check(0 if code == errors.TOPIC_DENIED else code, name)
            entries = resource["config_entries"]
            values = {each["config_names"]: each["config_value"] for each in entries}
            own = [e["config_names"] for e in entries if e["config_source"] == _SET_ON_THE_TOPIC]
            found[name] = TopicConfig(values, {k: values[k] for k in own}, self.replicas[name])
        return found

    async def configure(self, topic: str, overrides: Mapping[str, str]) -> str | None:
        async with self._admin() as admin:
            (reply,) = await admin.alter_configs([ConfigResource("topic", topic, overrides)])
        (result,) = reply.to_object()["resources"]
        code = result["error_code"]
        return (result["error_message"] or errors.name_of(code)) if code else None

    @asynccontextmanager
    async def _admin(self) -> AsyncIterator[Any]:
        """A new client each time, so that it knows the current controller."""
        admin = AIOKafkaAdminClient(**self._options)
        try:
            await admin.start()
            yield admin
        finally:
            await admin.close()

    async def publish(self, records: Records) -> int:
        # The producer retries for longer, on connections that may be dead.
        async with asyncio.timeout(REQUEST_TIMEOUT_MS / 1000):
            producer, at_ms, sent = await self._started_producer(), now_ms(), []
            for (topic, number), own in records.items():
                batch = producer.create_batch()
                for key, value, headers in own:
                    while not batch.append(timestamp=at_ms, key=key, value=value, headers=headers):
                        sent.append(await producer.send_batch(batch, topic, partition=number))
                        batch = producer.create_batch()
                sent.append(await producer.send_batch(batch, topic, partition=number))
            return max((each.timestamp for each in await asyncio.gather(*sent)), default=-1)

    async def _started_producer(self) -> Any:
        async with self._starting_producer:
            if not self._producer:
                producer = aiokafka.AIOKafkaProducer(
                    **self._options, acks="all", compression_type="zstd", max_batch_size=BATCH_BYTES
                )
                # It lets go of its connections only once what it holds has timed out.
                self._cleanup.push_async_callback(
                    lambda: finish_within(_CLOSE_TIMEOUT_S, producer.stop(), grace_s=60)
                )
                await producer.start()
                self._producer = producer
        return self._producer

    async def read(
        self, spans: Mapping[TopicPartition, range]
    ) -> AsyncGenerator[tuple[TopicPartition, list[Record], int]]:
        left = {aiokafka.TopicPartition(*tp): span for tp, span in spans.items() if span}
        if not left:
            return
        consumer = aiokafka.AIOKafkaConsumer(
            **self._options, isolation_level="read_committed", auto_offset_reset="none"
        )
        try:
            await consumer.start()
            consumer.assign(list(left))
            for tp, span in left.items():
                consumer.seek(tp, span.start)
            while left:
                for tp, records, offset in await _next_runs(consumer, left):
                    if offset == left[tp].stop:
                        del left[tp]
                        consumer.pause(tp)
                    else:
                        left[tp] = range(offset, left[tp].stop)
                    yield TopicPartition(*tp), records, offset
        finally:
            await finish_within(_CLOSE_TIMEOUT_S, consumer.stop())


async def _next_runs(consumer: Any, spans: dict[Any, range]) -> list[tuple[Any, list[Record], int]]:
    # The consumer retries for ever. Markers move its position, and give it no records.
    async with asyncio.timeout(REQUEST_TIMEOUT_MS / 1000):
        runs: list[tuple[Any, list[Record], int]] = []
        while not runs:
            fetched = await consumer.getmany(timeout_ms=20, max_records=_RECORDS_AT_ONCE)
            for tp, span in spans.items():
                if (offset := min(await consumer.position(tp), span.stop)) > span.start:
                    records = [each for each in fetched.get(tp, ()) if each.offset < offset]
                    runs.append((tp, records, offset))
        return runs
