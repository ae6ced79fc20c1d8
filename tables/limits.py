"""What each user and each address has lately been sent of the templates that have a `limit`."""

from schemas.limits import MAX_WINDOW_MS
from schemas.stored import Stored
from tables.table import Table


class RecentSends(Stored):
    template_id: str
    sends: list[tuple[int, int]]
    """The time of each, and a hash of its idempotency key, in order of time."""


# By the user's key or the address's fingerprint, and then a hash of the template's id.
RECENT_SENDS = Table("recent-sends", RecentSends, MAX_WINDOW_MS)
