"""Gets records to an agent: decodes them, forwards misplaced ones, and dead-letters bad ones."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import msgspec

from agents.runtime.agent import EVERYWHERE, Agent
from agents.runtime.batch import NO_HEADERS, Batch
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
        records, items = self._decoded(origin, records, batch)
        forwarded = origin.topic is self._agent.repartition_topic
        if self._agent.repartition_topic and not forwarded:
            records, items = self._placed(self._agent.repartition_topic, records, items, batch)
        if items:
            batch.arrivals_ms = partial(_arrivals_ms, records, forwarded, batch.now_ms)
            self._agent.on_records(batch, items)

    def dead_letter(self, origin: Origin, record: Record, error: Invalid, batch: Batch) -> None:
        agent, raw = self._agent, record.value or b""
        size = len(raw)
        if record.offset is not None:
            raw = agent.on_invalid(batch, raw, error)
        payload, encoding = printable(raw)
        layout, at = batch.layout, rfc3339(batch.now_ms)
        letter = DeadLetter(
            code=_CODES.get(type(error), "invalid"),
            reason=str(error),
            topic=layout.names[
                agent.source if origin.topic is agent.repartition_topic else origin.topic
            ],
            partition=origin.partition,
            offset=None if origin.topic is agent.repartition_topic else record.offset,
            at=at,
            payload=payload,
            encoding=encoding,
            truncated=size > MAX_PAYLOAD_BYTES or raw != (record.value or b""),
            errors=[Failure(at, str(error))],
        )
        key = record.key if origin.topic is agent.source else None
        destination = DEAD_LETTERS, origin.partition % layout.counts[DEAD_LETTERS]
        outgoing = (key and key[:_MAX_KEY_BYTES], msgspec.json.encode(letter), NO_HEADERS)
        batch.outbox[destination].append(outgoing)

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
        self, repartition_topic: Topic, records: Sequence[Record], items: list[Any], batch: Batch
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
        arrivals_ms = _arrivals_ms(records, False, batch.now_ms)
        for record, key, arrived_ms in zip(records, keys, arrivals_ms, strict=True):
            if (home := home_of[key]) != here:
                outgoing = (arrived_ms.to_bytes(8), record.value, NO_HEADERS)
                for number in range(count) if home < 0 else (home,):
                    batch.outbox[repartition_topic, number].append(outgoing)
        return list(compress(records, stays)), list(compress(items, stays))


def _arrivals_ms(records: Sequence[Record], forwarded: bool, now_ms: int) -> list[int]:
    # On a repartition topic, the key holds the time of first arrival.
    if forwarded:
        stamps = [int.from_bytes(record.key or b"") for record in records]
    else:
        stamps = [record.timestamp for record in records]
    return [at_ms if 0 < at_ms <= now_ms else now_ms for at_ms in stamps]
