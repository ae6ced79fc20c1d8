"""The dead letters that have been replayed, by the hash of each."""

from schemas.stored import Stored
from schemas.times import DAY_MS
from tables.moves import copy_to_all
from tables.placement import on_own_partition
from tables.table import Table


class Replayed(Stored):
    at_ms: int


# Outlives the dead letters themselves. A request's letter is recorded on its user's partition, and
# any other on its own hash's, so the key alone does not say where it is.
REPLAYED = Table("replayed", Replayed, 62 * DAY_MS, on_own_partition, moves=copy_to_all)
