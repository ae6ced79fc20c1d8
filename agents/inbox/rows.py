"""One user's inbox: a bounded list of rows, newest first, with their read state."""

from collections.abc import Collection
from functools import partial
from itertools import islice

import msgspec

from agents.inbox.streams import Streams
from agents.unit_of_work import UnitOfWork
from schemas.inbox import Feed, FeedRow, Removed, Unread
from schemas.times import rfc3339
from tables.inbox import FLAG_BITS, HIDDEN, INBOXES, ROWS, UNREAD, Index, Row, row_key, slot_for

_FLAGS = (1 << FLAG_BITS) - 1


class Inbox:
    def __init__(self, uow: UnitOfWork, user_id: str) -> None:
        self._uow = uow
        self._batch = uow.batch
        self._user_id = user_id
        self._key = uow.user_key(user_id)
        self._index = uow.batch.get(INBOXES, self._key) or Index()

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

    def show(self, row: Row, *, unread: bool, hidden: bool = False, bump: bool = True) -> None:
        """Add the row, or replace the one with its collapse key."""
        index, slot = self._index, _slot(row)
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
            changes += self._drop(next(iter(index.slots)))
        self._save(changes)

    def revise(self, row: Row) -> None:
        """Change what a row says, and nothing else about it."""
        flags = self._index.slots[_slot(row)]
        unread = bool(flags & UNREAD and row.content)
        self.show(row, unread=unread, hidden=bool(flags & HIDDEN), bump=False)

    def mark_read(self, ids: Collection[str] | None) -> int:
        """Return the unread count. None stands for every row, and unknown ids are ignored."""
        slots = self._index.slots
        rows = self._load([slot for slot, entry in slots.items() if entry & _FLAGS == UNREAD])
        read = [row for row in rows if ids is None or row.id in ids]
        for row in read:
            slots[_slot(row)] ^= UNREAD
        if read:
            self._index.unread -= len(read)
            self._save([(row, 0) for row in read])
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

    def _drop(self, slot: int) -> list[tuple[Row, int]]:
        (row,), entry = self._load([slot]), self._index.slots.pop(slot)
        self._index.unread -= entry & _FLAGS == UNREAD
        self._batch.delete(ROWS, row_key(self._key, slot))
        return [] if entry & HIDDEN else [(row, HIDDEN)]

    def _save(self, changes: list[tuple[Row, int]]) -> None:
        self._batch.put(INBOXES, self._key, self._index)
        streams = self._uow.dependencies.streams
        self._batch.after_commit(partial(_announce, streams, self._user_id, changes, self.unread))


def _slot(row: Row) -> int:
    return slot_for(row.collapse_key or row.id)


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
