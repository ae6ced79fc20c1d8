"""How entries move when the partition count changes, where their `placement` does not say."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from schemas.ids import hash_in_key
from schemas.moves import Hop
from schemas.stored import Stored
from schemas.topics import Topic

if TYPE_CHECKING:
    from tables.table import Table


class Move(Protocol):
    """What a table's rule may use."""

    old_count: int
    new_count: int

    def scan[V](
        self, table: Table[V], partition: int, prefix: bytes = b""
    ) -> Iterator[tuple[bytes, V]]:
        """A table's entries, in order, as they were on an old partition.

        It must have a rule or a `placement` of its own. The others are not kept at hand.
        """

    def post(self, topic: Topic, partition: int, value: Stored) -> None:
        """Leave a record on a new partition of an internal topic."""

    def once[R](self, compute: Callable[..., R], *arguments: Any) -> R:
        """`compute(move, *arguments)`, which is kept for later calls."""


type Entries[V] = Iterable[tuple[int, bytes, V]]
"""Each with its new partition and its key."""

type TableRule[V] = Callable[[bytes, Mapping[int, V], Move], Entries[V]]
"""Called once for each key, with its value on each old partition that has it, the newest last."""

type TimerRule = Callable[[bytes, Hop], Iterable[int]]
"""The new partitions on which to wake an agent with this key."""


def copy_to_all[V](key: bytes, copies: Mapping[int, V], move: Move) -> Entries[V]:
    """Every new partition gets the value that was written last."""
    *_, newest = copies.values()
    return ((number, key, newest) for number in range(move.new_count))


def discard[V](key: bytes, copies: Mapping[int, V], move: Move) -> Entries[V]:
    return ()


def merged[V](merge: Callable[[list[V]], V]) -> TableRule[V]:
    """A rule that gives every new partition one value, made of those of the old ones."""
    return lambda key, copies, move: copy_to_all(key, {0: merge([*copies.values()])}, move)


def timer_by_hash(key: bytes, hop: Hop) -> Iterable[int]:
    """For keys that start with their partition hash, as those from `key_for` and `id_key` do."""
    return (hash_in_key(key) % hop.new_count,)


def timer_everywhere(key: bytes, hop: Hop) -> Iterable[int]:
    return range(hop.new_count)
