"""Where a table's entries live, for whatever must move them to other partitions or export them."""

from collections.abc import Callable
from enum import Enum

from schemas.ids import hash_in_key


class Unhashed(Enum):
    EVERY_PARTITION = "every partition"
    """Each partition has a copy."""
    OWN_PARTITION = "own partition"
    """It describes the partition that wrote it, and its key does not say which that was."""


type Placement[V] = Callable[[bytes, V], int | Unhashed]
"""For a key and its value, the partition hash that chooses its partition, if one does."""


def by_key_hash(key: bytes, value: object) -> int:
    """The key starts with its partition hash, as one from `key_for` or `id_key` does."""
    return hash_in_key(key)


def on_own_partition(key: bytes, value: object) -> Unhashed:
    return Unhashed.OWN_PARTITION
