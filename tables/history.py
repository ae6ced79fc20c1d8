"""Every status event of the last 30 days. The status topic is its only changelog."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import msgspec
from xxhash import xxh3_64_digest

from schemas.ids import ID_ALPHABET, ID_LENGTH, hash_in_id, hash_in_key, hash_of, is_id
from schemas.status import StatusEvent
from schemas.topics import NOTIFICATION_STATUS, STATUS_RETENTION_MS
from tables.store import Changes, Overlay, Readable, Record, prefix_end
from tables.table import State, Table

# An id is mirrored in its key, so that a forward scan meets the newest notification first.
_MIRROR = bytes.maketrans(ID_ALPHABET.encode(), ID_ALPHABET[::-1].encode())
# A partition hash never has its top bit set, so the index by idempotency key lies apart.
_INDEX = b"\x80"
_ERASED_AT_ONCE = 1000
ID_IN_USE = "the id is in use again"
"""The detail of an `erased` event that must leave the new user's history alone."""


class _Heading(msgspec.Struct, gc=False, rename="camel"):
    event_id: str
    notification_id: str | None
    user_id: str | None
    idempotency_key: str | None
    reason: str
    detail: str | None = None


_read_heading = msgspec.json.Decoder(_Heading).decode


def _place(key: bytes, event: object) -> int:
    """By its user's hash, which in the index follows the idempotency key's."""
    return hash_in_key(key[len(_index_prefix("")) :] if key.startswith(_INDEX) else key)


class History(Table[StatusEvent]):
    """Values are the events as the topic has them. Each key ends with its event's offset."""

    derived = True

    def __init__(self) -> None:
        super().__init__("history", StatusEvent, STATUS_RETENTION_MS, _place)
        self.changelog = NOTIFICATION_STATUS
        self.decode = msgspec.json.Decoder(StatusEvent).decode

    def replay(self, store: Readable, records: Iterable[Record]) -> Changes:
        view = Overlay(store)
        changes = view.changes
        for record in records:
            raw = record.value or b""
            try:
                event = _read_heading(raw)
                if event.reason == "erased":
                    if not event.notification_id and event.detail != ID_IN_USE:
                        _erase(view, event.user_id or "")
                elif event.notification_id:
                    key = _prefix(event.notification_id)
                    changes[key + (record.offset or 0).to_bytes(8)] = raw
                    if event.idempotency_key and event.event_id[-2:] == ".0":
                        changes[_index_prefix(event.idempotency_key) + key] = b"1"
            except ValueError, OverflowError:
                continue  # The topic is public, and someone else has written to it.
        return changes


HISTORY = History()


def events_of(state: State, notification_id: str) -> list[StatusEvent]:
    if not is_id(notification_id):
        return []
    return [event for _, event in state.scan(HISTORY, _prefix(notification_id))]


def notifications_of(state: State, user_id: str, before: str = "") -> Iterator[list[StatusEvent]]:
    """Each notification's events, for the newest first, and for those older than `before`."""
    start = prefix_end(before.encode().translate(_MIRROR)) if before else b""
    entries = state.scan(HISTORY, hash_of(user_id).to_bytes(4), start)
    own = (event for _, event in entries if event.user_id == user_id)
    return (list(events) for _, events in groupby(own, lambda event: event.notification_id))


def with_key(
    state: State, idempotency_key: str, limit: int, user_id: str = ""
) -> Iterator[list[StatusEvent]]:
    """The events of each notification that was sent with this key, to this user or to any."""
    prefix = _index_prefix(idempotency_key) + (hash_of(user_id).to_bytes(4) if user_id else b"")
    for key in state.keys(HISTORY, prefix, limit):
        events = events_of(state, key[-ID_LENGTH:].translate(_MIRROR).decode())
        if (
            events
            and events[0].idempotency_key == idempotency_key
            and user_id in ("", events[0].user_id)
        ):
            yield events


def _prefix(notification_id: str) -> bytes:
    mirrored = notification_id[:ID_LENGTH].encode().translate(_MIRROR)
    return hash_in_id(notification_id).to_bytes(4) + mirrored


def _index_prefix(idempotency_key: str) -> bytes:
    return _INDEX + xxh3_64_digest(idempotency_key.encode())


def _erase(view: Overlay, user_id: str) -> None:
    cursor = hash_of(user_id).to_bytes(4)
    stop = prefix_end(cursor)
    while page := view.scan(cursor, stop, _ERASED_AT_ONCE):
        for key, raw in page:
            if (event := _read_heading(raw)).user_id == user_id:
                view.changes[key] = None
                view.changes[_index_prefix(event.idempotency_key or "") + key[:-8]] = None
        cursor = page[-1][0] + b"\0"
