"""Belfry's topics, for commands that run no worker."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec.structs import replace

from agents.delivery.receipt_writer import ReceiptWriter
from agents.runtime.agent import topics_of
from agents.runtime.kafka.admin import ensure_topics
from agents.runtime.kafka.client import KafkaCluster, connect
from agents.runtime.kafka.cluster import TopicPlan
from agents.runtime.kafka.errors import BROKER_ERRORS
from agents.runtime.kafka.plans import partition_count, plan
from agents.runtime.kafka.publisher import Publisher
from agents.runtime.layout import Layout
from agents.topology import Topology
from schemas.errors import Unavailable
from schemas.settings import ChannelSettings, Settings
from schemas.topics import Topic


def idle_topology(settings: Settings) -> Topology:
    """The agents, to be asked about and never run."""
    channels = dict.fromkeys(settings.channels, ChannelSettings())  # It opens no providers.
    return Topology(
        replace(settings, channels=channels), {}, ReceiptWriter(Publisher(settings)), ""
    )


def needed_topics(settings: Settings) -> list[Topic]:
    return topics_of(idle_topology(settings).agents)


def planned_topics(settings: Settings) -> list[TopicPlan]:
    partitions = partition_count(settings, {}, {})
    return [plan(settings, topic, partitions) for topic in needed_topics(settings)]


def create_topics(settings: Settings) -> Layout:
    async def create() -> Layout:
        async with connected(settings) as cluster:
            return await ensure_topics(cluster, settings, needed_topics(settings))

    return asyncio.run(create())


@asynccontextmanager
async def connected(settings: Settings) -> AsyncIterator[KafkaCluster]:
    """A connection whose failure is an error for a person to read."""
    try:
        async with connect(settings.kafka) as cluster:
            yield cluster
    except BROKER_ERRORS as error:
        cause = str(error) or "timeout"
        raise Unavailable(f"Kafka at {settings.kafka.bootstrap}: {cause}") from None
