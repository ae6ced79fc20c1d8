"""The progress of erasures."""

from typing import Literal

from schemas.stored import Stored
from tables.groups import Person
from tables.placement import on_own_partition
from tables.table import Table
from tables.timers import Timers, timer_table

Phase = Literal["resting", "people", "groups", "rows", "answering"]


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


SWEEPS = Table("sweeps", Sweep, placement=on_own_partition)
REQUESTED = Table("erasures-requested", Requested, placement=on_own_partition)
DEPARTED = Table("erasures-departed", Departed)
AWAITED = Table("erasures-awaited", Awaited)
SWEEP_TIMERS = Timers(timer_table("sweep-timers"), "")
