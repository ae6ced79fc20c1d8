"""Ordered keys and values: in memory, or as uncommitted changes over something else."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple, Protocol

from sortedcontainers import SortedDict, SortedList

Changes = dict[bytes, bytes | None]
"""New values by key. None deletes."""


class Position(NamedTuple):
    """How much of its changelog a store holds, and when that was last true."""

    offset: int
    at_ms: int


class Record(Protocol):
    @property
    def offset(self) -> int | None: ...
    @property
    def timestamp(self) -> int: ...
    @property
    def key(self) -> bytes | None: ...
    @property
    def value(self) -> bytes | None: ...
    @property
    def headers(self) -> Sequence[tuple[str, bytes | None]]: ...


class PlainRecord(NamedTuple):
    offset: int | None
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]] = ()


class Readable(Protocol):
    def get_many(self, keys: list[bytes]) -> dict[bytes, bytes]:
        """The values of those keys that exist. No value is empty."""

    def scan(self, start: bytes, stop: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        """The first `limit` entries from `start` up to, but not including, `stop`."""


class Store(Readable, Protocol):
    """One partition of one table. It holds only what Kafka has committed."""

    def position(self) -> Position | None: ...

    def write(self, changes: Mapping[bytes, bytes | None], position: Position) -> None:
        """Apply the changes and the position together, or not at all."""

    def wipe(self) -> None: ...


def prefix_end(prefix: bytes) -> bytes:
    """A key above every key that starts with `prefix`, and below all later ones."""
    kept = prefix.rstrip(b"\xff")
    return kept[:-1] + bytes([kept[-1] + 1]) if kept else b"\xff" * 64


class MemoryStore:
    def __init__(self) -> None:
        self._entries = SortedDict()
        self._position: Position | None = None

    def get_many(self, keys: list[bytes]) -> dict[bytes, bytes]:
        return {key: self._entries[key] for key in keys if key in self._entries}

    def scan(self, start: bytes, stop: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        keys = islice(self._entries.irange(start, stop, inclusive=(True, False)), limit)
        return [(key, self._entries[key]) for key in keys]

    def position(self) -> Position | None:
        return self._position

    def write(self, changes: Mapping[bytes, bytes | None], position: Position) -> None:
        for key, value in changes.items():
            if value is None:
                self._entries.pop(key, None)
            else:
                self._entries[key] = value
        self._position = position

    def wipe(self) -> None:
        self._entries.clear()
        self._position = None


class Overlay:
    """Changes that readers see on top of `base`, which they leave untouched."""

    def __init__(self, base: Readable) -> None:
        self.changes: Changes = {}
        self.base = base
        self._order: SortedList | None = None

    def get_many(self, keys: list[bytes]) -> dict[bytes, bytes]:
        changes = self.changes
        changed = changes.keys() & keys if changes else ()
        if not changed:
            return self.base.get_many(keys)
        found = self.base.get_many([key for key in keys if key not in changed])
        for key in filter(changed.__contains__, keys):  # A set's order differs between runs.
            if value := changes[key]:
                found[key] = value
        return found

    def scan(self, start: bytes, stop: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        if not self.changes:
            return self.base.scan(start, stop, limit)
        entries: list[tuple[bytes, bytes]] = []
        size = limit
        while len(entries) < limit and start < stop:
            page = self.base.scan(start, stop, size)
            page_stop = page[-1][0] + b"\0" if len(page) == size else stop
            merged: Changes = dict(page)
            merged.update((key, self.changes[key]) for key in self._changed(start, page_stop))
            entries += sorted((key, value) for key, value in merged.items() if value is not None)
            start, size = page_stop, size * 4  # Or a run of deletions takes a scan for each.
        return entries[:limit]

    def _changed(self, start: bytes, stop: bytes) -> Iterable[bytes]:
        # Most overlays are never scanned, so keys are put in order only on demand.
        if self._order is None:
            self._order = SortedList()
        self._order.update(islice(reversed(self.changes), len(self.changes) - len(self._order)))
        keys: Iterable[bytes] = self._order.irange(start, stop, inclusive=(True, False))
        return keys
