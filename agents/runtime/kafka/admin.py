"""Creates the topics that are missing, once those that exist have passed the audit."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import batched

from agents.runtime.kafka import errors
from agents.runtime.kafka.audit import check_topics
from agents.runtime.kafka.checkpoints import recorded_partitions
from agents.runtime.kafka.cluster import LATEST, Cluster, TopicInfo, TopicPartition, TopicPlan
from agents.runtime.kafka.errors import BROKER_ERRORS
from agents.runtime.kafka.plans import partition_count, plan, replica_choices, topic_names
from agents.runtime.layout import Layout
from schemas.errors import BelfryError
from schemas.settings import Settings
from schemas.topics import Topic

log = logging.getLogger(__name__)

_CREATE_TIMEOUT_S = 60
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
    check = partial(check_topics, cluster, settings, may_be_larger=bool(recorded))
    risks = await check(found, existing)
    if missing := [topic for topic in topics if names[topic] not in existing]:
        await _create_replicated(cluster, settings, missing, partitions)
        existing = await _until_served(cluster, list(names.values()))
        # Another worker may have been creating them too, with other settings.
        risks = await check(plans, existing)
    for risk in risks:
        log.warning("%s", risk)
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


async def _create(cluster: Cluster, plans: list[TopicPlan]) -> None:
    # A few at a time, so that no request outlasts its timeout.
    at_once = max(1, _PARTITIONS_PER_REQUEST // max(each.partitions for each in plans))
    created = 0
    for some in batched(plans, at_once, strict=False):
        async with asyncio.timeout(_CREATE_TIMEOUT_S):
            create = partial(_create_some, cluster, list(some))
            created += await errors.retry_until_ready(create, errors.NOT_CONTROLLER)
    if created:  # Another worker may have been quicker.
        log.info("Created %d topics, replication factor %d", created, plans[0].replication_factor)


async def _create_some(cluster: Cluster, plans: list[TopicPlan]) -> int:
    results = await cluster.create_topics(plans)
    for name, (code, message) in results.items():
        if code in (errors.REQUEST_TIMED_OUT, errors.NOT_CONTROLLER):
            raise errors.Refused(code, name)
        if code == errors.INVALID_REPLICATION_FACTOR:
            raise _TooFewBrokers(
                f"Cannot create the topic {name}: {message} "
                "Check kafka.replication_factor and kafka.min_insync_replicas."
            )
        if code not in (0, errors.TOPIC_EXISTS):
            raise BelfryError(
                f"Cannot create the topic {name}: {message or errors.name_of(code)} "
                "`belfry topics plan` lists what an administrator would have to create."
            )
    return sum(code == 0 for code, _ in results.values())


async def _until_served(cluster: Cluster, names: list[str]) -> dict[str, TopicInfo]:
    async with asyncio.timeout(_CREATE_TIMEOUT_S):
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
