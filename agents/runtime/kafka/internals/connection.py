"""Sends requests to brokers, and remembers who leads each partition."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from time import monotonic
from typing import Any

from aiokafka.client import CoordinationType
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.offset import OffsetRequest

from agents.runtime.kafka import errors
from agents.runtime.kafka.cluster import TopicInfo, TopicPartition
from agents.runtime.kafka.errors import check, retry_until_ready
from agents.runtime.kafka.internals import protocol
from agents.runtime.topic_holds import Access
from schemas.errors import BelfryError

NOT_A_REPLICA = -1
_OPERATIONS: dict[Access, int] = {"read": 3, "write": 4}
_TOO_OLD = "This broker is too old. Belfry needs the protocol of Kafka 2.8 or later."


def by_topic[V](rows: Mapping[TopicPartition, V]) -> list[tuple[str, list[V]]]:
    """Nest rows as Kafka's requests do."""
    nested: defaultdict[str, list[V]] = defaultdict(list)
    for tp, row in rows.items():
        nested[tp.topic].append(row)
    return list(nested.items())


class Connection:
    """The part of `Cluster` that asks single questions. `client` is a started `AIOKafkaClient`."""

    def __init__(self, client: Any, on_throttle: Callable[[], None]) -> None:
        self.id, self.brokers = "", 0
        self.epochs: dict[TopicPartition, int] = {}
        self.replicas: dict[str, int] = {}
        self._client = client
        self._on_throttle = on_throttle
        self._leaders: dict[TopicPartition, int] = {}
        self._muted_until: dict[tuple[int, str], float] = {}

    async def send(self, node: int | None, request: Any, connection: str = "") -> Any:
        """A broker answers each connection in order, so a call that may wait names its own."""
        node = self._client.get_random_node() if node is None else node
        # A broker that throttles a connection stops reading it, so a request would time out.
        if (wait_s := self._muted_until.get((node, connection), 0) - monotonic()) > 0:
            await asyncio.sleep(wait_s)
        try:
            reply = await self._client.send(node, request, group=connection)
        except NotImplementedError:
            raise BelfryError(_TOO_OLD) from None
        if throttle_ms := getattr(reply, "throttle_time_ms", 0):
            self._muted_until[node, connection] = monotonic() + throttle_ms / 1000
            self._on_throttle()
        return reply

    async def describe(
        self, topics: Iterable[str], *, skip_denied: bool = False
    ) -> dict[str, TopicInfo]:
        reply, found = await self._metadata(topics, with_rights=False), {}
        self.id, self.brokers = reply.cluster_id, len(reply.brokers)
        for code, topic, (high, low), _, partitions, _ in reply.topics:
            if code != errors.UNKNOWN_TOPIC and not (skip_denied and code == errors.TOPIC_DENIED):
                check(code, topic, "read")
                found[topic] = TopicInfo(f"{high}/{low}", len(partitions))
                self.replicas[topic] = min((len(row[4]) for row in partitions), default=0)
                for _, number, leader, epoch, *_ in partitions:
                    tp = TopicPartition(topic, number)
                    self._leaders[tp], self.epochs[tp] = leader, epoch
        return found

    async def rights(self, topics: Iterable[str]) -> dict[str, set[Access]]:
        reply = await self._metadata(topics, with_rights=True)
        return {
            topic: {access for access, bit in _OPERATIONS.items() if allowed >> bit & 1}
            for code, topic, *_, allowed in reply.topics
            if not code and allowed >= 0
        }

    async def _metadata(self, topics: Iterable[str], *, with_rights: bool) -> Any:
        wanted = [((0, 0), name) for name in topics]
        return await self.send(None, protocol.MetadataRequest(wanted, False, False, with_rights))

    def by_leader[V](self, rows: Mapping[TopicPartition, V]) -> dict[int, dict[TopicPartition, V]]:
        split: defaultdict[int, dict[TopicPartition, V]] = defaultdict(dict)
        for tp, row in rows.items():
            if (leader := self._leaders.get(tp, -1)) < 0:
                raise errors.Refused(errors.LEADER_NOT_AVAILABLE, tp)
            split[leader][tp] = row
        return split

    async def coordinator(self, key: str, *, of_transaction: bool = False) -> int:
        async def look_up() -> int:
            kind = CoordinationType.TRANSACTION if of_transaction else CoordinationType.GROUP
            reply = await self.send(None, FindCoordinatorRequest(key, kind))
            check(reply.error_code, key)
            return int(reply.coordinator_id)

        # A new cluster makes its coordinators' topics on first use.
        return await retry_until_ready(look_up, errors.COORDINATOR_NOT_AVAILABLE)

    async def offsets(
        self, tps: Iterable[TopicPartition], which: int, *, committed: bool = False
    ) -> dict[TopicPartition, int]:
        found = {}
        for node, rows in self.by_leader({tp: (tp.partition, which) for tp in tps}).items():
            request = OffsetRequest(NOT_A_REPLICA, int(committed), by_topic(rows))
            for topic, partitions in (await self.send(node, request)).topics:
                for partition, code, _, offset, *_ in partitions:
                    check(code, topic)
                    found[TopicPartition(topic, partition)] = offset
        return found

    async def epoch_ends(self, epochs: Mapping[TopicPartition, int]) -> dict[TopicPartition, int]:
        found, wanted = {}, {tp: (tp.partition, self.epochs[tp], at) for tp, at in epochs.items()}
        for node, rows in self.by_leader(wanted).items():
            request = protocol.EpochEndsRequest(NOT_A_REPLICA, by_topic(rows))
            for topic, partitions in (await self.send(node, request)).topics:
                for code, partition, _, end in partitions:
                    check(code, topic)
                    found[TopicPartition(topic, partition)] = end
        return found

    async def committed(
        self, group: str, tps: list[TopicPartition], *, stable: bool
    ) -> dict[TopicPartition, tuple[int, str]]:
        topics = by_topic({tp: tp.partition for tp in tps})

        async def ask() -> dict[TopicPartition, tuple[int, str]]:
            node, found = await self.coordinator(group), {}
            reply = await self.send(node, protocol.StableOffsetsRequest(group, topics, stable))
            check(reply.error_code, group)
            for topic, partitions in reply.topics:
                for partition, offset, _, metadata, code in partitions:
                    check(code, topic)
                    found[TopicPartition(topic, partition)] = offset, metadata or ""
            return found

        return await retry_until_ready(ask, errors.NOT_COORDINATOR)
