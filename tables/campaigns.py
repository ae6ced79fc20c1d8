"""Each campaign's totals. A partition counts its own users', and a reader adds them up."""

from collections import Counter
from collections.abc import Iterable, Mapping

from schemas.ids import hash_in_key
from schemas.stored import Stored
from schemas.times import DAY_MS
from tables.moves import Entries, Move
from tables.placement import on_own_partition
from tables.table import Table

WHOLE = ""
"""In place of a channel, for a notification as a whole."""
ACCEPTED, EMPTY = "accepted", "empty"
"""In place of a status: the notifications admitted, and the requests that found no member."""
REACTIONS = ("read", "opened", "clicked")
"""These follow a delivery's outcome, and are counted beside it."""


class Totals(Stored):
    campaign_id: str
    started_ms: int
    updated_ms: int
    counts: dict[str, dict[str, int]]
    """By channel and then status, how many have that status now."""
    submitted_ms: int = 0
    """When its latest request was made. A cancel covers only the requests before it."""


def total_of(parts: Iterable[Totals]) -> Totals:
    """`parts` are one campaign's, and at least one."""
    parts, counts = list(parts), dict[str, Counter[str]]()
    for part in parts:
        for channel, by_status in part.counts.items():
            counts.setdefault(channel, Counter()).update(by_status)
    return Totals(
        parts[0].campaign_id,
        min(part.started_ms for part in parts),
        max(part.updated_ms for part in parts),
        {channel: {s: n for s, n in each.items() if n} for channel, each in counts.items()},
        max(part.submitted_ms for part in parts),
    )


def _move(key: bytes, copies: Mapping[int, Totals], move: Move) -> Entries[Totals]:
    yield hash_in_key(key) % move.new_count, key, total_of(copies.values())


CAMPAIGNS = Table("campaigns", Totals, 90 * DAY_MS, on_own_partition, moves=_move)
