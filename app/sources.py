"""Maps a source's records outside a worker: to show the result, or to replay a dead letter."""

from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing
from typing import NamedTuple

from agents.runtime.kafka.cluster import Cluster, TopicPartition, extent
from agents.sources.agent import Source
from agents.sources.formats import schema_ids_of
from agents.sources.mapper import Mapper
from agents.sources.translator import Translator
from app.topics import idle_topology
from schemas.dead_letters import DeadLetter
from schemas.errors import Invalid, NotFound, Unavailable
from schemas.messages import Replay
from schemas.settings import Settings
from schemas.times import now_ms
from schemas.topics import CONTROLS, Topic
from tables.store import PlainRecord, Record

# Letters come in the order of their records, so one read serves many.
_OFFSETS_READ_AHEAD = 2000


class Outcome(NamedTuple):
    """With neither a message nor an error, the record is passed over."""

    topic: Topic | None
    message: bytes | None
    error: Invalid | None


class Sources:
    def __init__(self, cluster: Cluster, settings: Settings) -> None:
        self._cluster, self._settings = cluster, settings
        agents = idle_topology(settings)
        self.controls = agents.controls
        self._by_name: dict[str, tuple[Source, Mapper]] = {
            mapper.name: (source, mapper) for source in agents.sources for mapper in source.mappers
        }
        self._has_templates = False
        self._read_ahead: dict[TopicPartition, tuple[range, dict[int | None, Record]]] = {}

    async def outcome(self, name: str, partition: int, record: Record) -> Outcome:
        """What a worker with these settings would make of the record."""
        source, mapper = self._by_name[name]
        if mapper.settings.into == "notifications" and not self._has_templates:
            await self._load_templates()
        if (registry := source.registry) and registry.missing(wanted := schema_ids_of([record])):
            try:
                await registry.load(wanted)
            except Unavailable as cause:
                raise Unavailable(f"Cannot use the schema registry: {cause}.") from None
        translator = Translator([mapper], registry.decoders if registry else {})
        translation = translator.translate(partition, [record])
        error = next((failure.error for failure in translation.failures), None)
        for topic, ((_, _, message),) in translation.messages.items():
            return Outcome(topic, message, error)
        return Outcome(None, None, error)

    async def latest(self, topic: str, count: int) -> list[tuple[int, Record]]:
        """The topic's newest records, oldest first, each with its partition."""
        if not await self._cluster.describe([topic]):
            raise NotFound(f"The topic {topic} does not exist.")
        # A transaction's marker takes an offset too.
        spans = {
            tp: span[-2 * count :] for tp, span in (await extent(self._cluster, topic)).items()
        }
        found = [(tp.partition, record) async for tp, record in self._records(spans)]
        return sorted(found, key=lambda each: each[1].timestamp)[-count:]

    async def replay_of(self, letter: DeadLetter, letter_id: bytes, payload: bytes) -> Replay | str:
        """The letter's record as it is mapped now, or why it cannot be replayed."""
        name = letter.source or ""
        if name not in self._by_name or self._settings.sources[name].topic != letter.topic:
            return "its source is not in these settings"
        if not (record := await self._record_of(letter, payload)):
            return "its record is no longer in its topic"
        topic, message, error = await self.outcome(name, letter.partition, record)
        if error or not (topic and message):
            return "it is still not valid" if error else "its source now passes it over"
        # With its own time, so that it cannot pass for newer than what followed it.
        at_ms = record.timestamp if 0 < record.timestamp < now_ms() else now_ms()
        return Replay(letter_id, topic.name_in(self._settings), message, at_ms, letter.code)

    async def _record_of(self, letter: DeadLetter, payload: bytes) -> Record | None:
        tp, offset = TopicPartition(letter.topic, letter.partition), letter.offset or 0
        if offset not in self._read_ahead.get(tp, (range(0),))[0]:
            exists = await self._cluster.describe([tp.topic])
            held = (await extent(self._cluster, tp.topic) if exists else {}).get(tp, range(0))
            wanted = range(offset, offset + _OFFSETS_READ_AHEAD)
            span = range(max(wanted.start, held.start), min(wanted.stop, held.stop))
            records = {record.offset: record async for _, record in self._records({tp: span})}
            self._read_ahead[tp] = wanted, records
        record = self._read_ahead[tp][1].get(offset)
        if record and record.timestamp == letter.record_timestamp:  # Or the topic is a new one.
            return record
        if letter.truncated:
            return None
        return PlainRecord(offset, letter.record_timestamp or 0, None, payload)

    async def _load_templates(self) -> None:
        if await self._cluster.describe([name := CONTROLS.name_in(self._settings)]):
            async for _, record in self._records(await extent(self._cluster, name)):
                self.controls.apply(record.key or b"", record.value)
        self._has_templates = True

    async def _records(
        self, spans: Mapping[TopicPartition, range]
    ) -> AsyncIterator[tuple[TopicPartition, Record]]:
        async with aclosing(self._cluster.read(spans)) as runs:
            async for tp, records, _ in runs:
                for record in records:
                    yield tp, record
