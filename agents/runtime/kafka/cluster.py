"""Requests to Kafka's brokers. Nothing here retries a broken call: its caller starts afresh."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from aiokafka import errors

from agents.runtime.kafka import compat
from agents.runtime.kafka.security import client_options
from agents.runtime.topic_holds import Access
from schemas.settings import KafkaSettings

REQUEST_TIMEOUT_MS = 10_000
EARLIEST, LATEST = -2, -1

BROKER_ERRORS = (errors.KafkaError, OSError)  # OSError includes timeouts.

# The broker is healthy and asks for a moment: COORDINATOR_LOAD_IN_PROGRESS,
# CONCURRENT_TRANSACTIONS and UNSTABLE_OFFSET_COMMIT.
_NOT_YET = frozenset({14, 51, 88})
_COORDINATOR_NOT_AVAILABLE, NOT_COORDINATOR = 15, 16
# A topic will go on refusing until someone changes it: INVALID_TOPIC, NOT_ENOUGH_REPLICAS,
# TOPIC_AUTHORIZATION_FAILED, INVALID_TIMESTAMP, POLICY_VIOLATION and INVALID_RECORD.
_LASTING = frozenset({17, 19, 29, 32, 44, 87})
# MESSAGE_TOO_LARGE and RECORD_LIST_TOO_LARGE.
TOO_LARGE = frozenset({10, 18})
# The group has moved on without us: ILLEGAL_GENERATION and UNKNOWN_MEMBER_ID.
FENCED = frozenset({22, 25})
# What a topic may answer just after it is created: UNKNOWN_TOPIC_OR_PARTITION,
# LEADER_NOT_AVAILABLE and NOT_LEADER_OR_FOLLOWER.
NEW_TOPIC = (3, 5, 6)
_OPERATIONS: dict[Access, int] = {"read": 3, "write": 4}


class TopicPartition(NamedTuple):
    """One partition of one topic, by its name in this deployment."""

    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}[{self.partition}]"


class TopicInfo(NamedTuple):
    id: str
    partitions: int


class Refused(errors.KafkaError):  # type: ignore[misc]
    """A broker answered with an error code."""

    def __init__(self, code: int, subject: object) -> None:
        super().__init__(f"{errors.for_code(code).__name__} (code {code}) for {subject}")
        self.code = code


class TopicRefused(Refused):
    """A lasting refusal by one topic. Any other broker error is passing, and is retried."""

    def __init__(self, code: int, topic: str, access: Access) -> None:
        super().__init__(code, topic)
        self.topic, self.access = topic, access
        self.cause = f"Kafka refuses to let Belfry {access} a topic: {self.args[0]}"


class BatchTooLarge(Refused):
    def __init__(self, code: int, topic: str, size: int, records: int) -> None:
        super().__init__(code, topic)
        self.topic, self.size, self.records = topic, size, records


class TopicsChanged(errors.KafkaError):  # type: ignore[misc]
    """A new session must look at the topics afresh."""


def check(code: int, subject: object, access: Access | None = None) -> None:
    """With `access`, the subject is the topic, or the partition, that was read or written."""
    if access and code in _LASTING:
        topic = subject.topic if isinstance(subject, TopicPartition) else str(subject)
        raise TopicRefused(code, topic, access)
    if code:
        raise Refused(code, subject)


def by_topic[V](rows: Mapping[TopicPartition, V]) -> list[tuple[str, list[V]]]:
    """Nest rows as Kafka's requests do."""
    nested: defaultdict[str, list[V]] = defaultdict(list)
    for tp, row in rows.items():
        nested[tp.topic].append(row)
    return list(nested.items())


async def retry_until_ready[V](call: Callable[[], Awaitable[V]], *also_on: int) -> V:
    """Repeat a call while the broker says that it is not ready, or gives a code in `also_on`."""
    delay = 0.001
    while True:
        try:
            return await call()
        except Refused as refusal:
            if refusal.code not in _NOT_YET and refusal.code not in also_on:
                raise
        await asyncio.sleep(delay)
        delay = min(delay * 1.5, 0.1)


class Cluster:
    def __init__(self, client: Any) -> None:
        self.id = ""
        self._client = client
        self._leaders: dict[TopicPartition, int] = {}

    @classmethod
    @asynccontextmanager
    async def connect(cls, settings: KafkaSettings) -> AsyncIterator[Cluster]:
        client = compat.AIOKafkaClient(
            **client_options(settings), request_timeout_ms=REQUEST_TIMEOUT_MS
        )
        try:
            await client.bootstrap()
            yield cls(client)
        finally:
            await client.close()

    async def send(self, node: int | None, request: Any, connection: str = "") -> Any:
        """A broker answers each connection in order, so a call that may wait names its own."""
        if node is None:
            node = self._client.get_random_node()
        return await self._client.send(node, request, group=connection)

    async def describe(
        self, topics: Iterable[str], *, skip_denied: bool = False
    ) -> dict[str, TopicInfo]:
        """Learn who leads these topics, and describe those that exist.

        Raises:
            TopicRefused: for one that we may not describe, unless `skip_denied`.
        """
        wanted = [((0, 0), name) for name in topics]
        reply = await self.send(None, compat.MetadataRequest(wanted, False, False, False))
        self.id, found = reply.cluster_id, {}
        for code, topic, (high, low), _, partitions, *_ in reply.topics:
            is_denied = skip_denied and code == errors.TopicAuthorizationFailedError.errno
            if code != errors.UnknownTopicOrPartitionError.errno and not is_denied:
                check(code, topic, "read")
                found[topic] = TopicInfo(f"{high}/{low}", len(partitions))
                self._leaders.update({TopicPartition(topic, row[1]): row[2] for row in partitions})
        return found

    async def rights(self, topics: Iterable[str]) -> dict[str, set[Access]]:
        """What the ACLs let us do with each topic, where the broker says."""
        wanted = [((0, 0), name) for name in topics]
        reply = await self.send(None, compat.MetadataRequest(wanted, False, False, True))
        return {
            topic: {access for access, bit in _OPERATIONS.items() if allowed >> bit & 1}
            for code, topic, _, _, _, allowed in reply.topics
            if not code and allowed >= 0
        }

    def by_leader[V](self, rows: Mapping[TopicPartition, V]) -> dict[int, dict[TopicPartition, V]]:
        split: defaultdict[int, dict[TopicPartition, V]] = defaultdict(dict)
        for tp, row in rows.items():
            leader = self._leaders.get(tp, -1)
            check(errors.LeaderNotAvailableError.errno if leader < 0 else 0, tp)
            split[leader][tp] = row
        return split

    async def coordinator(self, kind: Any, key: str) -> int:
        async def look_up() -> int:
            reply = await self.send(None, compat.FindCoordinatorRequest(key, kind))
            check(reply.error_code, key)
            return int(reply.coordinator_id)

        # A new cluster makes its coordinators' topics on first use.
        return await retry_until_ready(look_up, _COORDINATOR_NOT_AVAILABLE)

    async def offsets(
        self, tps: Iterable[TopicPartition], which: int, *, committed: bool = False
    ) -> dict[TopicPartition, int]:
        """The earliest or latest offsets. Unless `committed`, open transactions count too."""
        wanted = self.by_leader({tp: (tp.partition, which) for tp in tps})
        found = {}
        for node, rows in wanted.items():
            reply = await self.send(node, compat.OffsetRequest(-1, int(committed), by_topic(rows)))
            for topic, partitions in reply.topics:
                for partition, code, _, offset, *_ in partitions:
                    check(code, topic)
                    found[TopicPartition(topic, partition)] = offset
        return found

    async def committed(
        self, group: str, tps: list[TopicPartition], *, stable: bool
    ) -> dict[TopicPartition, tuple[int, str]]:
        """The group's offsets, or -1, each with its metadata.

        If `stable`, it answers once no transaction could still move them.
        """
        topics = by_topic({tp: tp.partition for tp in tps})

        async def ask() -> dict[TopicPartition, tuple[int, str]]:
            node = await self.coordinator(compat.CoordinationType.GROUP, group)
            reply = await self.send(node, compat.StableOffsetsRequest(group, topics, stable))
            check(reply.error_code, group)
            found = {}
            for topic, partitions in reply.topics:
                for partition, offset, _, metadata, code in partitions:
                    check(code, topic)
                    found[TopicPartition(topic, partition)] = offset, metadata or ""
            return found

        return await retry_until_ready(ask, NOT_COORDINATOR)
