"""The progress of erasures."""

from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from schemas.ids import hash_in_key
from schemas.messages import Erasure
from schemas.moves import Hop
from schemas.stored import Stored
from schemas.topics import ERASURES
from tables.groups import PREFIX_BYTES, GroupTables, Person
from tables.moves import Entries, Move, discard
from tables.placement import on_own_partition
from tables.store import prefix_end
from tables.table import Table
from tables.timers import Timers, timer_table

Phase = Literal["resting", "people", "groups", "rows", "answering"]
SWEEP = b"sweep"
"""The key of a partition's `Sweep`, and of its timer."""
THEN_USER = b" "
"""Any other timer ends a marker's life, and is its key, this, and its user's key."""


class Sweep(Stored):
    """One pass over a partition. It serves every request that came before it began."""

    phase: Phase = "resting"
    cursor: bytes = b""
    requests: int = 0
    """How many have ever come. Each is stored under its number until it is answered."""
    covers: int = 0
    due_ms: int = 0
    departed_cursor: bytes = b""
    """How far the group at `cursor` has got through its departed people."""


class Requested(Stored):
    marker: int
    user_key: bytes


class Departed(Stored):
    """People taken from the people table, whose group has yet to be told.

    The key starts with the group's `overflow`.
    """

    people: dict[str, Person]


class Awaited(Stored):
    """On the user's own partition, until every partition has swept."""

    user_id: str
    partitions: int
    has_inbox: bool = False
    """It was still being restored, so the sweeper is to erase it."""


def erasure_marker(user_id: str) -> int:
    return xxh3_64_intdigest(user_id.encode())


def _ask_again(key: bytes, copies: Mapping[int, Awaited], move: Move) -> Entries[Awaited]:
    """Sweeps do not move. Every new partition starts one for each erasure that is still open."""
    (awaited,) = copies.values()
    for number in range(move.new_count):
        move.post(ERASURES, number, Erasure("request", erasure_marker(awaited.user_id), key))
    yield hash_in_key(key) % move.new_count, key, replace(awaited, partitions=move.new_count)


def _move_departed(key: bytes, copies: Mapping[int, Departed], move: Move) -> Entries[Departed]:
    """Leave out those whose group has been told, or the new sweep would discount them again."""
    ((partition, departed),) = copies.items()
    sweep = dict(move.scan(SWEEPS, partition)).get(SWEEP, Sweep())
    if sweep.phase in ("rows", "answering"):
        return
    if sweep.phase == "groups":
        told_until = move.once(_told_until, partition, sweep.cursor, sweep.departed_cursor)
        if key < told_until.get(key[:PREFIX_BYTES], b""):
            return
    yield hash_in_key(key) % move.new_count, key, departed


def _told_until(move: Move, partition: int, cursor: bytes, within: bytes) -> dict[bytes, bytes]:
    """By each swept group's `overflow`, the first key of the departed that it was not told of."""
    found = {}
    for key, group in move.scan(GroupTables(0).groups, partition):
        if key > cursor:
            break
        if (prefix := group.overflow) and any(move.scan(DEPARTED, partition, prefix)):
            found[prefix] = prefix_end(prefix) if key < cursor else within and prefix + within
    return found


def _move_timer(key: bytes, hop: Hop) -> Iterable[int]:
    return () if key == SWEEP else (hash_in_key(key.partition(THEN_USER)[2]) % hop.new_count,)


SWEEPS = Table("sweeps", Sweep, placement=on_own_partition, moves=discard)
REQUESTED = Table("erasures-requested", Requested, placement=on_own_partition, moves=discard)
DEPARTED = Table("erasures-departed", Departed, moves=_move_departed)
AWAITED = Table("erasures-awaited", Awaited, moves=_ask_again)
SWEEP_TIMERS = Timers(timer_table("sweep-timers"), "", _move_timer)
