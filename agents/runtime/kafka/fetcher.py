"""Keeps cursors supplied, with one long poll per broker."""

import asyncio
from collections.abc import Iterable

from agents.runtime.futures import together
from agents.runtime.kafka.cluster import Cluster, TopicPartition
from agents.runtime.kafka.cursor import Cursor
from schemas.times import now_ms

_LONG_POLL_MS = 500
# While a cursor is full, it may need a fetch at any moment and must not wait out a long poll.
_SHORT_POLL_MS = 15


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
        session, wait_ms = self._cluster.fetch_session(node, self._name), 0
        timed = [cursor for cursor in cursors.values() if cursor.is_timed]
        while cursors:
            wanted = {tp: each.fetch_offset for tp, each in cursors.items() if each.needs_fetch}
            if not wanted:
                await asyncio.sleep(_SHORT_POLL_MS / 1000)
                continue
            if len(wanted) < len(cursors):
                wait_ms = min(wait_ms, _SHORT_POLL_MS)
            asked_ms = now_ms()
            for fetched in await session.fetch(wanted, wait_ms):
                if cursor := cursors.get(fetched.tp):
                    cursor.receive(fetched)
            wait_ms = _LONG_POLL_MS
            for cursor in timed:
                if cursor.tp in wanted:
                    cursor.confirm_end(asked_ms)
