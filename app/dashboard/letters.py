"""The dead-letter topic's size and its latest letters, cached for the dashboard and metrics."""

from contextlib import aclosing
from typing import NamedTuple

from msgspec.structs import replace

from agents.runtime.kafka.cluster import Cluster, TopicPartition, extent
from app.cached import Cached
from app.dead_letters import Filter, letters
from app.topics import connected
from schemas.dead_letters import DeadLetter
from schemas.settings import Settings
from schemas.topics import DEAD_LETTERS

_FRESH_S = 3
_OFFSETS_READ = 1000
_FEWEST_PER_PARTITION = 10


class LetterSample(NamedTuple):
    latest: list[DeadLetter]
    """Newest first, and without their payloads, which hold addresses and text."""
    unread_offsets: int
    """How many more there can be at most: the end of each transaction takes an offset too."""

    @property
    def depth(self) -> int:
        return len(self.latest) + self.unread_offsets


class Letters:
    def __init__(self) -> None:
        self.end = Cached(self._end, timeout_s=0.5, fresh_s=_FRESH_S)
        self.sample = Cached(self._sample, timeout_s=2, fresh_s=_FRESH_S)
        self._read: tuple[dict[TopicPartition, range], LetterSample] | None = None

    async def _end(self, settings: Settings) -> int:
        async with connected(settings) as cluster:
            spans = await extent(cluster, DEAD_LETTERS.name_in(settings))
        return sum(span.stop for span in spans.values())

    async def _sample(self, settings: Settings) -> LetterSample:
        async with connected(settings) as cluster:
            spans = await extent(cluster, DEAD_LETTERS.name_in(settings))
            if not self._read or self._read[0] != spans:
                self._read = spans, await _read_sample(cluster, settings, spans)
        return self._read[1]


async def _read_sample(
    cluster: Cluster, settings: Settings, spans: dict[TopicPartition, range]
) -> LetterSample:
    sizes = [len(span) for span in spans.values()]
    share = max(_OFFSETS_READ // len(sizes), _FEWEST_PER_PARTITION)
    last = _OFFSETS_READ if sum(sizes) <= _OFFSETS_READ else share
    async with aclosing(letters(cluster, settings, Filter({}), last)) as found:
        latest = [replace(letter, payload="") async for letter, _ in found]
    latest.sort(key=lambda letter: letter.at.rstrip("Z"), reverse=True)
    return LetterSample(latest, sum(max(0, size - last) for size in sizes))


LETTERS = Letters()
"""A process runs one worker, so it has one topic to watch."""
