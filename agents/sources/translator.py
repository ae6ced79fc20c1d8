"""Turns one topic's records into messages, by each of the sources that read it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from agents.sources.formats import Decode, Row, SchemaId, reader_for
from agents.sources.mapper import Mapper
from schemas.errors import Invalid
from schemas.topics import Topic
from tables.store import Record

type Message = tuple[int, Any, bytes]
"""The index of its record, the message and its JSON."""


class Failure(NamedTuple):
    source: str
    record: Record
    error: Invalid


@dataclass
class Translation:
    messages: defaultdict[Topic, list[Message]] = field(default_factory=lambda: defaultdict(list))
    """By the public topic that would have carried them, in the order of their records."""
    failures: list[Failure] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    """By source, how many records it passed over."""


class Translator:
    def __init__(self, mappers: Sequence[Mapper], decoders: Mapping[SchemaId, Decode]) -> None:
        self._mappers = mappers
        self._read = reader_for(mappers[0].settings.format, decoders)

    def translate(self, partition: int, records: Sequence[Record]) -> Translation:
        result, read, mappers = Translation(), self._read, self._mappers
        indexes, rows = list[int](), list[Row]()
        for index, record in enumerate(records):
            try:
                rows.append(read(record, partition))
                indexes.append(index)
            except Invalid as error:
                result.failures += [Failure(each.name, record, error) for each in mappers]
        if not (rows and len(mappers) == 1 and self._map_together(indexes, rows, result)):
            self._map_singly(indexes, rows, result)
        return result

    def _map_together(self, indexes: list[int], rows: list[Row], result: Translation) -> bool:
        """The quick way, for a run in which every record is an ordinary, valid message."""
        (mapper,) = self._mappers
        with suppress(Invalid, RecursionError):
            if mapper.kind.decode_all and (raws := mapper.plain_messages(rows)):
                items = mapper.kind.decode_all(raws)
                result.messages[mapper.kind.topic(items[0])] += zip(
                    indexes, items, raws, strict=True
                )
                return True
        return False

    def _map_singly(self, indexes: list[int], rows: list[Row], result: Translation) -> None:
        mappers, messages = self._mappers, result.messages
        for index, row in zip(indexes, rows, strict=True):
            for mapper in mappers:
                try:
                    found = mapper.message(row)
                except Invalid as error:
                    result.failures.append(Failure(mapper.name, row.record, error))
                    if not error.remainder:
                        continue
                    found = mapper.kind.decode(error.remainder), error.remainder
                if found:
                    messages[mapper.kind.topic(found[0])].append((index, *found))
                else:
                    result.skipped[mapper.name] += 1
