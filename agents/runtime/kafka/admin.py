"""Creates the topics that are missing, once those that exist have passed the audit."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress

from aiokafka import errors

from agents.runtime.kafka import compat
from agents.runtime.kafka.audit import check_topics
from agents.runtime.kafka.checkpoints import recorded_partitions
from agents.runtime.kafka.cluster import (
    BROKER_ERRORS,
    LATEST,
    Cluster,
    TopicInfo,
    TopicPartition,
    check,
)
from agents.runtime.kafka.plans import Plan, partition_count, plan, replica_choices, topic_names
from agents.runtime.layout import Layout
from schemas.errors import BelfryError
from schemas.settings import Settings
from schemas.topics import Topic

log = logging.getLogger(__name__)

_CREATE_TIMEOUT_MS = 9000
_PARTITIONS_PER_REQUEST = 256


class _TooFewBrokers(BelfryError):
    pass


async def ensure_topics(cluster: Cluster, settings: Settings, topics: Sequence[Topic]) -> Layout:
    names = topic_names(settings, topics)
    existing = await cluster.describe(names.values())
    recorded = await recorded_partitions(cluster, settings)
    partitions = partition_count(settings, names, existing, recorded)
    plans = {topic: plan(settings, topic, partitions) for topic in topics}
    found = {topic: each for topic, each in plans.items() if each.name in existing}
    await check_topics(cluster, found, existing, may_be_larger=bool(recorded))
    if missing := [topic for topic in topics if names[topic] not in existing]:
        await _create_replicated(cluster, settings, missing, partitions)
        existing = await _until_served(cluster, list(names.values()))
        # Another worker may have been creating them too, with other settings.
        await check_topics(cluster, plans, existing, may_be_larger=bool(recorded))
    if not settings.kafka.replication_factor:
        await _warn_of_single_copies(cluster, list(names.values()))
    return Layout.of(partitions, names, existing)


async def _create_replicated(
    cluster: Cluster, settings: Settings, topics: list[Topic], partitions: int
) -> None:
    # Asking beats counting: the controller knows of brokers that are down, and metadata does not.
    *better, least = replica_choices(settings.kafka)
    for replicas in better:
        with suppress(_TooFewBrokers):
            return await _create(cluster, [plan(settings, t, partitions, replicas) for t in topics])
    return await _create(cluster, [plan(settings, t, partitions, least) for t in topics])


async def _warn_of_single_copies(cluster: Cluster, names: list[str]) -> None:
    wanted = [((0, 0), name) for name in names]
    reply = await cluster.send(None, compat.MetadataRequest(wanted, False, False, False))
    single = [
        name
        for _, name, _, _, partitions, *_ in reply.topics
        if any(len(replicas) == 1 for _, _, _, _, replicas, *_ in partitions)
    ]
    if single and len(reply.brokers) > 1:
        log.warning(
            "These topics have one copy, so the loss of a broker's disk would lose data: %s. "
            "Add replicas with kafka-reassign-partitions.",
            ", ".join(sorted(single)),
        )


async def _create(cluster: Cluster, plans: list[Plan]) -> None:
    # A few at a time, so that no request outlasts its timeout.
    at_once = max(1, _PARTITIONS_PER_REQUEST // max(each.partitions for each in plans))
    created = 0
    for start in range(0, len(plans), at_once):
        rows: list[tuple[object, ...]] = [
            (name, partitions, replicas, [], list(config.items()))
            for name, partitions, replicas, config in plans[start : start + at_once]
        ]
        reply = await cluster.send(
            None, compat.CreateTopicsRequest(rows, _CREATE_TIMEOUT_MS, False)
        )
        for name, code, message in reply.topic_errors:
            if code == errors.RequestTimedOutError.errno:
                check(code, name)
            if code == errors.InvalidReplicationFactorError.errno:
                raise _TooFewBrokers(
                    f"Cannot create the topic {name}: {message} "
                    "Check kafka.replication_factor and kafka.min_insync_replicas."
                )
            if code not in (0, errors.TopicAlreadyExistsError.errno):
                raise BelfryError(
                    f"Cannot create the topic {name}: {message or errors.for_code(code).__name__} "
                    "`belfry topics plan` lists what an administrator would have to create."
                )
            created += code == 0
    if created:  # Another worker may have been quicker.
        log.info("Created %d topics, replication factor %d", created, plans[0].replication_factor)


async def _until_served(cluster: Cluster, names: list[str]) -> dict[str, TopicInfo]:
    async with asyncio.timeout(60):
        while True:
            try:
                found = await cluster.describe(names)
                if len(found) == len(names):
                    tps = [
                        TopicPartition(name, n)
                        for name in names
                        for n in range(found[name].partitions)
                    ]
                    await cluster.offsets(tps, LATEST)
                    return found
            except BROKER_ERRORS as error:
                log.debug("New topics are not ready yet: %s", error)
            await asyncio.sleep(0.05)
