"""Fetches whole record batches, which stay packed until an agent needs them."""

from collections.abc import Mapping
from typing import Any

from aiokafka.errors import CorruptRecordException
from aiokafka.record.memory_records import MemoryRecords

from agents.runtime.kafka.cluster import Fetched, TopicPartition
from agents.runtime.kafka.errors import check
from agents.runtime.kafka.internals.connection import NOT_A_REPLICA, Connection, by_topic
from agents.runtime.kafka.internals.protocol import SessionFetchRequest

_PARTITION_BYTES = 1 << 20
_LEAST_REPLY_BYTES, _REPLY_BYTES = 1, 8 << 20
_READ_COMMITTED, _ANY_RACK = 1, ""
_SESSION_LOST = (70, 71)  # FETCH_SESSION_ID_NOT_FOUND, INVALID_FETCH_SESSION_EPOCH
_ABORT_MARKER = b"\0\0\0\0"


class IncrementalFetch:
    """The broker remembers our offsets (KIP-227), so idle partitions cost nothing per fetch."""

    def __init__(self, connection: Connection, node: int, name: str) -> None:
        self._connection, self._node, self._name = connection, node, name
        # Named in each fetch, so that the broker refuses once the partition has a new leader.
        self._leader_epochs = dict(connection.epochs)
        self._id = self._epoch = 0
        self._known: Mapping[TopicPartition, int] = {}

    async def fetch(self, offsets: Mapping[TopicPartition, int], wait_ms: int) -> list[Fetched]:
        reply = await self._ask(offsets, wait_ms)
        # A throttled fetch is answered with nothing, which must not pass for "no news".
        while reply.error_code in _SESSION_LOST or (reply.throttle_time_ms and not reply.topics):
            reply = await self._ask(offsets, wait_ms)
        check(reply.error_code, f"a fetch from broker {self._node}")
        found = []
        for topic, partitions in reply.topics:
            for partition, code, end, _, _, aborted, _, data in partitions:
                check(code, topic, "read")
                if (tp := TopicPartition(topic, partition)) in offsets:
                    batches, after = _committed(tp, data, aborted) if data else ([], 0)
                    size, after = len(data) if batches else 0, max(after, offsets[tp])
                    found.append(Fetched(tp, batches, size, after, end, self._leader_epochs[tp]))
        return found

    async def _ask(self, offsets: Mapping[TopicPartition, int], wait_ms: int) -> Any:
        moved = {
            tp: (tp.partition, self._leader_epochs[tp], offset, -1, _PARTITION_BYTES)
            for tp, offset in offsets.items() - self._known.items()
        }
        forgotten = {tp: tp.partition for tp in self._known.keys() - offsets.keys()}
        limits = wait_ms, _LEAST_REPLY_BYTES, _REPLY_BYTES, _READ_COMMITTED
        changes = self._id, self._epoch, by_topic(moved), by_topic(forgotten)
        request = SessionFetchRequest(NOT_A_REPLICA, *limits, *changes, _ANY_RACK)
        reply = await self._connection.send(self._node, request, self._name)
        if reply.session_id and not reply.error_code:
            self._id, self._epoch = reply.session_id, self._epoch % (2**31 - 1) + 1
            self._known = offsets
        else:  # The session is lost, or the broker has no room for one.
            self._id, self._epoch, self._known = 0, 0, {}
        return reply


def _committed(tp: TopicPartition, data: bytes, aborted: Any) -> tuple[list[Any], int]:
    """The batches that are neither markers nor aborted, and the offset after all that were there.

    `aborted` holds the producer and the first offset of each aborted transaction.
    """
    aborted = sorted(aborted or [], key=lambda row: -row[1])
    kept, aborting, batches, after = [], set[int](), MemoryRecords(data), 0
    while batch := batches.next_batch():
        if not batch.validate_crc():
            raise CorruptRecordException(f"Bad checksum in {tp}")
        after = batch.next_offset
        while aborted and aborted[-1][1] < after:
            aborting.add(aborted.pop()[0])
        if batch.is_control_batch:
            # Compaction can leave a marker's batch empty.
            if aborting and any(marker.key == _ABORT_MARKER for marker in batch):
                aborting.discard(batch.producer_id)
        elif not (aborting and batch.is_transactional and batch.producer_id in aborting):
            kept.append(batch)
    return kept, after
