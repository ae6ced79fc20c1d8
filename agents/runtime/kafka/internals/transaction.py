"""The one transaction that holds a worker's outputs, changelog records and offsets."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from itertools import zip_longest
from typing import Self

from aiokafka.protocol import transaction as requests
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from agents.runtime.batch import Outgoing
from agents.runtime.futures import together
from agents.runtime.kafka.cluster import (
    BATCH_BYTES,
    REQUEST_TIMEOUT_MS,
    BatchFormats,
    Member,
    Records,
    TopicPartition,
)
from agents.runtime.kafka.errors import (
    NOT_COORDINATOR,
    TOO_LARGE,
    BatchTooLarge,
    check,
    retry_until_ready,
)
from agents.runtime.kafka.internals.connection import Connection, by_topic
from agents.runtime.kafka.internals.protocol import FencedCommitRequest, ProduceRequest
from schemas.times import now_ms

_NOT_ATTEMPTED = 55  # Given for every other partition, when one is refused.
_REQUEST_BYTES = 8 << 20
_ALL_REPLICAS = -1
_ZSTD = 4
# A broker verifies each write with the coordinator, and fails it if it is verifying another of the
# same transaction. On one connection they are sent together, and handled in turn.
_WRITES = "writes"

type _Offsets = Mapping[TopicPartition, tuple[int, str]]
type _Batch = tuple[bytearray, int]  # With the number of its records.


class FencedTransactions:
    def __init__(
        self, connection: Connection, identity: tuple[str, int, int], node: int, group_node: int
    ) -> None:
        self._connection, self._send = connection, connection.send
        self._identity = identity
        self._name, self._producer_id, self._epoch = identity
        self._node, self._group_node = node, group_node
        self._sequences: dict[TopicPartition, int] = {}

    @classmethod
    async def open(cls, connection: Connection, name: str, group: str, timeout_ms: int) -> Self:
        async def register() -> tuple[tuple[str, int, int], int]:
            node = await connection.coordinator(name, of_transaction=True)
            reply = await connection.send(node, requests.InitProducerIdRequest(name, timeout_ms))
            check(reply.error_code, name)
            return (name, reply.producer_id, reply.producer_epoch), node

        identity, node = await retry_until_ready(register, NOT_COORDINATOR)
        return cls(connection, identity, node, await connection.coordinator(group))

    async def commit(
        self,
        member: Member,
        records: Records,
        offsets: _Offsets,
        formats: BatchFormats,
        confirm: Callable[[], Awaitable[None]] | None = None,
    ) -> dict[TopicPartition, int]:
        """It takes three round trips: to register, to write and to end.

        `confirm` is called once all is written. If it raises, the transaction is aborted.
        """
        shares = self._connection.by_leader(records).items()
        await together(
            [
                retry_until_ready(lambda: self._add_group(member.group)),
                retry_until_ready(lambda: self._add_partitions(records)),
            ]
        )
        ends: dict[TopicPartition, int] = {}
        await together(
            [
                retry_until_ready(lambda: self._write_offsets(member, offsets)),
                *(self._write(node, own, formats, ends) for node, own in shares),
            ]
        )
        if confirm:
            try:
                await confirm()
            except Exception:
                await retry_until_ready(lambda: self._end(commits=False))
                raise
        await retry_until_ready(self._end)
        return ends

    async def _add_group(self, group: str) -> None:
        request = requests.AddOffsetsToTxnRequest(*self._identity, group)
        check((await self._send(self._node, request)).error_code, group)

    async def _write_offsets(self, member: Member, offsets: _Offsets) -> None:
        rows = by_topic({tp: (tp.partition, at, -1, text) for tp, (at, text) in offsets.items()})
        who = self._producer_id, self._epoch, member.generation, member.id, None
        request = FencedCommitRequest(self._name, member.group, *who, rows)
        for topic, partitions in (await self._send(self._group_node, request, _WRITES)).topics:
            for _, code in partitions:
                check(code, topic, "read")

    async def _add_partitions(self, tps: Iterable[TopicPartition]) -> None:
        topics = by_topic({tp: tp.partition for tp in tps})
        request = requests.AddPartitionsToTxnRequest(*self._identity, topics)
        reply = await self._send(self._node, request)
        codes = {(code, topic) for topic, rows in reply.errors for _, code in rows}
        for code, topic in sorted(codes, key=lambda row: row[0] == _NOT_ATTEMPTED):
            check(code, topic, "write")

    async def _end(self, *, commits: bool = True) -> None:
        reply = await self._send(self._node, requests.EndTxnRequest(*self._identity, commits))
        check(reply.error_code, self._name)

    async def _write(
        self, node: int, records: Records, formats: BatchFormats, ends: dict[TopicPartition, int]
    ) -> None:
        for batches in self._requests(records, formats):
            rows = by_topic({tp: (tp.partition, each[0]) for tp, each in batches.items()})
            request = ProduceRequest(self._name, _ALL_REPLICAS, REQUEST_TIMEOUT_MS, rows)
            for topic, partitions in (await self._send(node, request, _WRITES)).topics:
                for partition, code, offset, *_ in partitions:
                    batch, count = batches[tp := TopicPartition(topic, partition)]
                    if code in TOO_LARGE:
                        raise BatchTooLarge(code, topic, len(batch), count)
                    check(code, topic, "write")
                    ends[tp] = offset + count

    def _requests(
        self, records: Records, formats: BatchFormats
    ) -> Iterator[dict[TopicPartition, _Batch]]:
        """Kafka takes one batch per partition in a request."""
        batches = [self._batches(tp, own, formats) for tp, own in records.items()]
        for layer in zip_longest(*batches):
            request, size = {}, 0
            for tp, batch in zip(records, layer, strict=True):
                if batch:
                    request[tp], size = batch, size + len(batch[0])
                    if size > _REQUEST_BYTES:
                        yield request
                        request, size = {}, 0
            if request:
                yield request

    def _batches(
        self, tp: TopicPartition, records: Iterable[Outgoing], formats: BatchFormats
    ) -> Iterator[_Batch]:
        at_ms, remaining = now_ms(), iter(records)
        max_bytes = formats.max_bytes.get(tp.topic, BATCH_BYTES)
        # A limit is learnt from the size of what was refused, and applied before compression.
        is_plain = tp.topic in formats.uncompressed or tp.topic in formats.max_bytes
        codec, first = 0 if is_plain else _ZSTD, next(remaining, None)
        while first:
            sequence = self._sequences.get(tp, 0)
            producer = self._producer_id, self._epoch, sequence
            builder = DefaultRecordBatchBuilder(2, codec, True, *producer, max_bytes)
            append, size = builder.append, 1
            append(0, at_ms, *first)
            first = None
            for key, value, headers in remaining:
                if append(size, at_ms, key, value, headers) is None:
                    first = key, value, headers
                    break
                size += 1
            self._sequences[tp] = (sequence + size) % 2**31
            yield builder.build(), size
