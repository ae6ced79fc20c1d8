"""The one transaction that holds a worker's outputs, changelog records and offsets."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from agents.runtime.batch import Outgoing
from agents.runtime.kafka import compat
from agents.runtime.kafka.cluster import (
    NOT_COORDINATOR,
    Cluster,
    TopicPartition,
    by_topic,
    check,
    retry_until_ready,
)
from agents.runtime.kafka.produce import Producer, produce

# Given for every other partition, when one is refused.
_NOT_ATTEMPTED = 55


class Member(NamedTuple):
    """Who we were in the group when our partitions were given to us."""

    group: str
    generation: int
    id: str


class Transactions:
    """Any error leaves it unusable. Opening it again ends whatever transaction was in doubt."""

    def __init__(self, cluster: Cluster, producer: Producer, node: int, group_node: int) -> None:
        self._cluster = cluster
        self._producer = producer
        self._identity = (producer.transactional_id, producer.id, producer.epoch)
        self._node = node
        self._group_node = group_node

    @classmethod
    async def open(cls, cluster: Cluster, name: str, group: str, timeout_ms: int) -> Transactions:
        async def register() -> tuple[Producer, int]:
            node = await cluster.coordinator(compat.CoordinationType.TRANSACTION, name)
            reply = await cluster.send(node, compat.InitProducerIdRequest(name, timeout_ms))
            check(reply.error_code, name)
            return Producer(name, reply.producer_id, reply.producer_epoch), node

        producer, node = await retry_until_ready(register, NOT_COORDINATOR)
        group_node = await cluster.coordinator(compat.CoordinationType.GROUP, group)
        return cls(cluster, producer, node, group_node)

    async def commit(
        self,
        member: Member,
        records: Mapping[TopicPartition, Iterable[Outgoing]],
        offsets: Mapping[TopicPartition, tuple[int, str]],
        batch_bytes: Mapping[str, int],
    ) -> dict[TopicPartition, int]:
        """Commit all or nothing, and return the offset after each partition's last record.

        Each offset comes with its metadata.
        `offsets` must name an input of every partition number that was worked on, moved or not.
        That is what fences a deposed worker, and what makes the next owner wait for this commit.
        """
        # One step at a time: a broker verifies each write with the coordinator, and fails it if
        # another of the same transaction is being verified or registered.
        await retry_until_ready(lambda: self._add_group(member.group))
        await retry_until_ready(lambda: self._write_offsets(member, offsets))
        ends = {}
        if records:
            await retry_until_ready(lambda: self._add_partitions(records))
            written = await produce(self._cluster, records, self._producer, batch_bytes)
            ends = {tp: each.end for tp, each in written.items()}
        await retry_until_ready(self._end)
        return ends

    async def _add_partitions(self, tps: Iterable[TopicPartition]) -> None:
        topics = by_topic({tp: tp.partition for tp in tps})
        request = compat.AddPartitionsToTxnRequest(*self._identity, topics)
        reply = await self._cluster.send(self._node, request)
        for code, topic in {(code, topic) for topic, rows in reply.errors for _, code in rows}:
            check(0 if code == _NOT_ATTEMPTED else code, topic, "write")
        for topic, rows in reply.errors:
            check(max(code for _, code in rows), topic)

    async def _add_group(self, group: str) -> None:
        request = compat.AddOffsetsToTxnRequest(*self._identity, group)
        check((await self._cluster.send(self._node, request)).error_code, group)

    async def _write_offsets(
        self, member: Member, offsets: Mapping[TopicPartition, tuple[int, str]]
    ) -> None:
        name, producer_id, epoch = self._identity
        rows = by_topic({p: (p.partition, at, -1, text) for p, (at, text) in offsets.items()})
        request = compat.FencedCommitRequest(
            name,
            member.group,
            producer_id,
            epoch,
            member.generation,
            member.id,
            None,
            rows,
        )
        for topic, partitions in (await self._cluster.send(self._group_node, request)).topics:
            for _, code in partitions:
                check(code, topic, "read")

    async def _end(self) -> None:
        reply = await self._cluster.send(self._node, compat.EndTxnRequest(*self._identity, True))
        check(reply.error_code, self._producer.transactional_id)
