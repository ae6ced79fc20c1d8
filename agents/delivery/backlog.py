"""Deliveries that wait for a provider, in lines that take turns.

A topic is one line, so a large campaign in it would hold up a small one, and a slow provider a
fast one. A sender therefore moves what it cannot send to a line for its route and its campaign,
or else its template. Waiting there costs nothing: only the head of each line is ever looked at.
What waits for one user's endpoint, or for its host, has a line of its own.

Invariant: a line's `size` is the number of keys in its queue. A key is stale, and is skipped, once
its delivery has left the state `waiting`, as by expiring or being cancelled.
"""

from collections import defaultdict

from agents.delivery.endpoint_limits import Place
from agents.runtime.batch import Batch
from schemas.deliveries import Delivery
from schemas.ids import id_key
from schemas.topics import Topic
from tables.notifications import BACKLOGS, DELIVERIES, TIMERS, Line, Lines, line_queue
from tables.timers import Timers

MAX_LINES = 64
"""On one partition. Further campaigns share one line for each route."""
MAX_LINES_WITH_ENDPOINTS = 256
_STALE_AT_ONCE = 2000


class Backlog:
    """One sender's lines on one partition, within one batch. `save` must follow any change."""

    def __init__(self, batch: Batch, topic: Topic) -> None:
        self._batch, self._topic, self._key = batch, topic, topic.name.encode()
        self.lines = (batch.get(BACKLOGS, self._key) or Lines({})).by_name
        """The one that has gone longest without a turn is first."""
        self._added = defaultdict[str, list[bytes]](list)
        self._is_changed = False

    def has_line_for(
        self, delivery: Delivery, route: list[str], place: Place | None = None
    ) -> bool:
        return self._name(delivery, route, place) in self.lines

    def add(self, delivery: Delivery, route: list[str], place: Place | None = None) -> bool:
        """False if it needs a line for this `place`, and there are too many."""
        if (name := self._name(delivery, route, place)) not in self.lines:
            if place and len(self.lines) >= MAX_LINES_WITH_ENDPOINTS:
                return False
            self.lines[name] = Line(route, self._batch.now_ms)
        self._added[name].append(id_key(delivery.id))
        return True

    def take(self, name: str, most: int) -> dict[bytes, Delivery]:
        """Remove up to `most` from the head of a line, with the stale keys among them."""
        batch, line, queue = self._batch, self.lines[name], self._queue(name)
        taken: dict[bytes, Delivery] = {}
        before, rest = line.size, list[bytes]()
        while line.size and not rest and before - line.size < most + _STALE_AT_ONCE:
            entry, due = next(batch.scan(TIMERS, queue.prefix, line.from_ms.to_bytes(8)))
            for index, key in enumerate(due.keys):
                if (delivery := batch.get(DELIVERIES, key)) and delivery.state == "waiting":
                    if len(taken) == most:
                        rest = due.keys[index:]
                        break
                    taken[key] = delivery
            if len(rest) < len(due.keys):
                line.size -= len(due.keys) - len(rest)
                line.from_ms = queue.due_ms_of(entry)
                batch.delete(TIMERS, entry)
                batch.put_encoded(TIMERS, queue.entries(line.from_ms, rest))
        if line.size < before:
            self.lines[name], self._is_changed = self.lines.pop(name), True
        return taken

    def save(self) -> None:
        batch = self._batch
        for name, keys in self._added.items():
            line = self.lines[name]
            line.size, line.from_ms = line.size + len(keys), min(line.from_ms, batch.now_ms)
            batch.put_encoded(TIMERS, self._queue(name).entries(batch.now_ms, keys))
        self.lines = {name: line for name, line in self.lines.items() if line.size}
        if not self.lines and self._is_changed:
            batch.delete(BACKLOGS, self._key)
        elif self._added or self._is_changed:
            batch.put(BACKLOGS, self._key, Lines(self.lines))

    def _name(self, delivery: Delivery, route: list[str], place: Place | None) -> str:
        shared = ",".join(route)
        if place:
            return f"@{place.endpoint}@{place.host}@{shared}"
        name = f"{shared}/{delivery.about.campaign_id or delivery.about.template_id}"
        return name if name in self.lines or len(self.lines) < MAX_LINES else shared

    def _queue(self, name: str) -> Timers:
        return line_queue(self._topic.name, name)


def awaited_place(name: str) -> Place | None:
    """The endpoint or the host that the line of this name waits for, if any."""
    return Place(*name.split("@")[1:3]) if name.startswith("@") else None
