"""An agent's view of one partition, for one run of records or timers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from math import inf
from time import monotonic
from typing import Any

import msgspec

from agents.runtime.layout import Layout
from schemas.errors import Unavailable
from schemas.ids import partition_hash, partitions_of
from schemas.stored import Stored, pack
from schemas.topics import Topic
from tables.store import Overlay, Readable, prefix_end
from tables.table import Table
from tables.timers import Timers

Headers = list[tuple[str, bytes]]
Outgoing = tuple[bytes | None, bytes | None, Headers]
Outbox = defaultdict[tuple[Topic, int], list[Outgoing]]

NEVER_MS = 2**62
NO_HEADERS: Headers = []
SLICE_S = 0.1
"""How long a slice should take at most, since no code is sent meanwhile."""
_SCAN_PAGE = 256
_to_json = msgspec.json.Encoder().encode


class SliceTooLong(Exception):
    """The batch is dropped, to be run again in smaller parts."""


class Blocked(Unavailable):
    """The work needs a table that is being restored, or a topic that Kafka refuses."""


class Batch:
    """Reads see the batch's own writes. Nobody else does until the agent has returned."""

    def __init__(
        self, layout: Layout, partition: int, state: Mapping[Table[Any], Readable], now_ms: int
    ) -> None:
        self.partition = partition
        self.now_ms = now_ms
        self.arrivals_ms: Callable[[], list[int]] = list
        """When each record first reached Kafka, however many hops it has made since."""
        self.informed_ms = NEVER_MS
        """The agents in `waits_for` have read all that reached this partition by this time."""
        self.may_hold_letters = True
        """Whether dead letters that Kafka refuses go to wait in `held-letters`."""
        self.ends_at = self.gives_up_at = inf
        self.overlays: dict[Table[Any], Overlay] = {}
        self.outbox: Outbox = defaultdict(list)
        self.wakes: defaultdict[tuple[Timers, int], list[bytes]] = defaultdict(list)
        self.polls: dict[Timers, int] = {}
        self.effects: list[Callable[[], None]] = []
        self.undos: list[Callable[[], None]] = []
        self.layout = layout
        self._counts = layout.counts
        self._state = state

    @property
    def is_out_of_time(self) -> bool:
        """Work that one record or timer can make endless should then go on in a later slice."""
        return monotonic() > self.ends_at

    def check_time(self) -> None:
        """Call it before anything that may be slow."""
        if monotonic() > self.gives_up_at:
            raise SliceTooLong

    def has(self, table: Table[Any]) -> bool:
        """False while the table is being restored."""
        return table in self._state

    def load[V](self, table: Table[V], keys: Iterable[bytes]) -> dict[bytes, V]:
        """The values of those keys that exist, in one read."""
        self.check_time()
        return table.decode_all(self._view(table).get_many(list(keys)))

    def load_encoded(self, table: Table[Any], keys: list[bytes]) -> dict[bytes, bytes]:
        return self._view(table).get_many(keys)

    def get[V](self, table: Table[V], key: bytes) -> V | None:
        return table.decode_all(self._view(table).get_many([key])).get(key)

    def scan[V](
        self, table: Table[V], prefix: bytes, start: bytes = b""
    ) -> Iterator[tuple[bytes, V]]:
        """Entries whose keys begin with `prefix`, in order, from `prefix + start`."""
        cursor, stop, size = prefix + start, prefix_end(prefix), 16
        while page := self._view(table).scan(cursor, stop, size):
            self.check_time()
            yield from table.decode_all(dict(page)).items()
            if len(page) < size:
                return
            cursor, size = page[-1][0] + b"\0", min(size * 4, _SCAN_PAGE)

    def page[V](
        self, table: Table[V], cursor: bytes, size: int, prefix: bytes = b""
    ) -> tuple[list[tuple[bytes, V]], bytes]:
        """Up to `size` entries of a `scan`, and the next cursor, which is empty at the end."""
        entries = list(islice(self.scan(table, prefix, cursor), size))
        return entries, entries[-1][0][len(prefix) :] + b"\0" if len(entries) == size else b""

    def keys(self, table: Table[Any], prefix: bytes, limit: int) -> list[bytes]:
        return [key for key, _ in self._view(table).scan(prefix, prefix_end(prefix), limit)]

    def put[V](self, table: Table[V], key: bytes, value: V) -> None:
        self.overlay(table).changes[key] = table.encode(value)

    def put_all[V](self, table: Table[V], values: Mapping[bytes, V]) -> None:
        encoded = map(table.encode, values.values())
        self.overlay(table).changes.update(zip(values, encoded, strict=True))

    def put_encoded(self, table: Table[Any], values: Iterable[tuple[bytes, bytes]]) -> None:
        self.overlay(table).changes.update(values)

    def delete(self, table: Table[Any], key: bytes) -> None:
        self.overlay(table).changes[key] = None

    def send(self, topic: Topic, key: str, value: object, headers: Headers = NO_HEADERS) -> None:
        """Write `value` as JSON to the partition that `key` chooses."""
        raw_key = key.encode()
        partition = partition_hash(raw_key) % self._counts[topic]
        self.outbox[topic, partition].append((raw_key, _to_json(value), headers))

    def send_all(
        self, topic: Topic, keys: list[str], values: Iterable[object], headers: Iterable[Headers]
    ) -> None:
        """The same as `send` on each, for less."""
        records = zip(map(str.encode, keys), map(_to_json, values), headers, strict=True)
        for partition, record in zip(
            partitions_of(keys, self._counts[topic]), records, strict=True
        ):
            self.outbox[topic, partition].append(record)

    def post(self, topic: Topic, hashed: int, value: Stored) -> None:
        """Write to the partition of an internal topic that a partition hash chooses."""
        record = (hashed.to_bytes(4), pack(value), NO_HEADERS)
        self.outbox[topic, hashed % self._counts[topic]].append(record)

    def write(self, topic: Topic, partition: int, key: bytes, value: bytes | None) -> None:
        self.outbox[topic, partition].append((key, value, NO_HEADERS))

    def wake(self, timers: Timers, due_ms: int, key: bytes) -> None:
        """Have `key` passed to the agent that owns `timers`, at or soon after `due_ms`."""
        self.wakes[timers, due_ms if due_ms > self.now_ms else self.now_ms].append(key)

    def poll(self, timers: Timers, due_ms: int) -> None:
        """Like `wake` with the key `POLL`, but nothing is stored, so it needs no commit.

        A crash forgets it, so a queue that `is_polled` is also polled whenever a session starts.
        """
        self.polls[timers] = min(due_ms, self.polls.get(timers, NEVER_MS))

    def after_commit(self, effect: Callable[[], None]) -> None:
        """Reach the outside world. A crash just after the commit can skip the effect."""
        self.effects.append(effect)

    def if_dropped(self, undo: Callable[[], None]) -> None:
        """Give back what was reserved for an effect that will now never happen."""
        self.undos.append(undo)

    def overlay(self, table: Table[Any]) -> Overlay:
        if table not in self.overlays:
            self.overlays[table] = Overlay(self._view(table))
        return self.overlays[table]

    def _view(self, table: Table[Any]) -> Readable:
        if (view := self.overlays.get(table) or self._state.get(table)) is None:
            raise Blocked(f"the table {table.name} is being restored")
        return view
