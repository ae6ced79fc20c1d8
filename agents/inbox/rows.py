"""One user's inbox: a bounded list of rows, newest first, with their states.

Invariant: the index has a slot for each of the user's rows, and `unread` counts those that are
unread and not hidden. An archived row is never unread.
"""

from collections.abc import Collection, Iterator
from functools import partial
from itertools import batched, islice
from operator import countOf

from agents.inbox import states
from agents.inbox.eviction import slot_to_evict
from agents.inbox.feed import about_of, feed_row
from agents.unit_of_work import UnitOfWork
from schemas.content import Priority
from schemas.inbox import Action, Counts, Feed, FeedRow, Filter, Removed
from tables.inbox import (
    ARCHIVED,
    FLAG_BITS,
    HIDDEN,
    INBOXES,
    ROWS,
    UNREAD,
    WAS_READ,
    Index,
    Row,
    row_key,
    slot_for,
)

_FLAGS = (1 << FLAG_BITS) - 1
_UNFILTERED = Filter()


class Inbox:
    def __init__(self, uow: UnitOfWork, user_id: str) -> None:
        self._uow = uow
        self._batch = uow.batch
        self._user_id = user_id
        self._key = uow.user_key(user_id)
        self._index = uow.batch.get(INBOXES, self._key) or Index(classes={})
        self._found: Row | None = None

    @property
    def unread(self) -> int:
        return self._index.unread

    def counts(self) -> Counts:
        marked = map(self._flags, self._index.marks or ())  # No other unread row has been seen.
        seen = sum(states.is_seen(flags) for flags in marked if flags & _FLAGS == UNREAD)
        return Counts(self.unread, self.unread - seen)

    def row(self, name: str) -> Row | None:
        """`name` is a group's collapse key, or a request's notification id."""
        slot = slot_for(name)
        if slot not in self._index.slots:
            return None
        self._found = self._batch.get(ROWS, row_key(self._key, slot))
        return self._found

    def was_read(self, name: str) -> bool:
        """Whether the row of this name has been read since its latest news. False if it is gone."""
        slot = slot_for(name)
        if slot not in self._index.slots:
            return False
        flags = self._flags(slot)
        return bool(flags & WAS_READ or not flags & (UNREAD | HIDDEN))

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
        """Add the row, or replace the one with its collapse key. A request's has a `priority`.

        With `bump` it is news: it moves to the top, and is neither seen nor archived. A rollup's
        has the `priority` social, and does not count against the limit.
        """
        index, slot = self._index, _slot(row)
        if priority:
            self._classes()[slot] = priority
        before = index.slots.get(slot, HIDDEN)
        place = before >> FLAG_BITS
        marks = index.marks.pop(slot, 0) if bump and index.marks else 0
        if place and not (bump and (marks & WAS_READ or not before & UNREAD)):
            found = self._found
            old = found if found and found.id == row.id else self._load([slot])[0]
            row.about = old.about or row.about
        if row.actor_data:  # Whoever is no longer named, as after an erasure, takes their data.
            row.actor_data = {k: v for k, v in row.actor_data.items() if k in row.actors}
        if bump or not place:
            index.slots.pop(slot, None)
            place = index.last_place = index.last_place + 1
        flags = unread * UNREAD | (hidden or not row.content) * HIDDEN
        index.slots[slot] = place << FLAG_BITS | flags
        index.unread += (flags == UNREAD) - (before & _FLAGS == UNREAD)
        self._batch.put(ROWS, row_key(self._key, slot), row)
        changes = [row] if not flags & before & HIDDEN else []
        most = self._uow.settings.inbox_rows
        while (over := len(index.slots) - most) > 0 and over > countOf(
            self._classes().values(), "social"
        ):
            changes += self._drop(slot_to_evict(index.slots, self._classes(), slot))
        self._save(changes)

    def revise(self, row: Row) -> None:
        """Change what a row says, and nothing else about it."""
        flags = self._index.slots[_slot(row)]
        unread = bool(flags & UNREAD and row.content)
        self.show(row, unread=unread, hidden=bool(flags & HIDDEN), bump=False)

    def mark(self, action: Action, names: Collection[str] | None) -> list[Row]:
        """Apply the action to the rows with these ids or collapse keys, or to all that are listed.

        Returns those that have been read for the first time since their latest news. A name that
        matches no row is ignored. A hidden row can be named too, as by its push.
        """
        index, left_out = self._index, 0
        if names is None:
            left_out = HIDDEN if action == "unarchive" else HIDDEN | ARCHIVED
        before = {
            slot: flags
            for slot in index.slots
            if not (flags := self._flags(slot)) & left_out and states.after(action, flags) != flags
        }
        rows = self._load(list(before))
        if names is not None:
            rows = [row for row in states.named(rows, names) if row.content]
        read, shown = [], []
        index.marks = index.marks or {}
        for row in rows:
            old = before[slot := _slot(row)]
            new = states.after(action, old)
            index.slots[slot] = index.slots[slot] & ~_FLAGS | new & _FLAGS
            index.marks[slot] = new & ~_FLAGS
            index.unread += (new & _FLAGS == UNREAD) - (old & _FLAGS == UNREAD)
            if old & UNREAD and new & ~old & WAS_READ:
                read.append(row)
            if not new & HIDDEN:
                shown.append(row)
        if rows:
            self._save(shown)
        return read

    def page(self, before: int | None, limit: int, wanted: Filter = _UNFILTERED) -> Feed:
        """The newest rows whose position is below `before`."""
        rows = list(islice(self._matching(before, wanted, limit + 1), limit + 1))
        items, counts = [self._feed_row(row) for row in rows[:limit]], self.counts()
        cursor = str(items[-1].position) if len(rows) > limit else None
        return Feed(items, counts.unread, counts.unseen, cursor)

    def erase(self) -> None:
        for slot in self._index.slots:
            self._batch.delete(ROWS, row_key(self._key, slot))
        self._batch.delete(INBOXES, self._key)

    def _matching(self, before: int | None, wanted: Filter, at_once: int) -> Iterator[Row]:
        slots = (
            slot
            for slot, entry in reversed(self._index.slots.items())
            if (before is None or entry >> FLAG_BITS < before)
            and (flags := self._flags(slot)) & (HIDDEN | ARCHIVED) == wanted.archived * ARCHIVED
            and wanted.read in (None, not flags & UNREAD)
        )
        for some in batched(slots, at_once, strict=False):
            for row in self._load(list(some)):
                about = about_of(row, self._uow.controls)
                is_of_category = wanted.category in (None, about.category)
                if is_of_category and wanted.brand in (None, about.brand):
                    yield row

    def _flags(self, slot: int) -> int:
        """A row that is gone counts as hidden."""
        index = self._index
        marks = index.marks.get(slot, 0) if index.marks else 0
        return index.slots.get(slot, HIDDEN) & _FLAGS | marks

    def _feed_row(self, row: Row) -> FeedRow:
        place = self._index.slots[slot := _slot(row)] >> FLAG_BITS
        return feed_row(row, self._flags(slot), place, self._uow.controls)

    def _load(self, slots: list[int]) -> list[Row]:
        keys = [row_key(self._key, slot) for slot in slots]
        rows = self._batch.load(ROWS, keys)
        return [rows[key] for key in keys]

    def _classes(self) -> dict[int, Priority]:
        if self._index.classes is None:  # From format 1. Its requests' rows are all kept longest.
            rows = self._load(list(self._index.slots))
            self._index.classes = {_slot(r): "transactional" for r in rows if not r.collapse_key}
        return self._index.classes

    def _drop(self, slot: int) -> list[Row]:
        (row,), entry = self._load([slot]), self._index.slots.pop(slot)
        self._index.unread -= entry & _FLAGS == UNREAD
        self._classes().pop(slot, None)
        if self._index.marks:
            self._index.marks.pop(slot, None)
        self._batch.delete(ROWS, row_key(self._key, slot))
        return [] if entry & HIDDEN else [row]

    def _save(self, changed: list[Row]) -> None:
        self._batch.put(INBOXES, self._key, self._index)
        if changed:
            self._batch.after_commit(partial(self._announce, changed))

    def _announce(self, changed: list[Row]) -> None:
        streams, user_id = self._uow.dependencies.streams, self._user_id
        if not streams.watchers(user_id):
            return
        for row in changed:
            if not row.content or self._flags(_slot(row)) & (HIDDEN | ARCHIVED):
                streams.tell(user_id, "remove", Removed(row.id, row.collapse_key))
            else:
                streams.tell(user_id, "upsert", self._feed_row(row))
        streams.tell(user_id, "unread", self.counts())


def _slot(row: Row) -> int:
    return slot_for(row.collapse_key or row.id)
