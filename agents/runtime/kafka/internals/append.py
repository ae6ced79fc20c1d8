"""Writes records that keep their timestamps, outside any transaction and with no retry."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest

from aiokafka.record.default_records import DefaultRecordBatchBuilder

from agents.runtime.batch import Headers
from agents.runtime.futures import together
from agents.runtime.kafka.cluster import BATCH_BYTES, REQUEST_TIMEOUT_MS, TopicPartition
from agents.runtime.kafka.errors import check
from agents.runtime.kafka.internals.connection import Connection, by_topic
from agents.runtime.kafka.internals.protocol import ProduceRequest

_ALL_REPLICAS, _ZSTD, _NO_PRODUCER = -1, 4, (-1, -1, -1)

type Stamped = tuple[bytes | None, bytes | None, int, Headers]
"""A key, a value, a timestamp and headers."""


async def append(
    connection: Connection, records: Mapping[TopicPartition, Sequence[Stamped]]
) -> dict[TopicPartition, list[range]]:
    """Returns the offsets that each record batch took, in order."""
    taken: dict[TopicPartition, list[range]] = {tp: [] for tp in records}

    async def write(node: int, own: Mapping[TopicPartition, Sequence[Stamped]]) -> None:
        # Kafka takes one batch per partition in a request.
        for layer in zip_longest(*map(_batches, own.values())):
            batches = {tp: batch for tp, batch in zip(own, layer, strict=True) if batch}
            rows = by_topic({tp: (tp.partition, each[0]) for tp, each in batches.items()})
            request = ProduceRequest(None, _ALL_REPLICAS, REQUEST_TIMEOUT_MS, rows)
            for topic, partitions in (await connection.send(node, request)).topics:
                for partition, code, offset, *_ in partitions:
                    check(code, topic, "write")
                    tp = TopicPartition(topic, partition)
                    taken[tp].append(range(offset, offset + batches[tp][1]))

    await together(write(*share) for share in connection.by_leader(records).items())
    return taken


def _batches(records: Sequence[Stamped]) -> Iterator[tuple[bytearray, int]]:
    start = 0
    while start < len(records):
        builder = DefaultRecordBatchBuilder(2, _ZSTD, False, *_NO_PRODUCER, BATCH_BYTES)
        size = 0
        for key, value, at_ms, headers in records[start:]:
            if builder.append(size, at_ms, key, value, headers) is None:
                break
            size += 1
        yield builder.build(), size
        start += size
