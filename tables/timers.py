"""Timers: ordered keys, committed with the state that they guard.

Keys that come due in the same millisecond share one entry, which makes a timer nearly free.
The price is that a timer cannot be cancelled: its agent checks the state when it fires.
"""

from collections.abc import Iterator

from xxhash import xxh3_128_digest

from schemas.stored import Stored
from tables.moves import TimerRule
from tables.placement import on_own_partition
from tables.store import Readable, prefix_end
from tables.table import Table

KEYS_PER_ENTRY = 200
POLL = b"poll"
"""The key that an agent is given for a poll. See `Batch.poll`."""


class Due(Stored):
    keys: list[bytes]


def timer_table(name: str, *, compressed: bool = True) -> Table[Due]:
    """An entry holds many keys, so it belongs to no single hash."""
    return Table(name, Due, placement=on_own_partition, compressed=compressed)


class Timers:
    """One agent's queue of timers. Queues with different names can share a table.

    `moves` says where `belfry repartition` puts each key. It also serves the queues whose names
    are this one's, a slash and more.
    """

    def __init__(
        self,
        table: Table[Due],
        name: str,
        moves: TimerRule | None = None,
        *,
        is_polled: bool = False,
    ) -> None:
        self.table = table
        self.moves = moves
        self.is_polled = is_polled
        self.prefix = name.encode() + b"\0"

    def entries(self, due_ms: int, keys: list[bytes]) -> Iterator[tuple[bytes, bytes]]:
        for start in range(0, len(keys), KEYS_PER_ENTRY):
            value = self.table.encode(Due(keys[start : start + KEYS_PER_ENTRY]))
            yield self.key_at(due_ms) + xxh3_128_digest(value), value

    def key_at(self, due_ms: int) -> bytes:
        return self.prefix + due_ms.to_bytes(8)

    def due_ms_of(self, entry: bytes) -> int:
        return int.from_bytes(entry.removeprefix(self.prefix)[:8])

    def first_from(self, source: Readable, cursor: bytes) -> tuple[int, bytes, list[bytes]] | None:
        """The due time, entry key and timer keys of the earliest entry at or after `cursor`."""
        found = source.scan(cursor, prefix_end(self.prefix), 1)
        for entry, due in self.table.decode_all(dict(found)).items():
            return self.due_ms_of(entry), entry, due.keys
        return None
