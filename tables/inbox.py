"""Inbox rows, and each user's list of them."""

from msgspec import field
from xxhash import xxh3_64_intdigest

from schemas.content import Content, Priority
from schemas.deliveries import NotificationMeta
from schemas.ids import ID_ALPHABET
from schemas.stored import Stored
from tables.table import Table

# A row's flags. The first two are kept in `Index.slots`, and the others in `Index.marks`.
UNREAD, HIDDEN = 1, 2
FLAG_BITS = 2
SEEN, ARCHIVED = 4, 8
WAS_READ = 16
"""It has been read since its latest news, even if it is unread again."""
# 25 of an id's 48 random bits. The rest tell one group's updates of one millisecond apart.
ID_SUFFIX_LENGTH = 5


class Row(Stored):
    id: str
    user_id: str
    template_id: str
    content: Content | None
    """None once it is withdrawn. The row stays, so that an older version cannot bring it back."""
    updated_ms: int
    collapse_key: str | None = None
    version: int = 0
    alerted_version: int = 0
    params: bytes = b"{}"
    """JSON."""
    actors: dict[str, str] = field(default_factory=dict)
    data_by: str | None = None
    about: NotificationMeta | None = None
    """The notification that reading it is reported on: for a group, the first that is unread."""
    actor_data: dict[str, bytes] | None = None
    """For some of `actors`, the JSON `data` of their own event."""
    pending_id: str | None = None
    """For a group, the latest of its alerts that had steps to wait for."""


class Index(Stored):
    slots: dict[int, int] = field(default_factory=dict)
    """For each row, oldest first, its place in the order of updates, and its flags."""
    unread: int = 0
    last_place: int = 0
    classes: dict[int, Priority] | None = None
    """By slot, the class of each row that is not a group's. Format 1 has None here."""
    marks: dict[int, int] | None = None
    """By slot, the flags that `slots` has no room for."""


INBOXES = Table("inboxes", Index)
ROWS = Table("inbox-rows", Row)


def slot_for(name: str) -> int:
    """`name` is the row's collapse key, or its id if it has none."""
    return xxh3_64_intdigest(name.encode())


def id_suffix(slot: int) -> str:
    """What the id of each of a group's updates ends with, so that any of them leads to its row."""
    digit = ID_ALPHABET
    return (
        f"{digit[slot & 31]}{digit[slot >> 5 & 31]}{digit[slot >> 10 & 31]}"
        f"{digit[slot >> 15 & 31]}{digit[slot >> 20 & 31]}"
    )


def row_key(user_key: bytes, slot: int) -> bytes:
    return user_key + slot.to_bytes(8)
