"""A table's definition: its name, what it holds, for how long and on which partition."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol

import msgspec

from schemas.errors import BelfryError, Unavailable
from schemas.times import DAY_MS
from schemas.topics import Topic
from tables.moves import TableRule
from tables.placement import Placement, by_key_hash
from tables.store import Changes, Readable, Record

# A disk that is away for longer may have missed a deletion, and is rebuilt.
TOMBSTONE_LIFE_MS = DAY_MS


class StorageError(BelfryError):
    """The disk, or what is on it, cannot be used. No record is to blame, so the worker stops."""


class Corrupted(StorageError, Unavailable):
    """One table's files are damaged. Its changelog can rebuild them."""

    def __init__(self, table: str) -> None:
        super().__init__(f"This worker's copy of the table {table} is corrupt.")
        self.table = table


class Table[V]:
    """Keys are bytes. With `retention_ms`, a key may vanish that long after its last write.

    It may also linger, so a value whose age matters records its own expiry.

    `belfry repartition` moves every entry by the rule `moves`, or else by its `placement`. A table
    with entries that are on their own partition needs a rule.
    """

    encode: Callable[[V], bytes]
    derived = False
    """Then no agent writes it: it is made in the background from a topic that they write."""

    def __init__(
        self,
        name: str,
        kind: type[V],
        retention_ms: int | None = None,
        placement: Placement[V] = by_key_hash,
        *,
        compressed: bool = True,
        moves: TableRule[V] | None = None,
    ) -> None:
        self.name = name
        self.placement = placement
        self.moves = moves
        self.retention_ms = retention_ms
        self.encode = msgspec.msgpack.Encoder().encode
        self.decode: Callable[[bytes], V] = msgspec.msgpack.Decoder(kind).decode
        self.changelog = Topic(
            f"{name}-changelog", config=_changelog_config(retention_ms), compressed=compressed
        )

    def replay(self, store: Readable, records: Iterable[Record]) -> Changes:
        """The changes that these records of the changelog stand for."""
        return {record.key or b"": record.value for record in records}

    def decode_all(self, encoded: dict[bytes, bytes]) -> dict[bytes, V]:
        try:
            return dict(zip(encoded, map(self.decode, encoded.values()), strict=True))
        except msgspec.DecodeError as error:
            raise Unavailable(
                f"Cannot read table {self.name}; did a newer release write it? ({error})"
            ) from None


class State(Protocol):
    """One partition's tables, as an agent's batch offers them."""

    now_ms: int

    def load[V](self, table: Table[V], keys: Iterable[bytes]) -> dict[bytes, V]: ...
    def load_encoded(self, table: Table[Any], keys: list[bytes]) -> dict[bytes, bytes]: ...
    def put_encoded(self, table: Table[Any], values: Iterable[tuple[bytes, bytes]]) -> None: ...
    def get[V](self, table: Table[V], key: bytes) -> V | None: ...
    def scan[V](
        self, table: Table[V], prefix: bytes, start: bytes = b""
    ) -> Iterator[tuple[bytes, V]]: ...
    def keys(self, table: Table[Any], prefix: bytes, limit: int) -> list[bytes]: ...
    def put[V](self, table: Table[V], key: bytes, value: V) -> None: ...
    def put_all[V](self, table: Table[V], values: Mapping[bytes, V]) -> None: ...
    def delete(self, table: Table[Any], key: bytes) -> None: ...


def _changelog_config(retention_ms: int | None) -> dict[str, str]:
    config = {
        "cleanup.policy": "compact",
        "delete.retention.ms": str(TOMBSTONE_LIFE_MS),
        # Bounds how long the log keeps a value that was overwritten or deleted.
        "max.compaction.lag.ms": str(DAY_MS),
        # The open segment is never compacted, and a restore has to read all of it.
        "segment.bytes": str(128 << 20),
    }
    if retention_ms is not None:
        config |= {"cleanup.policy": "compact,delete", "retention.ms": str(retention_ms)}
    return config
