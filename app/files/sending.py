"""Writes a file's messages to Kafka in large batches."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from agents.runtime.kafka.publisher import Publisher
from schemas.settings import Settings
from schemas.stored import Stored
from schemas.topics import Topic

BATCH_BYTES = 2_000_000
_POSTS_AT_ONCE = 10_000
# Long enough for a cluster to choose a new leader, short enough to report a wrong address.
TIMEOUT_S = 10.0


class Messages:
    """Takes messages and drops them, for a pass that only checks a file."""

    def add(self, topic: Topic, key: str, value: bytes) -> None:
        """For a public topic."""

    def post(self, topic: Topic, hashed: int, value: Stored) -> None:
        """For an internal topic, with a partition hash in place of the key."""


class Sender(Messages):
    """Publishes messages in batches, from blocking code. Its event loop runs only in `flush`."""

    def __init__(self, publisher: Publisher, runner: asyncio.Runner) -> None:
        self.acknowledged: dict[Topic, int] = defaultdict(int)
        self._publisher = publisher
        self._runner = runner
        self._batches: dict[Topic, list[tuple[str, bytes]]] = defaultdict(list)
        self._posts: dict[Topic, list[tuple[int, Stored]]] = defaultdict(list)
        self._size = 0

    def add(self, topic: Topic, key: str, value: bytes) -> None:
        self._batches[topic].append((key, value))
        self._size += len(value)
        if self._size >= BATCH_BYTES:
            self.flush()

    def post(self, topic: Topic, hashed: int, value: Stored) -> None:
        self._posts[topic].append((hashed, value))
        if len(self._posts[topic]) >= _POSTS_AT_ONCE:
            self.flush()

    def flush(self) -> None:
        for topic, records in self._batches.items():
            self._runner.run(self._publisher.publish(topic, records))
            self.acknowledged[topic] += len(records)
        for topic, values in self._posts.items():
            self._runner.run(self._publisher.post(topic, values))
            self.acknowledged[topic] += len(values)
        self._batches.clear()
        self._posts.clear()
        self._size = 0


@contextmanager
def open_sender(settings: Settings) -> Iterator[Sender]:
    with asyncio.Runner() as runner:
        publisher = runner.run(Publisher(settings, TIMEOUT_S).__aenter__())
        try:
            yield Sender(publisher, runner)
        finally:
            runner.run(publisher.__aexit__())
