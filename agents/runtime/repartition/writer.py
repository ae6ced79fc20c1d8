"""Writes the new topics, and reads them back to check them."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping

from xxhash import xxh3_64_intdigest

from agents.runtime.kafka.client import KafkaCluster
from agents.runtime.kafka.cluster import EARLIEST, LATEST, TopicPartition
from agents.runtime.kafka.internals.append import Stamped, append
from agents.runtime.kafka.spans import SpanReader
from agents.runtime.repartition.rules import Moved
from schemas.errors import BelfryError
from schemas.stored import pack
from schemas.topics import Topic

_BUFFER_BYTES = 8 << 20
# About what Python needs to hold a record, beyond its bytes.
_RECORD_BYTES = 150

type Advance = Callable[[int], Awaitable[None]]
"""Told of each further number of records that a step has dealt with."""


class Writer:
    def __init__(self, cluster: KafkaCluster, names: Mapping[Topic, str]) -> None:
        self._cluster, self._names = cluster, names
        self._buffer = defaultdict[tuple[Topic, int], list[Stamped]](list)
        self._buffered_bytes = 0
        self._digests = defaultdict[tuple[Topic, int], dict[int, int]](dict)
        """By the offset after each record batch."""
        self.written = 0

    async def write(self, records: Iterable[Moved], advance: Advance | None = None) -> None:
        """Some may stay in memory until `flush`."""
        for topic, number, key, value, at_ms, headers in records:
            self._buffer[topic, number].append((key, value, at_ms, headers))
            self._buffered_bytes += len(value or b"") + _RECORD_BYTES
            if self._buffered_bytes > _BUFFER_BYTES:
                await self.flush(advance)

    async def flush(self, advance: Advance | None = None) -> None:
        tps = {place: TopicPartition(self._names[place[0]], place[1]) for place in self._buffer}
        taken = await append(self._cluster, {tps[at]: own for at, own in self._buffer.items()})
        for place, records in self._buffer.items():
            start = 0
            for span in taken[tps[place]]:
                batch = records[start : (start := start + len(span))]
                self._digests[place][span.stop] = _digest([each[:2] for each in batch])
        self.written += (count := sum(map(len, self._buffer.values())))
        self._buffer.clear()
        self._buffered_bytes = 0
        if advance:
            await advance(count)

    async def verify(self, partitions: int, advance: Advance) -> None:
        """Raise unless every new partition holds just what was written to it, in that order."""
        reader = SpanReader(self._cluster)
        for topic, name in self._names.items():
            tps = [TopicPartition(name, number) for number in range(partitions)]
            ends = await self._cluster.offsets(tps, LATEST)
            for tp in tps:
                wanted, start, found = self._digests[topic, tp.partition], 0, {}
                # Records keep their times, so the oldest may have expired already.
                if wanted and "delete" in topic.config["cleanup.policy"]:
                    start = (await self._cluster.offsets([tp], EARLIEST))[tp]
                async for batch in reader.batches(tp, range(start, ends[tp])):
                    found[batch.next_offset] = _digest([(r.key, r.value) for r in batch])
                    await advance(batch.next_offset - batch.base_offset)
                if found != {stop: digest for stop, digest in wanted.items() if stop > start}:
                    raise BelfryError(f"{tp} does not hold what was written to it.")


def _digest(records: list[tuple[bytes | None, bytes | None]]) -> int:
    return xxh3_64_intdigest(pack(records))
