"""Creates the topics that are missing, once those that exist have passed the audit."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import batched

from agents.runtime.kafka import errors
from agents.runtime.kafka.audit import check_topics, layout_risks
from agents.runtime.kafka.cluster import LATEST, Cluster, TopicInfo, TopicPartition, TopicPlan
from agents.runtime.kafka.errors import BROKER_ERRORS
from agents.runtime.kafka.layouts import find_layout, grow_outputs
from agents.runtime.kafka.plans import plan, replica_choices
from agents.runtime.layout import Layout
from schemas.errors import BelfryError
from schemas.settings import Settings
from schemas.topics import Topic

log = logging.getLogger(__name__)

_CREATE_TIMEOUT_S = 60
_PARTITIONS_PER_REQUEST = 256


class _TooFewBrokers(BelfryError):
    pass


class _NotCreated(BelfryError):
    pass


async def ensure_topics(cluster: Cluster, settings: Settings, topics: Sequence[Topic]) -> Layout:
    layout, existing, is_recorded = found = await find_layout(cluster, settings, topics)
    names, partitions, record = layout.names, layout.partitions, layout.record
    # `belfry repartition` may have been killed just after its switch.
    if record.generation and await grow_outputs(cluster, found, partitions):
        sizes = {name: partitions for t, name in names.items() if t.public and not t.any_size}
        existing |= await until_served(cluster, {n: sizes[n] for n in sizes if n in existing})
    plans = {t: plan(settings, t, partitions, generation=record.generation) for t in names}
    present = {topic: each for topic, each in plans.items() if each.name in existing}
    check = partial(check_topics, cluster, settings, may_be_larger=is_recorded)
    risks = await check(present, existing)
    if missing := [topic for topic, name in names.items() if name not in existing]:
        await _create_replicated(cluster, settings, missing, layout)
        existing = await until_served(cluster, dict.fromkeys(names.values(), 1))
        # Another worker may have been creating them too, with other settings.
        risks = await check(plans, existing)
    for risk in risks + layout_risks(settings, record):
        log.warning("%s", risk)
    return Layout.of(partitions, names, existing, record)


async def _create_replicated(
    cluster: Cluster, settings: Settings, topics: list[Topic], layout: Layout
) -> None:
    def plans(replicas: int) -> list[TopicPlan]:
        generation = layout.record.generation
        return [plan(settings, t, layout.partitions, replicas, generation) for t in topics]

    # Asking beats counting: the controller knows of brokers that are down, and metadata does not.
    *better, least = replica_choices(settings.kafka)
    try:
        for replicas in better:
            with suppress(_TooFewBrokers):
                return await create(cluster, plans(replicas))
        return await create(cluster, plans(least))
    except _NotCreated as error:
        advice = "`belfry topics plan` lists what an administrator would have to create."
        raise BelfryError(f"{error} {advice}") from None


async def create(cluster: Cluster, plans: list[TopicPlan], *, dry_run: bool = False) -> None:
    # A few at a time, so that no request outlasts its timeout.
    at_once = max(1, _PARTITIONS_PER_REQUEST // max(each.partitions for each in plans))
    created = 0
    for some in batched(plans, at_once, strict=False):
        async with asyncio.timeout(_CREATE_TIMEOUT_S):
            attempt = partial(_create_some, cluster, list(some), dry_run)
            created += await errors.retry_until_ready(attempt, errors.NOT_CONTROLLER)
    if created and not dry_run:  # Another worker may have been quicker.
        log.info("Created %d topics, replication factor %d", created, plans[0].replication_factor)


async def _create_some(cluster: Cluster, plans: list[TopicPlan], dry_run: bool) -> int:
    results = await cluster.create_topics(plans, dry_run=dry_run)
    for name, (code, message) in results.items():
        if code in (errors.REQUEST_TIMED_OUT, errors.NOT_CONTROLLER):
            raise errors.Refused(code, name)
        if code == errors.INVALID_REPLICATION_FACTOR:
            raise _TooFewBrokers(
                f"Cannot create the topic {name}: {message} "
                "Check kafka.replication_factor and kafka.min_insync_replicas."
            )
        if code not in (0, errors.TOPIC_EXISTS):
            raise _NotCreated(f"Cannot create the topic {name}: {message or errors.name_of(code)}")
    return sum(code == 0 for code, _ in results.values())


async def until_served(cluster: Cluster, names: Mapping[str, int]) -> dict[str, TopicInfo]:
    """Each topic is given with the fewest partitions that it must have."""
    async with asyncio.timeout(_CREATE_TIMEOUT_S):
        while True:
            try:
                found = await cluster.describe(names)
                if all(name in found and found[name].partitions >= n for name, n in names.items()):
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
