"""Turns one topic's records into messages, by each of the sources that read it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from agents.sources.formats import Decode, SchemaId, reader_for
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
        messages = result.messages
        for index, record in enumerate(records):
            try:
                row = read(record, partition)
            except Invalid as error:
                result.failures += [Failure(each.name, record, error) for each in mappers]
                continue
            for mapper in mappers:
                try:
                    found = mapper.message(row)
                except Invalid as error:
                    result.failures.append(Failure(mapper.name, record, error))
                    if not error.remainder:
                        continue
                    found = mapper.kind.decode(error.remainder), error.remainder
                if found:
                    messages[mapper.kind.topic(found[0])].append((index, *found))
                else:
                    result.skipped[mapper.name] += 1
        return result
