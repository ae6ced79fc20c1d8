"""How far each partition has got with bringing an earlier format's data up to date."""

from collections.abc import Mapping

from schemas.stored import Stored
from tables.moves import Entries, Move, copy_to_all
from tables.placement import on_own_partition
from tables.table import Table


class Migration(Stored):
    stage: int = 0
    cursor: bytes = b""
    done_ms: int = 0


def _move(key: bytes, copies: Mapping[int, Migration], move: Move) -> Entries[Migration]:
    """Unless every partition had finished, it starts again."""
    is_done = sum(each.done_ms > 0 for each in copies.values()) == move.old_count
    return copy_to_all(key, copies, move) if is_done else ()


MIGRATIONS = Table("migrations", Migration, placement=on_own_partition, moves=_move)
