"""Keeps cursors supplied, with one long poll per broker.

aiokafka's consumer builds an object per record, lets one full partition delay the rest, and
must be sought back after every failure. This fetches whole batches from offsets that we own.
"""

import asyncio
from collections.abc import Iterable
from typing import Any

from agents.runtime.futures import together
from agents.runtime.kafka import compat
from agents.runtime.kafka.cluster import Cluster, TopicPartition, by_topic, check
from agents.runtime.kafka.cursor import Cursor
from schemas.times import now_ms

_LONG_POLL_MS = 500
# While a cursor is full, it may need a fetch at any moment and must not wait out a long poll.
_SHORT_POLL_MS = 15
_PARTITION_BYTES = 1 << 20
_LEAST_REPLY_BYTES, _REPLY_BYTES = 1, 8 << 20
_NOT_A_REPLICA, _READ_COMMITTED, _ANY_RACK = -1, 1, ""
_SESSION_LOST = (70, 71)  # FETCH_SESSION_ID_NOT_FOUND, INVALID_FETCH_SESSION_EPOCH


class Fetcher:
    """Each has connections of its own, so that one lane's backlog never delays another's."""

    def __init__(self, cluster: Cluster, name: str, cursors: Iterable[Cursor]) -> None:
        self._cluster = cluster
        self._name = name
        self._by_node = cluster.by_leader({cursor.tp: cursor for cursor in cursors})

    def drop(self, cursor: Cursor) -> None:
        for cursors in self._by_node.values():
            cursors.pop(cursor.tp, None)

    async def run(self) -> None:
        await together(self._poll(node, cursors) for node, cursors in self._by_node.items())

    async def _poll(self, node: int, cursors: dict[TopicPartition, Cursor]) -> None:
        session, wait_ms = _FetchSession(), 0
        timed = [cursor for cursor in cursors.values() if cursor.is_timed]
        while cursors:
            wanted = {tp: each.fetch_offset for tp, each in cursors.items() if each.needs_fetch}
            if not wanted:
                await asyncio.sleep(_SHORT_POLL_MS / 1000)
                continue
            if len(wanted) < len(cursors):
                wait_ms = min(wait_ms, _SHORT_POLL_MS)
            asked_ms = now_ms()
            reply = await self._cluster.send(node, session.request(wanted, wait_ms), self._name)
            wait_ms = _LONG_POLL_MS
            if reply.error_code in _SESSION_LOST:
                session = _FetchSession()
                continue
            check(reply.error_code, f"a fetch from broker {node}")
            session.accept(reply.session_id)
            for topic, partitions in reply.topics:
                for partition, code, end, _, _, aborted, _, data in partitions:
                    tp = TopicPartition(topic, partition)
                    check(code, tp, "read")
                    if tp in wanted and tp in cursors:
                        cursors[tp].receive(data, aborted, end)
            for cursor in timed:
                if cursor.tp in wanted:
                    cursor.confirm_end(asked_ms)


class _FetchSession:
    """The broker remembers our offsets (KIP-227), so idle partitions cost nothing per fetch."""

    def __init__(self) -> None:
        self._id = self._epoch = 0
        self._known: dict[TopicPartition, int] = {}

    def request(self, wanted: dict[TopicPartition, int], wait_ms: int) -> Any:
        moved = {
            tp: (tp.partition, -1, offset, -1, _PARTITION_BYTES)
            for tp, offset in wanted.items() - self._known.items()
        }
        forgotten = {tp: tp.partition for tp in self._known.keys() - wanted.keys()}
        self._known = wanted
        return compat.SessionFetchRequest(
            _NOT_A_REPLICA,
            wait_ms,
            _LEAST_REPLY_BYTES,
            _REPLY_BYTES,
            _READ_COMMITTED,
            self._id,
            self._epoch,
            by_topic(moved),
            by_topic(forgotten),
            _ANY_RACK,
        )

    def accept(self, session_id: int) -> None:
        if session_id:
            self._id, self._epoch = session_id, self._epoch % (2**31 - 1) + 1
        else:  # The broker has no room for a session, so every request must be a full one.
            self._id, self._epoch, self._known = 0, 0, {}
