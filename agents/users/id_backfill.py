"""Gives each user of format 1 their `id`, which `everyone` and exports need.

That format kept only a digest of the id with the user. The id itself is with each address that they
hold and each row of their inbox. So each partition reads those once, and sends each id home as news
of no address, on which its user is saved.
"""

from collections.abc import Callable
from typing import Any

from agents.runtime.batch import Batch
from schemas.ids import hash_of
from schemas.messages import AddressNews
from schemas.times import MINUTE_MS
from schemas.topics import ADDRESS_NEWS
from tables.addresses import ADDRESSES, HOLDERS
from tables.inbox import ROWS
from tables.migrations import MIGRATIONS, Migration
from tables.table import Table

_KEY = b"user-ids"
_PAGE_SIZE = 500
# For the other partitions to finish, and their news to arrive.
_SETTLING_MS = 5 * MINUTE_MS
SOURCES: list[tuple[Table[Any], Callable[[Any], str | None]]] = [
    (HOLDERS, lambda holder: holder.user_id),
    (ADDRESSES, lambda address: address.sole_holder and address.sole_holder[0]),
    (ROWS, lambda row: row.user_id),
]
TABLES = (MIGRATIONS, *(table for table, _ in SOURCES))
OUTPUTS = (ADDRESS_NEWS,)


def advance(batch: Batch) -> bool:
    """Do one page, and say whether more are left."""
    progress = batch.get(MIGRATIONS, _KEY) or Migration()
    if progress.done_ms:
        return False
    table, id_in = SOURCES[progress.stage]
    page, progress.cursor = batch.page(table, progress.cursor, _PAGE_SIZE)
    for user_id in dict.fromkeys(filter(None, (id_in(value) for _, value in page))):
        batch.post(ADDRESS_NEWS, hash_of(user_id), AddressNews(user_id, b"", "usable", 0))
    if not progress.cursor:
        progress.stage += 1
    progress.done_ms = batch.now_ms if progress.stage == len(SOURCES) else 0
    batch.put(MIGRATIONS, _KEY, progress)
    return not progress.done_ms


def is_under_way(batch: Batch) -> bool:
    """Whether a user who has no id may yet be given one."""
    progress = batch.get(MIGRATIONS, _KEY)
    return not (progress and 0 < progress.done_ms <= batch.now_ms - _SETTLING_MS)
