"""Gets records to an agent: decodes them, forwards misplaced ones, and dead-letters bad ones."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress, repeat
from operator import not_
from typing import Any, NamedTuple

import msgspec

from agents.runtime.agent import EVERYWHERE, Agent
from agents.runtime.batch import NO_HEADERS, Batch, Headers
from agents.runtime.external import ExternalAgent
from schemas import traces
from schemas.dead_letters import MAX_PAYLOAD_BYTES, Code, DeadLetter, Failure, printable
from schemas.errors import AgentFailed, Invalid, Malformed, TooLarge
from schemas.ids import partitions_of
from schemas.times import rfc3339
from schemas.topics import DEAD_LETTERS, Topic
from tables.store import PlainRecord, Record

_MAX_KEY_BYTES = 4096
_TOMBSTONE = (
    "not JSON: it is a tombstone, with no value, and deletes nothing. Filter tombstones out, and "
    'write a deletion as a message, such as "type": "erase" or "action": "remove"'
)
_CODES: dict[type[Exception], Code] = {
    Malformed: "not_json",
    TooLarge: "too_large",
    AgentFailed: "agent_failed",
}


class Origin(NamedTuple):
    topic: Topic
    partition: int

    def __str__(self) -> str:
        return f"{self.topic.name}[{self.partition}]"


class Intake:
    def __init__(self, agent: Agent[Any]) -> None:
        self._agent = agent

    def feed(self, origin: Origin, records: Sequence[Record], batch: Batch) -> None:
        agent = self._agent
        if isinstance(agent, ExternalAgent):
            return agent.on_partition(batch, origin.partition, records)
        records, items = self._decoded(origin, records, batch)
        forwarded = origin.topic is agent.repartition_topic
        if agent.repartition_topic and not forwarded:
            records, items = self._placed(records, items, batch)
        if agent.on_traceparent:
            for record, item in zip(records, items, strict=True):
                if record.headers and (value := traces.header_value(record.headers, traces.HEADER)):
                    agent.on_traceparent(item, value.decode(errors="replace"))
        if items:
            batch.arrivals_ms = partial(_arrivals_ms, records, forwarded, batch.now_ms)
            agent.on_records(batch, items)
        return None

    def dead_letter(self, origin: Origin, record: Record, error: Invalid, batch: Batch) -> None:
        agent, kept = self._agent, record.value or b""
        if isinstance(agent, ExternalAgent):
            return agent.on_failed(batch, origin.partition, record, error)
        if record.offset is not None:
            kept = agent.on_invalid(batch, kept, error)
        forwarded = origin.topic is agent.repartition_topic
        topic = batch.layout.names[agent.source if forwarded else origin.topic]
        letter = letter_for(batch, topic, origin.partition, record, kept, error)
        if forwarded:
            letter.offset = None
        return post_letter(batch, letter, record.key if origin.topic is agent.source else None)

    def _decoded(
        self, origin: Origin, records: Sequence[Record], batch: Batch
    ) -> tuple[Sequence[Record], list[Any]]:
        """The valid records and their messages. Each of the others becomes a dead letter."""
        with suppress(Invalid):
            return records, self._agent.decode_all([record.value or b"" for record in records])
        good, items = list[Record](), []
        for record in records:
            try:
                items += self._agent.decode_all([record.value or b""])
            except Invalid as error:
                self.dead_letter(
                    origin, record, error if record.value else Malformed(_TOMBSTONE), batch
                )
                if rest := error.remainder:
                    items += self._agent.decode_all([rest])
                    good.append(PlainRecord(record.offset, record.timestamp, record.key, rest))
            else:
                good.append(record)
        return good, items

    def _placed(
        self, records: Sequence[Record], items: list[Any], batch: Batch
    ) -> tuple[Sequence[Record], list[Any]]:
        """Keep what belongs to this partition, and pass on the rest."""
        count, here = batch.layout.partitions, batch.partition
        keys = self._agent.keys_of(items)
        distinct = set(keys)
        homes = partitions_of(distinct, count)
        if homes.count(here) == len(homes) and EVERYWHERE not in distinct:
            return records, items
        home_of = dict(zip(distinct, homes, strict=True)) | {EVERYWHERE: -1}
        stays = [home_of[key] == here for key in keys]
        moves = list(map(not_, stays))
        moving = list(compress(records, moves))
        forward(
            batch,
            self._agent,
            list(compress(keys, moves)),
            [record.value for record in moving],
            _arrivals_ms(moving, False, batch.now_ms),
            map(_trace_headers, moving) if self._agent.on_traceparent else None,
            home_of,
        )
        return list(compress(records, stays)), list(compress(items, stays))


def forward(
    batch: Batch,
    agent: Agent[Any],
    keys: Sequence[str],
    values: Iterable[bytes | None],
    arrivals_ms: Iterable[int],
    headers: Iterable[Headers] | None = None,
    home_of: Mapping[str, int] | None = None,
) -> None:
    """Pass valid records of a public topic to its agent, on the partitions of their keys."""
    topic, count, outbox = agent.repartition_topic, batch.layout.partitions, batch.outbox
    assert topic
    if home_of is None:
        distinct = set(keys)
        home_of = dict(zip(distinct, partitions_of(distinct, count), strict=True))
    stamps = map(int.to_bytes, arrivals_ms, repeat(8))
    records = zip(stamps, values, headers or repeat(NO_HEADERS), strict=False)
    for key, record in zip(keys, records, strict=True):
        if key == EVERYWHERE:
            for number in range(count):
                outbox[topic, number].append(record)
        else:
            outbox[topic, home_of[key]].append(record)


def letter_for(
    batch: Batch, topic: str, partition: int, record: Record, kept: bytes, error: Invalid
) -> DeadLetter:
    """`kept` is what it may hold of the record's value."""
    (payload, encoding), at, raw = printable(kept), rfc3339(batch.now_ms), record.value or b""
    return DeadLetter(
        code=_CODES.get(type(error), "invalid"),
        reason=str(error),
        topic=topic,
        partition=partition,
        offset=record.offset,
        at=at,
        payload=payload,
        encoding=encoding,
        truncated=len(raw) > MAX_PAYLOAD_BYTES or kept != raw,
        errors=[Failure(at, str(error))],
    )


def post_letter(batch: Batch, letter: DeadLetter, key: bytes | None) -> None:
    destination = DEAD_LETTERS, letter.partition % batch.layout.counts[DEAD_LETTERS]
    outgoing = (key and key[:_MAX_KEY_BYTES], msgspec.json.encode(letter), NO_HEADERS)
    batch.outbox[destination].append(outgoing)


def _trace_headers(record: Record) -> Headers:
    value = record.headers and traces.header_value(record.headers, traces.HEADER)
    return [(traces.HEADER, value[:_MAX_KEY_BYTES])] if value else NO_HEADERS


def _arrivals_ms(records: Sequence[Record], forwarded: bool, now_ms: int) -> list[int]:
    # On a repartition topic, the key holds the time of first arrival.
    if forwarded:
        stamps = [int.from_bytes(record.key or b"") for record in records]
    else:
        stamps = [record.timestamp for record in records]
    return [at_ms if 0 < at_ms <= now_ms else now_ms for at_ms in stamps]
