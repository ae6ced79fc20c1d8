"""Agents that read a topic which is not Belfry's, and which it never creates or changes."""

import asyncio
from abc import abstractmethod
from collections.abc import Sequence

from agents.runtime.agent import Agent
from agents.runtime.batch import Batch
from schemas.errors import Invalid
from schemas.topics import Topic
from tables.store import Record


class ExternalAgent(Agent[Record]):
    """It gets records whole, and makes its own dead letters.

    Its topic is not among its `inputs`, so nothing that prepares or checks Belfry's topics sees
    it. `ExternalReader` reads it.
    """

    topic_name: str
    starts_at_end = False
    """Whether to pass over what the topic held when a worker was first told to read it."""

    @property
    def inputs(self) -> list[Topic]:
        return []

    @property
    def blocks_codes(self) -> bool:
        return False

    def on_records(self, batch: Batch, items: list[Record]) -> None:
        raise NotImplementedError

    @abstractmethod
    def on_partition(self, batch: Batch, partition: int, records: Sequence[Record]) -> None:
        """Handle records of one of its topic's partitions, in order."""

    @abstractmethod
    def on_failed(self, batch: Batch, partition: int, record: Record, error: Invalid) -> None:
        """Write the dead letter of a record for which `on_partition` raised."""

    async def supply(self) -> None:
        """Runs beside each session, to fetch whatever `count_ready` finds missing."""
        await asyncio.Future()
