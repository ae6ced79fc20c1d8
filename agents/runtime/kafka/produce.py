"""Writes whole record batches, and returns only when the brokers have them all."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from agents.runtime.batch import Outgoing
from agents.runtime.futures import together
from agents.runtime.kafka import compat
from agents.runtime.kafka.cluster import (
    REQUEST_TIMEOUT_MS,
    TOO_LARGE,
    BatchTooLarge,
    Cluster,
    TopicPartition,
    by_topic,
    check,
)
from schemas.times import now_ms

# A record that is larger goes in a batch of its own.
BATCH_BYTES = 500_000
_REQUEST_BYTES = 8 << 20
_ALL_REPLICAS = -1


@dataclass
class Producer:
    """The identity that the transaction coordinator gave us, and our place in each partition."""

    transactional_id: str
    id: int
    epoch: int
    sequences: dict[TopicPartition, int] = field(default_factory=dict)


class Written(NamedTuple):
    end: int
    """The offset after the partition's last record."""
    at_ms: int
    """The broker's time, if the topic has it stamp the records."""


async def produce(
    cluster: Cluster,
    records: Mapping[TopicPartition, Iterable[Outgoing]],
    producer: Producer | None = None,
    batch_bytes: Mapping[str, int] | None = None,
) -> dict[TopicPartition, Written]:
    """`batch_bytes` gives the topics that take only smaller batches than usual."""
    ends: dict[TopicPartition, Written] = {}

    async def write(node: int, own: dict[TopicPartition, Iterable[Outgoing]]) -> None:
        for request in _requests(own, producer, batch_bytes or {}):
            rows = by_topic({tp: (tp.partition, each[0]) for tp, each in request.items()})
            name = producer and producer.transactional_id
            message = compat.ProduceRequest(name, _ALL_REPLICAS, REQUEST_TIMEOUT_MS, rows)
            for topic, partitions in (await cluster.send(node, message, "produce")).topics:
                for partition, code, offset, at_ms, *_ in partitions:
                    batch, count = request[tp := TopicPartition(topic, partition)]
                    if code in TOO_LARGE:
                        raise BatchTooLarge(code, topic, len(batch), count)
                    check(code, tp, "write")
                    ends[tp] = Written(offset + count, at_ms)

    await together(write(node, own) for node, own in cluster.by_leader(records).items())
    return ends


def _requests(
    records: dict[TopicPartition, Iterable[Outgoing]],
    producer: Producer | None,
    limits: Mapping[str, int],
) -> Iterator[dict[TopicPartition, tuple[bytearray, int]]]:
    """Kafka takes one batch per partition in a request."""
    batches = [
        _batches(tp, own, producer, limits.get(tp.topic, BATCH_BYTES))
        for tp, own in records.items()
    ]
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
    tp: TopicPartition, records: Iterable[Outgoing], producer: Producer | None, max_bytes: int
) -> Iterator[tuple[bytearray, int]]:
    at_ms, remaining = now_ms(), iter(records)
    first = next(remaining, None)
    while first:
        builder = compat.DefaultRecordBatchBuilder(2, 0, bool(producer), -1, -1, -1, max_bytes)
        append, size = builder.append, 1
        append(0, at_ms, *first)
        first = None
        for key, value, headers in remaining:
            if append(size, at_ms, key, value, headers) is None:
                first = key, value, headers
                break
            size += 1
        if producer:
            sequence = producer.sequences.get(tp, 0)
            builder.set_producer_state(producer.id, producer.epoch, sequence)
            producer.sequences[tp] = (sequence + size) % 2**31
        yield builder.build(), size
