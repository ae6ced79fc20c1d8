"""Finds the faults of existing topics that would lose or misplace data."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from aiokafka import errors

from agents.runtime.agent import Agent, tables_of, topics_of
from agents.runtime.kafka import compat
from agents.runtime.kafka.checkpoints import recorded_partitions
from agents.runtime.kafka.cluster import (
    NEW_TOPIC,
    REQUEST_TIMEOUT_MS,
    Cluster,
    TopicInfo,
    check,
    retry_until_ready,
)
from agents.runtime.kafka.plans import Plan, partition_count, plan, topic_names
from agents.runtime.partition import MAX_VALUE_BYTES
from agents.runtime.topic_holds import Access
from schemas.errors import BelfryError
from schemas.settings import Settings
from schemas.topics import BROKER_TIME, CHECKPOINTS, Topic

_TOPIC_RESOURCE, _SET_ON_THE_TOPIC = 2, 1
_MIN_MESSAGE_BYTES = MAX_VALUE_BYTES + 100_000


async def inspect_topics(
    cluster: Cluster, settings: Settings, agents: Sequence[Agent[Any]]
) -> tuple[int, list[str], list[str]]:
    """The partition count, the missing topics and the faults of the rest. It changes nothing."""
    topics = topics_of(agents)
    read = {t for t in topics if not t.public} | {t for agent in agents for t in agent.inputs}
    read |= {table.changelog for table in tables_of(agents)}
    written = {t for t in topics if not t.public} | {t for agent in agents for t in agent.outputs}
    names = topic_names(settings, topics)
    existing = await cluster.describe(names.values())
    recorded = await recorded_partitions(cluster, settings)
    partitions = partition_count(settings, names, existing, recorded)
    plans = {t: plan(settings, t, partitions) for t in topics if names[t] in existing}
    # Any broker may answer, and one may not have heard yet of a topic that is new.
    async with asyncio.timeout(REQUEST_TIMEOUT_MS / 1000):
        configs = await retry_until_ready(lambda: _configs(cluster, plans), *NEW_TOPIC)
    faults = [
        fault
        for topic, (config, _) in configs.items()
        for fault in _faults(topic, plans[topic], existing[names[topic]], config, bool(recorded))
    ]
    faults += [
        f"  {names[topic]} has max.message.bytes below {_MIN_MESSAGE_BYTES}, so large records wait"
        for topic, (config, _) in configs.items()
        if topic.public and topic in written and _is_too_small(config)
    ]
    rights = await cluster.rights(existing)
    needs: dict[Access, Collection[Topic]] = {"read": read, "write": written}
    faults += [
        f"  {names[topic]} has no ACL that lets this user {access} it"
        for access, needed in needs.items()
        for topic in plans
        if topic in needed and access not in rights.get(names[topic], {access})
    ]
    return partitions, [name for name in names.values() if name not in existing], faults


async def check_topics(
    cluster: Cluster,
    plans: Mapping[Topic, Plan],
    existing: Mapping[str, TopicInfo],
    *,
    may_be_larger: bool,
) -> None:
    """Refuse topics that have faults, and extend any changelog that would expire too soon.

    Once the partition count is recorded, partitions that were added by hand do no harm.
    """
    faults = []
    for topic, (config, own) in (await _configs(cluster, plans)).items():
        wanted = plans[topic]
        faults += _faults(topic, wanted, existing[wanted.name], config, may_be_larger)
        if not faults and not topic.public and _expires_too_soon(wanted, config):
            await _extend_retention(cluster, wanted, own)
    if faults:
        raise BelfryError("\n".join(["Refusing to use these topics:", *faults]))


async def _configs(
    cluster: Cluster, plans: Mapping[Topic, Plan]
) -> dict[Topic, tuple[dict[str, str], dict[str, str]]]:
    """All of each topic's settings, and those that are set on the topic itself."""
    request = compat.DescribeConfigsRequest(
        [(_TOPIC_RESOURCE, each.name, None) for each in plans.values()], False
    )
    described = {row[3]: row for row in (await cluster.send(None, request)).resources}
    configs = {}
    for topic, wanted in plans.items():
        code, *_, entries = described[wanted.name]
        if topic.public and code == errors.TopicAuthorizationFailedError.errno:
            continue  # Its owner need not show us its settings.
        check(code, wanted.name)
        own = {entry[0]: entry[1] for entry in entries if entry[3] == _SET_ON_THE_TOPIC}
        configs[topic] = {entry[0]: entry[1] for entry in entries}, own
    return configs


def _faults(
    topic: Topic, wanted: Plan, info: TopicInfo, config: Mapping[str, str], may_be_larger: bool
) -> list[str]:
    faults, extra = [], info.partitions - wanted.partitions
    if not topic.any_size and (extra < 0 or (extra and not may_be_larger)):
        faults.append(f"has {info.partitions} partitions, not {wanted.partitions}")
    if topic is CHECKPOINTS and not BROKER_TIME.items() <= config.items():
        faults.append("lacks message.timestamp.type=LogAppendTime")
    policy, needed = config["cleanup.policy"], wanted.config["cleanup.policy"]
    if set(policy.split(",")) != set(needed.split(",")) and not topic.public:
        faults.append(f"has cleanup.policy={policy}, not {needed}")
    if _is_too_small(config) and not topic.public:
        faults.append(f"has max.message.bytes below {_MIN_MESSAGE_BYTES}")
    return [f"  {wanted.name} {fault}" for fault in faults]


def _is_too_small(config: Mapping[str, str]) -> bool:
    return int(config["max.message.bytes"]) < _MIN_MESSAGE_BYTES


def _expires_too_soon(wanted: Plan, config: Mapping[str, str]) -> bool:
    """True of a changelog after, say, `aggregation.life` was raised."""
    is_expiring_changelog = wanted.config["cleanup.policy"] == "compact,delete"
    return is_expiring_changelog and (
        0 <= int(config["retention.ms"]) < int(wanted.config["retention.ms"])
    )


async def _extend_retention(cluster: Cluster, wanted: Plan, own: dict[str, str]) -> None:
    config = own | {"retention.ms": wanted.config["retention.ms"]}
    request = compat.AlterConfigsRequest([(_TOPIC_RESOURCE, wanted.name, list(config.items()))])
    ((code, message, *_),) = (await cluster.send(None, request)).resources
    if code:
        needed = config["retention.ms"]
        raise BelfryError(f"{wanted.name} needs retention.ms={needed}, and Kafka said: {message}")
