"""Works out where each table entry and unread record goes, by the rules that they declare."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from heapq import merge
from itertools import groupby, repeat
from typing import Any

from agents.runtime.agent import EVERYWHERE, Agent, tables_of
from agents.runtime.batch import NO_HEADERS, Headers
from schemas.errors import BelfryError
from schemas.ids import hash_in_key, partition_of
from schemas.moves import Hop, RecordRule, to_every_partition
from schemas.stored import Stored, pack
from schemas.topics import Topic
from tables.moves import Entries, Move, TableRule, copy_to_all
from tables.placement import Unhashed, by_key_hash, on_own_partition
from tables.table import Table
from tables.timers import Due, Timers

type Entry = tuple[bytes, bytes, int]
"""A key, its value, and when that was written."""

type OldState = Callable[[Table[Any], int, bytes], Iterator[Entry]]
"""The entries of a table on an old partition whose keys have a prefix, in order."""

type Moved = tuple[Topic, int, bytes | None, bytes | None, int, Headers]
"""A record for a new partition of a topic: its key, value, timestamp and headers."""


class Rules:
    """The rule for each of these agents' tables and internal inputs, where there is one."""

    def __init__(self, agents: Sequence[Agent[Any]]) -> None:
        self.tables = [table for table in tables_of(agents) if not table.derived]
        self._queues = [agent.timers for agent in agents if agent.timers]
        self.topics: dict[Topic, RecordRule | None] = {}
        for agent in agents:
            for topic in agent.inputs:
                if topic is agent.repartition_topic:
                    self.topics[topic] = topic.moves or partial(_by_agent, agent)
                elif topic.has_generations:
                    self.topics[topic] = topic.moves

    def of(self, table: Table[Any]) -> TableRule[Any] | None:
        queues = {each.prefix[:-1]: each for each in self._queues if each.table is table}
        return table.moves or (partial(_split_timers, queues) if queues else None)

    def is_plain(self, table: Table[Any]) -> bool:
        """Then each entry moves by its key alone, and no rule may scan the table."""
        return table.placement is by_key_hash and not self.of(table)

    def missing(self) -> list[str]:
        """The tables, timer queues and topics that could not be moved."""
        tables = (t for t in self.tables if t.placement is on_own_partition and not self.of(t))
        queues = (each for each in self._queues if not (each.moves or each.table.moves))
        return [
            *(table.name for table in tables),
            *(f"{each.table.name}/{each.prefix[:-1].decode()}" for each in queues),
            *(topic.name for topic, rule in self.topics.items() if not rule),
        ]


class Mover:
    """The `Move` that rules see, and the loop that applies them."""

    def __init__(self, rules: Rules, old: OldState, old_count: int, new_count: int) -> None:
        self.old_count, self.new_count = old_count, new_count
        self._rules, self._old = rules, old
        self._posted: list[tuple[Topic, int, bytes]] = []
        self._with_copies: set[Table[Any]] = set()
        self._kept: dict[tuple[Any, ...], Any] = {}

    def scan[V](
        self, table: Table[V], partition: int, prefix: bytes = b""
    ) -> Iterator[tuple[bytes, V]]:
        assert not self._rules.is_plain(table), table.name
        return ((key, table.decode(raw)) for key, raw, _ in self._old(table, partition, prefix))

    def post(self, topic: Topic, partition: int, value: Stored) -> None:
        self._posted.append((topic, partition, pack(value)))

    def once[R](self, compute: Callable[..., R], *arguments: Any) -> R:
        if (call := (compute, *arguments)) not in self._kept:
            self._kept[call] = compute(self, *arguments)
        result: R = self._kept[call]
        return result

    def entries(self, table: Table[Any], now_ms: int) -> Iterator[Moved]:
        """The table's new changelog, and any records that its rule posts."""
        if rule := self._rules.of(table):
            return self._by_rule(table, rule, lambda number: self._old(table, number, b""), now_ms)
        return self._by_placement(table, now_ms)

    def placed(
        self, table: Table[Any], partition: int, entries: Iterable[Entry]
    ) -> Iterator[Moved]:
        """Those of an old partition's entries that a hash places, byte for byte."""
        topic, old_count, new_count = table.changelog, self.old_count, self.new_count
        needs_value = table.placement is not by_key_hash
        for key, raw, at_ms in entries:
            place = table.placement(key, table.decode(raw)) if needs_value else hash_in_key(key)
            if isinstance(place, int) and place % old_count == partition:
                yield topic, place % new_count, key, raw, at_ms, NO_HEADERS
            elif place is Unhashed.EVERY_PARTITION:
                self._with_copies.add(table)
            else:
                raise BelfryError(
                    f"The table {table.name} has an entry on partition {partition} that "
                    f"does not belong there with {old_count} partitions, so it cannot be moved."
                )

    def _by_placement(self, table: Table[Any], now_ms: int) -> Iterator[Moved]:
        for partition in range(self.old_count):
            yield from self.placed(table, partition, self._old(table, partition, b""))

        def copies_on(partition: int) -> Iterator[Entry]:
            for entry in self._old(table, partition, b""):
                if table.placement(entry[0], table.decode(entry[1])) is Unhashed.EVERY_PARTITION:
                    yield entry

        if table in self._with_copies:
            yield from self._by_rule(table, copy_to_all, copies_on, now_ms)

    def _by_rule(
        self,
        table: Table[Any],
        rule: TableRule[Any],
        entries_on: Callable[[int], Iterator[Entry]],
        now_ms: int,
    ) -> Iterator[Moved]:
        streams = (zip(entries_on(number), repeat(number)) for number in range(self.old_count))
        for key, same_key in groupby(merge(*streams), lambda each: each[0][0]):
            found = sorted((at_ms, number, raw) for (_, raw, at_ms), number in same_key)
            copies = {number: table.decode(raw) for _, number, raw in found}
            for number, new_key, value in rule(key, copies, self):
                encoded = table.encode(value)
                yield table.changelog, number, new_key, encoded, found[-1][0], NO_HEADERS
            for topic, number, raw in self._posted:
                yield topic, number, number.to_bytes(4), raw, now_ms, NO_HEADERS
            self._posted.clear()


def _split_timers(
    queues: Mapping[bytes, Timers], entry: bytes, copies: Mapping[int, Due], move: Move
) -> Entries[Due]:
    """Each part keeps the entry's key, so it keeps its place in the queue and meets no other."""
    name = entry.partition(b"\0")[0]
    queue = queues.get(name) or queues.get(name.partition(b"/")[0])
    if not (queue and queue.moves):
        raise BelfryError(f"This release does not know the timers {name.decode()!r}.")
    parts, earlier = defaultdict[int, list[bytes]](list), set[tuple[int, bytes]]()
    for partition, due in copies.items():
        hop = Hop(partition, move.old_count, move.new_count)
        moved = [(number, key) for key in due.keys for number in queue.moves(key, hop)]
        for number, key in moved:
            if (number, key) not in earlier:
                parts[number].append(key)
        earlier.update(moved)
    return ((number, entry, Due(keys)) for number, keys in parts.items())


def _by_agent(agent: Agent[Any], key: bytes, value: bytes, hop: Hop) -> Iterable[tuple[int, bytes]]:
    """A repartition topic's record goes where its agent would send it."""
    (home,) = agent.keys_of(agent.decode_all([value]))
    if home == EVERYWHERE:
        return to_every_partition(key, value, hop)
    return [(partition_of(home, hop.new_count), value)]
