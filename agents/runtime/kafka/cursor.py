"""A reader's place in one partition, and the committed records fetched beyond it."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from agents.runtime.batch import NEVER_MS
from agents.runtime.kafka.cluster import Fetched, RecordBatch, TopicPartition
from schemas.times import now_ms
from tables.store import PlainRecord, Record

# Fetching stops at this much unread data, so a backlog waits in Kafka.
BUFFER_BYTES = 1 << 20


class Cursor:
    def __init__(self, tp: TopicPartition, offset: int, on_fetch: Callable[[], None]) -> None:
        self.tp = tp
        self.offset = offset
        """Everything before this has been taken."""
        self.fetch_offset = offset
        self.end = -1
        """The high-water mark at the last fetch, which counts open transactions too."""
        self.leader_epoch = -1
        """The epoch of the leader that vouched for `offset`, if that is known."""
        self.is_timed = False
        """Whether the fetcher keeps `read_until_ms` current, which costs a little at each fetch."""
        self._on_fetch = on_fetch
        # Batches stay packed until they are needed. Each carries its share of the fetch's size,
        # and the time of the fetch.
        self._batches: deque[tuple[RecordBatch, float, int]] = deque()
        self._unpacked: list[Any] = []
        self._buffered_bytes = 0.0
        self._read_until_ms = 0
        self._goal: tuple[int, int] | None = None

    @property
    def needs_fetch(self) -> bool:
        return self._buffered_bytes < BUFFER_BYTES

    @property
    def pending(self) -> bool:
        """Whether `take` would move the offset, if only past transaction markers."""
        return self.offset < self.fetch_offset

    @property
    def caught_up(self) -> bool:
        return 0 <= self.end <= self.offset

    @property
    def read_until_ms(self) -> int:
        """All that had reached the partition by this time has been taken."""
        if self._goal and self.offset >= self._goal[0]:
            self._read_until_ms, self._goal = self._goal[1], None
        return self._read_until_ms

    def confirm_end(self, asked_ms: int) -> None:
        """A fetch that was sent at `asked_ms` has shown that `end` is the high-water mark."""
        if self.read_until_ms < asked_ms and not self._goal and self.end >= 0:
            self._goal = self.end, asked_ms

    def has_any(self, fetched_before_ms: int) -> bool:
        is_too_new = self._batches and self._batches[0][2] >= fetched_before_ms
        return self.pending and bool(self._unpacked or not is_too_new)

    def receive(self, fetched: Fetched) -> None:
        _, batches, size, self.fetch_offset, self.end, self.leader_epoch = fetched
        if batches:
            at_ms = now_ms()
            self._batches.extend((batch, size / len(batches), at_ms) for batch in batches)
            self._buffered_bytes += size
        self._on_fetch()

    def take(self, limit: int, fetched_before_ms: int = NEVER_MS) -> list[Record]:
        records = self._unpacked
        while len(records) < limit and self._batches and self._batches[0][2] < fetched_before_ms:
            batch, size, _ = self._batches.popleft()
            self._buffered_bytes -= size
            unpacked = unpack(batch)
            if batch.base_offset < self.offset:  # A fetch can begin in the middle of a batch.
                unpacked = [record for record in unpacked if record.offset >= self.offset]
            records += unpacked
        self._unpacked = records[limit:]
        del records[limit:]
        if self._unpacked:
            self.offset = self._unpacked[0].offset
        elif self._batches:
            self.offset = max(self.offset, self._batches[0][0].base_offset)
        else:
            self.offset = self.fetch_offset
        return records

    def put_back(self, records: Sequence[Record]) -> None:
        """Undo the taking of these, the last that were taken."""
        if records:
            self._unpacked[:0] = records
            self.offset = self._unpacked[0].offset


def unpack(batch: RecordBatch) -> list[Any]:
    records: list[Any] = []
    try:
        records.extend(batch)
    except UnicodeDecodeError:
        # A header's name is not text, and the parser cannot get past it. These go to the dead
        # letters with their offsets, as empty records.
        first = records[-1].offset + 1 if records else batch.base_offset
        records += [PlainRecord(at, 0, None, None) for at in range(first, batch.next_offset)]
    return records
