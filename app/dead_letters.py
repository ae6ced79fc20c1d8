"""Reading dead letters, and sending them round again."""

import asyncio
from base64 import b64decode
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from datetime import datetime
from hashlib import blake2b
from time import monotonic

import msgspec

from agents.runtime.kafka.cluster import Cluster, extent
from agents.runtime.kafka.publisher import Publisher
from app.sources import Sources
from app.topics import connected, idle_topology
from schemas.dead_letters import DeadLetter
from schemas.ids import hash_in_key
from schemas.messages import Replay
from schemas.settings import Settings
from schemas.times import epoch_ms, now_ms
from schemas.topics import DEAD_LETTERS, REPLAYS

_decode = msgspec.json.Decoder(DeadLetter).decode
_PACE_S = 0.1


@dataclass(frozen=True)
class Filter:
    equal: Mapping[str, str]
    """Values that these fields of a letter must have."""
    reason: str = ""
    """Part of its code, its reason or one of its errors."""
    since_ms: int = 0
    until_ms: int = 0

    @property
    def chooses_doubts(self) -> bool:
        """Whether it asks for messages that may have arrived, and does not just include them."""
        return self.reason.lower() == "in_doubt" or "notification_id" in self.equal

    def matches(self, letter: DeadLetter) -> bool:
        if any(getattr(letter, name) != value for name, value in self.equal.items()):
            return False
        if self.until_ms and _written_ms(letter) > self.until_ms:
            return False
        causes = (letter.code, letter.reason, *(failure.error for failure in letter.errors))
        is_recent = not self.since_ms or _written_ms(letter) >= self.since_ms
        return is_recent and any(self.reason.lower() in cause.lower() for cause in causes)


async def letters(
    cluster: Cluster, settings: Settings, wanted: Filter, last: int | None = None
) -> AsyncGenerator[tuple[DeadLetter, bytes]]:
    """Each letter that is there now, with its bytes. `last` limits the offsets per partition."""
    spans = await extent(cluster, DEAD_LETTERS.name_in(settings))
    if last:
        spans = {tp: span[-last:] for tp, span in spans.items()}
    async with aclosing(cluster.read(spans)) as runs:
        async for _, records, _ in runs:
            for record in records:
                try:
                    letter = _decode(raw := record.value or b"")
                    if not wanted.matches(letter):
                        continue
                except ValueError:
                    continue  # The topic is public, and someone else has written to it.
                yield letter, raw


async def visit_letters(
    settings: Settings, wanted: Filter, visit: Callable[[DeadLetter, bytes], bool]
) -> None:
    """Until `visit` returns False."""
    async with (
        connected(settings) as cluster,
        aclosing(letters(cluster, settings, wanted)) as found,
    ):
        async for letter, raw in found:
            if not visit(letter, raw):
                return


async def replay_letters(
    settings: Settings, wanted: Filter, rate: float, *, dry_run: bool
) -> Counter[str]:
    """How many letters were submitted, under "", and how many were skipped for each reason."""
    agent = idle_topology(settings).replays
    counts, waiting, began = Counter[str](), list[tuple[int, Replay]](), monotonic()
    async with (
        connected(settings) as cluster,
        Publisher(settings) as publisher,
        aclosing(letters(cluster, settings, wanted)) as found,
    ):
        sources = Sources(cluster, settings)
        async for letter, raw in found:
            payload = (
                b64decode(letter.payload)
                if letter.encoding == "base64"
                else letter.payload.encode()
            )
            letter_id = blake2b(raw, digest_size=16).digest()
            replay = Replay(letter_id, letter.topic, payload, _written_ms(letter), letter.code)
            obstacle: str | None
            if letter.source:
                mapped = await sources.replay_of(letter, letter_id, payload)
                replay, obstacle = (replay, mapped) if isinstance(mapped, str) else (mapped, None)
            elif letter.truncated:
                obstacle = "its payload was not kept whole"
            elif letter.reason == "in_doubt" and not wanted.chooses_doubts:
                obstacle = "it may have arrived. To send it anyway, give --reason in_doubt"
            else:
                obstacle = agent.obstacle(replay, now_ms())
            counts[obstacle or ""] += 1
            if not (obstacle or dry_run):
                waiting.append((hash_in_key(letter_id), replay))
            if len(waiting) >= min(rate * _PACE_S, 2000):
                await publisher.post(REPLAYS, waiting)
                waiting.clear()
                await asyncio.sleep(began + counts[""] / rate - monotonic())
        if waiting:
            await publisher.post(REPLAYS, waiting)
    return counts


def _written_ms(letter: DeadLetter) -> int:
    return epoch_ms(datetime.fromisoformat(letter.at))
