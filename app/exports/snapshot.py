"""A copy of some tables, read from their changelogs into a temporary file. It needs no worker."""

import sqlite3
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import aclosing

from agents.runtime.kafka.cluster import Cluster, extent
from schemas.settings import Settings
from schemas.topics import Topic
from tables.store import Record
from tables.table import Table


class Scratch:
    """A sorted map of bytes on disk, so that memory does not grow with it. It leaves no file."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.execute("PRAGMA journal_mode = OFF")
        self._db.execute("PRAGMA cache_size = -32000")
        self._db.execute("CREATE TABLE entries (key BLOB PRIMARY KEY, value BLOB)")

    def update(self, entries: Iterable[tuple[bytes, bytes | None]]) -> None:
        """A value of None removes its key."""
        self._db.executemany("REPLACE INTO entries VALUES (?, ?)", entries)

    def get(self, key: bytes) -> bytes | None:
        row = self._db.execute("SELECT value FROM entries WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def __iter__(self) -> Iterator[tuple[bytes, bytes]]:
        return self._db.execute("SELECT * FROM entries WHERE value NOT NULL ORDER BY key")

    def close(self) -> None:
        self._db.close()


class Snapshot:
    def __init__(self, cluster: Cluster, settings: Settings, generation: int) -> None:
        self._cluster, self._settings, self._generation = cluster, settings, generation
        self._opened: list[Scratch] = []

    def scratch(self) -> Scratch:
        self._opened.append(Scratch())
        return self._opened[-1]

    async def copy[V](self, table: Table[V]) -> Copy[V]:
        entries = self.scratch()
        async for records in self.read(table.changelog):
            entries.update((record.key or b"", record.value) for record in records)
        return Copy(table, entries)

    async def read(self, topic: Topic) -> AsyncIterator[list[Record]]:
        """All that has been committed to the topic by now."""
        spans = await extent(self._cluster, topic.name_in(self._settings, self._generation))
        for tp, span in spans.items():  # One at a time, since each partition's fetch is buffered.
            async with aclosing(self._cluster.read({tp: span})) as runs:
                async for _, records, _ in runs:
                    yield records

    def close(self) -> None:
        for each in self._opened:
            each.close()


class Copy[V]:
    """A table's entries in the order of their keys, whatever the partition count."""

    def __init__(self, table: Table[V], entries: Scratch) -> None:
        self._table, self._entries = table, entries

    def __iter__(self) -> Iterator[tuple[bytes, V]]:
        for key, raw in self._entries:
            yield key, self._table.decode_all({key: raw})[key]
