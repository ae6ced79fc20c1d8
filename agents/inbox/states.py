"""Decides what a reader's action does to a row, and which rows a name stands for.

A row goes from unseen to seen, read and archived, and each state includes those before it.
"""

from collections.abc import Collection
from hashlib import sha256

from schemas.ids import ID_LENGTH, is_id
from schemas.inbox import Action
from tables.inbox import (
    ARCHIVED,
    ID_SUFFIX_LENGTH,
    SEEN,
    UNREAD,
    WAS_READ,
    Row,
    id_suffix,
    slot_for,
)


def after(action: Action, flags: int) -> int:
    """The flags of a row once the action has been applied to it."""
    match action:
        case "seen":
            return flags | SEEN if flags & UNREAD else flags
        case "read":
            return flags & ~UNREAD | WAS_READ if flags & UNREAD else flags
        case "archive":
            return after("read", flags) | ARCHIVED
        case "unarchive":
            return flags & ~ARCHIVED
        case "unread":
            return flags if flags & UNREAD else flags & ~ARCHIVED | UNREAD | SEEN | WAS_READ


def is_seen(flags: int) -> bool:
    return bool(flags & SEEN or not flags & UNREAD)


def named(rows: list[Row], names: Collection[str]) -> list[Row]:
    """Those that are named in any of the ways that a feed, a push or a status can name a row."""
    # A delivery's id starts with its notification's.
    ids = {name[:ID_LENGTH] for name in names if is_id(name)}
    suffixes = {each[-ID_SUFFIX_LENGTH:] for each in ids}

    def is_group_named(key: str) -> bool:
        # A push has the hash in place of a key that is too long for it.
        hashed = sha256(key.encode()).hexdigest()
        return key in names or hashed in names or id_suffix(slot_for(key)) in suffixes

    return [r for r in rows if r.id in ids or (r.collapse_key and is_group_named(r.collapse_key))]
