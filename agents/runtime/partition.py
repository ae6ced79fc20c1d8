"""One partition's state, and the work on it that has not been committed yet."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import chain, repeat
from operator import itemgetter
from time import monotonic
from typing import Any, NamedTuple

from agents.runtime.batch import NEVER_MS, NO_HEADERS, SLICE_S, Batch, Blocked, Outbox, Outgoing
from agents.runtime.faults import EVENT_S, Faults, error_summary
from agents.runtime.layout import Layout
from agents.runtime.topic_holds import TopicHolds
from schemas.errors import TooLarge
from schemas.messages import HeldLetter
from schemas.stored import pack
from schemas.topics import DEAD_LETTERS, HELD_LETTERS, Topic
from tables.store import Changes, Overlay, Position, Store
from tables.table import Table
from tables.timers import POLL, Timers

# Kafka refuses a batch over 1 MB, and would refuse it on every retry.
MAX_VALUE_BYTES = 900_000
# Well past a slice's aim, because the work so far is thrown away.
_GIVE_UP_S = 3 * SLICE_S
# More than Kafka adds to a record that is alone in its batch.
_FRAMING_BYTES = 128


class Sealed(NamedTuple):
    """The work that one commit carries. Nothing is added to it."""

    changes: dict[Table[Any], Changes]
    outbox: Outbox
    effects: list[Callable[[], None]]
    undos: list[Callable[[], None]]


class Partition:
    """Work is applied, then sealed for a commit, then settled once Kafka has committed it.

    Meanwhile more can be applied, on top of what is sealed. If the commit fails, both are dropped.
    """

    def __init__(
        self, layout: Layout, number: int, faults: Faults, holds: TopicHolds | None = None
    ) -> None:
        """With no `holds`, it is on the simulator: nothing is refused, and no slice is timed."""
        self.layout = layout
        self.number = number
        self.faults = faults
        self.is_timed = holds is not None
        self._holds = holds
        self.stores: dict[Table[Any], Store] = {}
        self.outbox: Outbox = defaultdict(list)
        self.informed_ms = NEVER_MS
        self.uncommitted_bytes = 0
        self.sealed: Sealed | None = None
        self._pending: dict[Table[Any], Overlay] = {}
        self._touched: dict[Table[Any], Overlay] = {}
        self._effects: list[Callable[[], None]] = []
        self._undos: list[Callable[[], None]] = []
        # No timer is due before this. Scans start here, and so never cross old tombstones.
        self._quiet_until_ms: dict[Timers, int] = {}
        self._polls_ms: dict[Timers, int] = {}
        self.newly_due: dict[Timers, None] = {}
        """The queues that were given a timer that is due at once. The scheduler empties it."""

    def attach(self, table: Table[Any], store: Store) -> None:
        """Start using a store that holds all of its changelog."""
        self.stores[table] = store
        self._pending[table] = Overlay(store)

    def read[R](self, query: Callable[[Batch], R], now_ms: int) -> R:
        """Run `query` on committed state, and discard anything that it writes."""
        return query(Batch(self.layout, self.number, self.stores, now_ms))

    def apply[R](self, step: Callable[[Batch], R], now_ms: int, *, can_shrink: bool = False) -> R:
        """Run `step`, and keep what it did only if it returns.

        With `can_shrink`, it raises `SliceTooLong` instead of running for long.
        """
        batch = self._new_batch(now_ms)
        if can_shrink and self.is_timed:
            batch.gives_up_at = monotonic() + _GIVE_UP_S
        try:
            result = step(batch)
            for (timers, due_ms), keys in batch.wakes.items():
                batch.overlay(timers.table).changes.update(timers.entries(due_ms, keys))
            if self._holds:
                _divert_or_block(batch, self._holds)
            if batch.overlays or batch.outbox:
                self.uncommitted_bytes += _checked_size(batch)
        except BaseException:
            self._run_all(batch.undos)
            raise
        for timers, due_ms in batch.wakes:
            self._quiet_until_ms[timers] = min(due_ms, self._quiet_until_ms.get(timers, 0))
            if due_ms <= now_ms:
                self.newly_due[timers] = None
        for timers, due_ms in batch.polls.items():
            self._polls_ms[timers] = min(due_ms, self._poll_ms(timers))
        for table, overlay in batch.overlays.items():
            self._touch(table).changes.update(overlay.changes)
        for destination, records in batch.outbox.items():
            self.outbox[destination] += records
        self._effects += batch.effects
        self._undos += batch.undos
        return result

    def rehearse(self, step: Callable[[Batch], object], now_ms: int) -> None:
        """Run `step` to see if it raises, and keep nothing."""
        batch = self._new_batch(now_ms)
        try:
            step(batch)
        finally:
            self._run_all(batch.undos)

    def _new_batch(self, now_ms: int) -> Batch:
        batch = Batch(self.layout, self.number, self._pending, now_ms)
        batch.informed_ms = self.informed_ms
        if self.is_timed:
            batch.ends_at = monotonic() + SLICE_S
        return batch

    def drop(self) -> None:
        """The uncommitted work will never be settled."""
        self._run_all(self._undos)
        if self.sealed:
            self.sealed.effects.clear()  # Its commit may yet succeed, and its leases then end.
            self._run_all(self.sealed.undos)

    def next_due_ms(self, timers: Timers) -> int:
        """A time before which none of these timers is due."""
        return min(self._quiet_until_ms.get(timers, 0), self._poll_ms(timers))

    def _poll_ms(self, timers: Timers) -> int:
        return self._polls_ms.get(timers, 0 if timers.is_polled else NEVER_MS)

    def take_due(self, timers: Timers, now_ms: int, limit: int) -> list[bytes]:
        """Remove and return up to `limit` keys whose time has come, earliest first."""
        changelog = self.layout.names[timers.table.changelog]
        if self._holds and (cause := self._holds.cause("write", changelog)):
            raise Blocked(cause)
        pending, taken = self._pending[timers.table], list[bytes]()
        if self._poll_ms(timers) <= now_ms:
            self._polls_ms[timers] = NEVER_MS
            taken.append(POLL)
        cursor = timers.key_at(first_ms := self._quiet_until_ms.get(timers, 0))
        while first_ms <= now_ms:
            due_ms, cursor, keys = timers.first_from(pending, cursor) or (NEVER_MS, b"", [])
            self._quiet_until_ms[timers] = due_ms
            room = limit - len(taken)
            if due_ms > now_ms or not room:
                return taken
            taken += keys[:room]
            self._touch(timers.table).changes[cursor] = None
            # What is left takes a key of its own, so that no later entry can overwrite it.
            if keys[room:]:
                pending.changes.update(timers.entries(due_ms, keys[room:]))
                break
        return taken

    def put_back(self, timers: Timers, due_ms: int, keys: list[bytes]) -> None:
        self._touch(timers.table).changes.update(timers.entries(due_ms, keys))
        self._quiet_until_ms[timers] = min(due_ms, self._quiet_until_ms.get(timers, 0))

    def keep_alive(self, table: Table[Any]) -> None:
        """Write a tombstone that deletes nothing.

        Kafka compacts only closed segments, and closes one only when a later record comes.
        """
        self._touch(table).changes[b"\0keep-alive"] = None

    def _touch(self, table: Table[Any]) -> Overlay:
        overlay = self._touched[table] = self._pending[table]
        return overlay

    @property
    def dirty(self) -> bool:
        return bool(self.outbox or self._effects or self._touched)

    def seal(self) -> Sealed:
        """The last seal must have been settled."""
        changes = {table: each.changes for table, each in self._touched.items() if each.changes}
        self.sealed = Sealed(changes, self.outbox, self._effects, self._undos)
        self._pending |= {table: Overlay(self._pending[table]) for table in changes}
        self.outbox, self._touched, self._effects, self._undos = defaultdict(list), {}, [], []
        self.uncommitted_bytes = 0
        return self.sealed

    def settle(self, offsets: Mapping[Table[Any], int], now_ms: int) -> None:
        """Write the sealed work to the stores, then let its effects happen."""
        assert self.sealed
        # The disk goes last, because the changelog can rebuild it but cannot undo it.
        for table, changes in self.sealed.changes.items():
            self.stores[table].write(changes, Position(offsets[table], now_ms))
            self._pending[table].base = self.stores[table]
        effects, self.sealed = self.sealed.effects, None
        self._run_all(effects)

    def _run_all(self, calls: list[Callable[[], None]]) -> None:
        taken, calls[:] = calls[:], []
        for call in taken:
            try:
                call()
            except Exception as error:  # noqa: BLE001 - no hook may stop the worker.
                cause = f"A step after a commit raised {error_summary(error)}"
                self.faults.report("effect_failed", "", cause, for_s=EVENT_S)


def _checked_size(batch: Batch) -> int:
    values = chain(
        *(overlay.changes.values() for overlay in batch.overlays.values()),
        *(map(itemgetter(1), records) for records in batch.outbox.values()),
    )
    sizes = list(map(len, filter(None, values)))
    if (total := sum(sizes)) > MAX_VALUE_BYTES and (largest := max(sizes)) > MAX_VALUE_BYTES:
        raise TooLarge(f"it leads to a value of {largest:,} bytes, which Kafka cannot hold")
    return total


def _divert_or_block(batch: Batch, holds: TopicHolds) -> None:
    """Keep the batch from writing what Kafka is known to refuse.

    Dead letters wait in a topic of our own, or one bad record would hold up all that follow it.
    """

    def refusal(topic: Topic, records: Iterable[Outgoing]) -> str | None:
        size = max(map(_size_alone, records), default=0)
        return holds.cause("write", batch.layout.names[topic], size) if size else None

    for (topic, number), records in list(batch.outbox.items()):
        if topic is DEAD_LETTERS and batch.may_hold_letters and refusal(topic, records):
            del batch.outbox[topic, number]
            batch.outbox[HELD_LETTERS, batch.partition] += [
                (b"", pack(HeldLetter(key, value or b"")), NO_HEADERS) for key, value, _ in records
            ]
    writes: list[tuple[Topic, Iterable[Outgoing]]] = [
        (table.changelog, zip(each.changes, each.changes.values(), repeat(NO_HEADERS)))
        for table, each in batch.overlays.items()
    ]
    for topic, written in (*writes, *((topic, own) for (topic, _), own in batch.outbox.items())):
        if cause := refusal(topic, written):
            raise Blocked(cause)


def _size_alone(record: Outgoing) -> int:
    key, value, headers = record
    header_bytes = sum(len(name) + len(text) for name, text in headers)
    return len(key or b"") + len(value or b"") + header_bytes + _FRAMING_BYTES
