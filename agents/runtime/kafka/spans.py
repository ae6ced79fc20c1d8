"""Reads one partition at a time, from one offset to another, on the cluster's own connections."""

import asyncio
from collections.abc import AsyncIterator

from agents.runtime.kafka.cluster import (
    REQUEST_TIMEOUT_MS,
    Cluster,
    FetchSession,
    RecordBatch,
    TopicPartition,
)
from agents.runtime.kafka.cursor import unpack
from tables.store import Record

_WAIT_MS = 100


class SpanReader:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._sessions: dict[int, FetchSession] = {}

    async def batches(self, tp: TopicPartition, span: range) -> AsyncIterator[RecordBatch]:
        """The committed ones. It waits some seconds for an open transaction, then times out."""
        (broker,), offset = self._cluster.by_leader({tp: None}), span.start
        if broker not in self._sessions:
            self._sessions[broker] = self._cluster.fetch_session(broker, "spans")
        while offset < span.stop:
            async with asyncio.timeout(REQUEST_TIMEOUT_MS / 1000):
                found = None
                while not (found and found[0].next_offset > offset):
                    found = await self._sessions[broker].fetch({tp: offset}, _WAIT_MS)
            offset = found[0].next_offset
            for batch in found[0].batches:
                if batch.base_offset < span.stop:
                    yield batch

    async def records(self, tp: TopicPartition, span: range) -> AsyncIterator[list[Record]]:
        async for batch in self.batches(tp, span):
            records = unpack(batch)
            if batch.base_offset < span.start or batch.next_offset > span.stop:
                records = [record for record in records if record.offset in span]
            if records:
                yield records
