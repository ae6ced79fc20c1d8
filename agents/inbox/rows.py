"""One user's inbox: a bounded list of rows, newest first, with their read state.

Invariant: the index has a slot for each of the user's rows, and `unread` counts those that are
unread and not hidden.
"""

from collections.abc import Collection
from functools import partial
from hashlib import sha256
from itertools import islice

import msgspec

from agents.inbox.eviction import slot_to_evict
from agents.inbox.streams import Streams
from agents.unit_of_work import UnitOfWork
from schemas.content import Priority
from schemas.ids import ID_LENGTH, is_id
from schemas.inbox import Feed, FeedRow, Removed, Unread
from schemas.times import rfc3339
from tables.inbox import (
    FLAG_BITS,
    HIDDEN,
    ID_SUFFIX_LENGTH,
    INBOXES,
    ROWS,
    UNREAD,
    Index,
    Row,
    id_suffix,
    row_key,
    slot_for,
)

_FLAGS = (1 << FLAG_BITS) - 1


class Inbox:
    def __init__(self, uow: UnitOfWork, user_id: str) -> None:
        self._uow = uow
        self._batch = uow.batch
        self._user_id = user_id
        self._key = uow.user_key(user_id)
        self._index = uow.batch.get(INBOXES, self._key) or Index(classes={})

    @property
    def unread(self) -> int:
        return self._index.unread

    def row(self, collapse_key: str) -> Row | None:
        slot = slot_for(collapse_key)
        return (
            self._batch.get(ROWS, row_key(self._key, slot)) if slot in self._index.slots else None
        )

    def is_unread(self, row: Row) -> bool:
        return bool(self._index.slots.get(_slot(row), 0) & UNREAD)

    def show(
        self,
        row: Row,
        *,
        unread: bool,
        hidden: bool = False,
        bump: bool = True,
        priority: Priority | None = None,
    ) -> None:
        """Add the row, or replace the one with its collapse key. A request's has a `priority`."""
        index, slot = self._index, _slot(row)
        if priority:
            self._classes()[slot] = priority
        before = index.slots.get(slot, HIDDEN)
        place = before >> FLAG_BITS
        if bump or not place:
            index.slots.pop(slot, None)
            place = index.last_place = index.last_place + 1
        flags = unread * UNREAD | (hidden or not row.content) * HIDDEN
        index.slots[slot] = place << FLAG_BITS | flags
        index.unread += (flags == UNREAD) - (before & _FLAGS == UNREAD)
        self._batch.put(ROWS, row_key(self._key, slot), row)
        changes = [(row, flags)] if not flags & before & HIDDEN else []
        while len(index.slots) > self._uow.settings.inbox_rows:
            changes += self._drop(slot_to_evict(index.slots, self._classes(), slot))
        self._save(changes)

    def revise(self, row: Row) -> None:
        """Change what a row says, and nothing else about it."""
        flags = self._index.slots[_slot(row)]
        unread = bool(flags & UNREAD and row.content)
        self.show(row, unread=unread, hidden=bool(flags & HIDDEN), bump=False)

    def mark_read(self, names: Collection[str] | None) -> int:
        """Mark the rows with these ids or collapse keys, or all. Returns the unread count.

        A name that matches no row is ignored. A hidden row can be named too, as by its push.
        """
        slots = self._index.slots
        if names is None:
            read = self._load([slot for slot, entry in slots.items() if entry & _FLAGS == UNREAD])
        else:
            unread = self._load([slot for slot, entry in slots.items() if entry & UNREAD])
            read = _named(unread, names)
        for row in read:
            slots[_slot(row)] ^= UNREAD
        if read:
            shown = [(row, 0) for row in read if not slots[_slot(row)] & HIDDEN]
            self._index.unread -= len(shown)
            self._save(shown)
        return self.unread

    def page(self, before: int | None, limit: int) -> Feed:
        slots = self._index.slots
        shown = (
            slot
            for slot, entry in reversed(slots.items())
            if not entry & HIDDEN and (before is None or entry >> FLAG_BITS < before)
        )
        wanted = list(islice(shown, limit + 1))
        items = [_feed_row(row, slots[_slot(row)]) for row in self._load(wanted[:limit])]
        cursor = str(slots[wanted[limit - 1]] >> FLAG_BITS) if len(wanted) > limit else None
        return Feed(items, self.unread, cursor)

    def erase(self) -> None:
        for slot in self._index.slots:
            self._batch.delete(ROWS, row_key(self._key, slot))
        self._batch.delete(INBOXES, self._key)

    def _load(self, slots: list[int]) -> list[Row]:
        keys = [row_key(self._key, slot) for slot in slots]
        rows = self._batch.load(ROWS, keys)
        return [rows[key] for key in keys]

    def _classes(self) -> dict[int, Priority]:
        if self._index.classes is None:  # From format 1. Its requests' rows are all kept longest.
            rows = self._load(list(self._index.slots))
            self._index.classes = {_slot(r): "transactional" for r in rows if not r.collapse_key}
        return self._index.classes

    def _drop(self, slot: int) -> list[tuple[Row, int]]:
        (row,), entry = self._load([slot]), self._index.slots.pop(slot)
        self._index.unread -= entry & _FLAGS == UNREAD
        self._classes().pop(slot, None)
        self._batch.delete(ROWS, row_key(self._key, slot))
        return [] if entry & HIDDEN else [(row, HIDDEN)]

    def _save(self, changes: list[tuple[Row, int]]) -> None:
        self._batch.put(INBOXES, self._key, self._index)
        streams = self._uow.dependencies.streams
        self._batch.after_commit(partial(_announce, streams, self._user_id, changes, self.unread))


def _slot(row: Row) -> int:
    return slot_for(row.collapse_key or row.id)


def _named(rows: list[Row], names: Collection[str]) -> list[Row]:
    """Those that are named in any of the ways that a feed, a push or a status can name a row."""
    # A delivery's id starts with its notification's.
    ids = {name[:ID_LENGTH] for name in names if is_id(name)}
    suffixes = {each[-ID_SUFFIX_LENGTH:] for each in ids}

    def is_group_named(key: str) -> bool:
        # A push has the hash in place of a key that is too long for it.
        hashed = sha256(key.encode()).hexdigest()
        return key in names or hashed in names or id_suffix(slot_for(key)) in suffixes

    return [r for r in rows if r.id in ids or (r.collapse_key and is_group_named(r.collapse_key))]


def _feed_row(row: Row, flags: int) -> FeedRow:
    assert row.content
    return FeedRow(
        row.id,
        row.user_id,
        row.collapse_key,
        row.template_id,
        msgspec.json.decode(row.params),
        row.content.body,
        row.content.title,
        row.content.url,
        row.content.data,
        rfc3339(row.updated_ms),
        not flags & UNREAD,
    )


def _announce(streams: Streams, user_id: str, changes: list[tuple[Row, int]], unread: int) -> None:
    if changes and streams.watchers(user_id):
        for row, flags in changes:
            if flags & HIDDEN:
                streams.tell(user_id, "remove", Removed(row.id, row.collapse_key))
            else:
                streams.tell(user_id, "upsert", _feed_row(row, flags))
        streams.tell(user_id, "unread", Unread(unread))
