"""Passes each inbox's changes to whoever is watching it on this worker."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from msgspec import Struct

Kind = Literal["upsert", "remove", "unread", "erased"]
Listener = Callable[[Kind, Struct | None], None]


class Streams:
    def __init__(self) -> None:
        self._listeners: dict[str, list[Listener]] = {}

    @contextmanager
    def listening(self, user_id: str, listener: Listener) -> Iterator[None]:
        self._listeners.setdefault(user_id, []).append(listener)
        try:
            yield
        finally:
            self._listeners[user_id].remove(listener)
            if not self._listeners[user_id]:
                del self._listeners[user_id]

    def watchers(self, user_id: str) -> int:
        return len(self._listeners.get(user_id, ()))

    def tell(self, user_id: str, kind: Kind, news: Struct | None) -> None:
        for listener in self._listeners.get(user_id, ()):
            listener(kind, news)
