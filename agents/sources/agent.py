"""Reads one external topic, and passes each message to the partition that must handle it.

A message goes by the repartition topic of the public topic that would have carried it, in the
transaction that commits its record's offset. From there it is treated like any other.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import Any

from agents.controls import Controls
from agents.mapping.kinds import MessageKind, engagement_kind, user_kind
from agents.runtime.agent import Agent, Lane, topics_of
from agents.runtime.batch import Batch
from agents.runtime.external import ExternalAgent
from agents.runtime.faults import Faults
from agents.runtime.intake import forward, letter_for, post_letter
from agents.sources.formats import SchemaId, schema_ids_of
from agents.sources.mapper import Mapper
from agents.sources.registry import Registry
from agents.sources.requests import Requests
from agents.sources.translator import Translator
from agents.status.metrics import Metrics
from schemas.errors import BelfryError, Invalid, Unavailable
from schemas.settings import Settings
from schemas.times import MINUTE_MS
from schemas.topics import Topic
from tables.store import Record

_RETRY_S = 1.0
# Longer than a registry that hangs takes to time out.
_FAULT_S = 30
# A producer's clock may be this far ahead. Past that, its timestamps say nothing.
_CLOCK_LEAD_MS = 5 * MINUTE_MS


class Source(ExternalAgent):
    """All the sources of one topic, since a consumer group has one offset for each partition."""

    def __init__(
        self,
        mappers: Sequence[Mapper],
        targets: Mapping[Topic, Agent[Any]],
        registry: Registry | None,
        requests: Requests,
        metrics: Metrics,
        faults: Faults,
    ) -> None:
        """`targets` are the agents of the public topics."""
        self.mappers, self.registry = mappers, registry
        self.topic_name, first = mappers[0].settings.topic, mappers[0].settings
        self.source = Topic(f"source:{self.topic_name}")
        self.starts_at_end = first.starts_at_end
        self.outputs = [
            each.repartition_topic for each in targets.values() if each.repartition_topic
        ]
        self.feeds = {each.settings.into for each in mappers}
        if not all(map(_is_bulk, mappers)):
            self.lane, self.batch_size = Lane.URGENT, 500
        self._translator = Translator(mappers, registry.decoders if registry else {})
        self._targets = targets
        self._requests = requests
        self._metrics = metrics
        self._faults = faults
        self._templates = {each.constants.get("templateId", "") for each in mappers} - {""}
        self._awaited: set[SchemaId] = set()
        self._has_request = asyncio.Event()
        # By partition, an offset and its time. Losing it only trusts producers' clocks again.
        self._last_arrivals: dict[int, tuple[int, int]] = {}

    def capacity(self) -> int:
        return 0 if self.is_held() else self.batch_size

    def is_held(self) -> bool:
        return bool(self._awaited or self._missing_template())

    def count_ready(self, records: Sequence[Record]) -> int:
        if not (self.registry and (missing := self.registry.missing(schema_ids_of(records)))):
            return len(records)
        self._awaited |= missing
        self._has_request.set()
        return next(index for index, each in enumerate(records) if missing & schema_ids_of([each]))

    async def supply(self) -> None:
        while True:
            self._has_request.clear()
            if template_id := self._missing_template():
                self._report_wait(f"the template {template_id}, which has not been pushed")
            if self.registry and (wanted := set(self._awaited)):
                try:
                    await self.registry.load(wanted)
                    self._awaited -= wanted
                    continue
                except Unavailable as error:
                    self._report_wait(f"the schema registry: {error}")
            elif not template_id:
                self._faults.clear("source_waiting", self.source.name)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_request.wait(), _RETRY_S)

    def on_partition(self, batch: Batch, partition: int, records: Sequence[Record]) -> None:
        translation = self._translator.translate(partition, records)
        arrivals_ms = self._arrivals_ms(partition, records, batch.now_ms)
        for topic, messages in translation.messages.items():
            indexes, items, values = zip(*messages, strict=True)
            target = self._targets[topic]
            times_ms = [arrivals_ms[index] for index in indexes]
            forward(batch, target, target.keys_of(list(items)), values, times_ms)
        outcomes = Counter({(each.name, "mapped"): len(records) for each in self.mappers})
        for source, count in translation.skipped.items():
            outcomes.update({(source, "skipped"): count, (source, "mapped"): -count})
        for source, record, error in translation.failures:
            self._dead_letter(batch, source, partition, record, error)
            outcomes.update({(source, "dead_letter"): 1, (source, "mapped"): -1})
        batch.after_commit(partial(self._metrics.source_records.update, outcomes))

    def on_failed(self, batch: Batch, partition: int, record: Record, error: Invalid) -> None:
        for mapper in self.mappers:
            self._dead_letter(batch, mapper.name, partition, record, error)

    def _dead_letter(
        self, batch: Batch, source: str, partition: int, record: Record, error: Invalid
    ) -> None:
        # Any part of a request or of a user's row may be a secret. A replay reads the topic.
        is_plain = self.feeds == {"engagement"}
        kept = (record.value or b"") if is_plain else b""
        letter = letter_for(batch, self.topic_name, partition, record, kept, error)
        letter.source, letter.record_timestamp = source, record.timestamp
        post_letter(batch, letter, record.key if is_plain else None)

    def _arrivals_ms(self, partition: int, records: Sequence[Record], now_ms: int) -> list[int]:
        """Times that never go back within a partition, since the latest update of a user wins.

        The producers' clocks stamp the records, but none arrived before the one ahead of it.
        """
        offset, floor_ms = self._last_arrivals.get(partition, (-1, 0))
        limit_ms = now_ms + _CLOCK_LEAD_MS
        stamps = [at if (at := record.timestamp) <= limit_ms else 0 for record in records]
        stamps[0] = max(stamps[0], floor_ms if offset < (records[0].offset or 0) else 0)
        arrivals_ms = [at if 0 < at < now_ms else now_ms for at in accumulate(stamps, max)]
        self._last_arrivals[partition] = records[-1].offset or 0, min(max(stamps), now_ms)
        return arrivals_ms

    def _missing_template(self) -> str | None:
        return next((each for each in self._templates if not self._requests.template(each)), None)

    def _report_wait(self, what: str) -> None:
        cause = f"The source topic {self.topic_name} waits for {what}."
        self._faults.report("source_waiting", self.source.name, cause, for_s=_FAULT_S)


def sources_of(
    settings: Settings,
    agents: Sequence[Agent[Any]],
    controls: Controls,
    metrics: Metrics,
    faults: Faults,
) -> list[Source]:
    """One agent for each topic that the settings name. `agents` are all the others."""
    if not settings.sources:
        return []
    targets = {agent.source: agent for agent in agents if agent.repartition_topic}
    requests = Requests(controls)
    kinds: dict[str, MessageKind[Any]] = {
        "engagement": engagement_kind(settings),
        "notifications": requests.kind(),
        "users": user_kind(),
    }
    own = {topic.name_in(settings) for topic in topics_of(agents)}
    by_topic = defaultdict[str, list[Mapper]](list)
    for name, source in settings.sources.items():
        if source.topic in own:
            raise BelfryError(f"Setting sources.{name}.topic: is one of Belfry's own topics")
        if source.into != "engagement" and not settings.delivery.enabled:
            raise BelfryError(f"Setting sources.{name}.into: needs delivery.enabled")
        for other in by_topic[source.topic]:
            if (other.settings.format, other.settings.starts_at_end) != (
                source.format,
                source.starts_at_end,
            ):
                raise BelfryError(
                    f"Setting sources.{name}: shares its topic with sources.{other.name}, "
                    "so it needs the same format and start"
                )
        by_topic[source.topic].append(Mapper(name, source, kinds[source.into]))
    sources = []
    for mappers in by_topic.values():
        needs_registry = mappers[0].settings.format == "registry"
        registry = Registry(settings.schema_registry) if needs_registry else None
        sources.append(Source(mappers, targets, registry, requests, metrics, faults))
    return sources


def _is_bulk(mapper: Mapper) -> bool:
    return mapper.settings.into == "engagement" or mapper.constants.get("priority") == "marketing"
