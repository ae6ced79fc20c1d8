"""Finds the settings of existing topics that would lose or misplace data.

A fault stops a worker from starting, unless it can correct the setting itself. A risk is only
warned of: it depends on a broker failing, or is in a topic that another team may own.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from agents.runtime.agent import Agent, tables_of, topics_of
from agents.runtime.kafka.cluster import (
    REQUEST_TIMEOUT_MS,
    Cluster,
    TopicConfig,
    TopicInfo,
    TopicPlan,
)
from agents.runtime.kafka.errors import NEW_TOPIC, TOPIC_DENIED, Refused, retry_until_ready
from agents.runtime.kafka.layouts import find_layout
from agents.runtime.kafka.plans import NO_LOSS, plan
from agents.runtime.partition import MAX_VALUE_BYTES
from agents.runtime.topic_holds import Access
from schemas.errors import BelfryError
from schemas.layouts import LayoutRecord
from schemas.settings import KafkaSettings, Settings
from schemas.topics import BROKER_TIME, CHECKPOINTS, Topic

log = logging.getLogger(__name__)

_MIN_MESSAGE_BYTES = MAX_VALUE_BYTES + 100_000


class Inspection(NamedTuple):
    partitions: int
    missing: list[str]
    faults: list[str]
    risks: list[str]


async def inspect_topics(
    cluster: Cluster, settings: Settings, agents: Sequence[Agent[Any]]
) -> Inspection:
    """What `belfry doctor` reports. It changes nothing."""
    layout, existing, is_recorded = await find_layout(cluster, settings, topics_of(agents))
    topics = names = layout.names
    partitions, generation = layout.partitions, layout.record.generation
    read = {t for t in topics if not t.public} | {t for agent in agents for t in agent.inputs}
    read |= {table.changelog for table in tables_of(agents)}
    written = {t for t in topics if not t.public} | {t for agent in agents for t in agent.outputs}
    plans = {
        t: plan(settings, t, partitions, None, generation) for t in topics if names[t] in existing
    }
    configs = await _configs(cluster, plans)
    faults, risks = [], _risks(settings.kafka, cluster.brokers, plans, configs)
    risks += layout_risks(settings, layout.record)
    for topic, config in configs.items():
        name = names[topic]
        faults += _faults(topic, plans[topic], existing[name], config, is_recorded)
        if topic.public and topic in written and _is_too_small(config):
            faults += [
                f"{name} has max.message.bytes below {_MIN_MESSAGE_BYTES}, so large records wait"
            ]
        if changes := _corrections(topic, plans[topic], config):
            risks += [f"{name} needs {_spell(changes)}. A worker sets that, or refuses to start."]
    rights = await cluster.rights(existing)
    needs: dict[Access, Collection[Topic]] = {"read": read, "write": written}
    faults += [
        f"{names[topic]} has no ACL that lets this user {access} it"
        for access, needed in needs.items()
        for topic in plans
        if topic in needed and access not in rights.get(names[topic], {access})
    ]
    return Inspection(partitions, [n for n in names.values() if n not in existing], faults, risks)


async def check_topics(
    cluster: Cluster,
    settings: Settings,
    plans: Mapping[Topic, TopicPlan],
    existing: Mapping[str, TopicInfo],
    *,
    may_be_larger: bool,
) -> list[str]:
    """Correct what can be corrected, refuse topics that have faults, and return the risks.

    Once the partition count is recorded, partitions that were added by hand do no harm.
    """
    configs = await _configs(cluster, plans)
    faults = [
        fault
        for topic, config in configs.items()
        for fault in _faults(
            topic, plans[topic], existing[plans[topic].name], config, may_be_larger
        )
    ]
    for topic, config in configs.items() if not faults else ():
        if changes := _corrections(topic, wanted := plans[topic], config):
            if refusal := await cluster.configure(wanted.name, config.overrides | changes):
                faults.append(f"{wanted.name} needs {_spell(changes)}, and Kafka said: {refusal}")
            else:
                log.info("Set %s on %s", _spell(changes), wanted.name)
    if faults:
        raise BelfryError("\n  ".join(["Refusing to use these topics:", *faults]))
    return _risks(settings.kafka, cluster.brokers, plans, configs)


def layout_risks(settings: Settings, record: LayoutRecord) -> list[str]:
    """What is still to be done after `belfry repartition`."""
    risks = []
    if record.generation and settings.kafka.partitions not in (None, record.partitions):
        risks.append(
            f"Ignoring kafka.partitions = {settings.kafka.partitions}, because `belfry "
            f"repartition` has moved the state to {record.partitions}."
        )
    if record.leftovers:
        risks.append(
            "`belfry repartition` has left topics that hold personal data. To delete them, run it "
            "with the present partition count. Workers need not stop for that."
        )
    return risks


async def _configs(cluster: Cluster, plans: Mapping[Topic, TopicPlan]) -> dict[Topic, TopicConfig]:
    """Those that we may see. The owner of a public topic need not show us its settings."""
    names = [each.name for each in plans.values()]
    # Any broker may answer, and one may not have heard yet of a topic that is new.
    async with asyncio.timeout(REQUEST_TIMEOUT_MS / 1000):
        found = await retry_until_ready(lambda: cluster.configs(names), *NEW_TOPIC) if names else {}
    for topic, wanted in plans.items():
        if not (found[wanted.name].values or topic.public):
            raise Refused(TOPIC_DENIED, wanted.name)
    return {topic: found[each.name] for topic, each in plans.items() if found[each.name].values}


def _faults(
    topic: Topic, wanted: TopicPlan, info: TopicInfo, config: TopicConfig, may_be_larger: bool
) -> list[str]:
    faults, extra = [], info.partitions - wanted.partitions
    if not topic.any_size and (extra < 0 or (extra and not may_be_larger)):
        faults.append(f"has {info.partitions} partitions, not {wanted.partitions}")
    if topic is CHECKPOINTS and not BROKER_TIME.items() <= config.values.items():
        faults.append("lacks message.timestamp.type=LogAppendTime")
    policy, needed = config.values["cleanup.policy"], wanted.config["cleanup.policy"]
    if set(policy.split(",")) != set(needed.split(",")) and not topic.public:
        faults.append(f"has cleanup.policy={policy}, not {needed}")
    if _is_too_small(config) and not topic.public:
        faults.append(f"has max.message.bytes below {_MIN_MESSAGE_BYTES}")
    return [f"{wanted.name} {fault}" for fault in faults]


def _corrections(topic: Topic, wanted: TopicPlan, config: TopicConfig) -> dict[str, str]:
    """What to set on a topic of our own, so that Kafka keeps all that was committed to it."""
    if topic.public:
        return {}
    changes, retention_ms = _lossy(config), wanted.config.get("retention.ms", "0")
    # As after `aggregation.life` was raised.
    is_expiring_changelog = wanted.config["cleanup.policy"] == "compact,delete"
    if is_expiring_changelog and 0 <= int(config.values["retention.ms"]) < int(retention_ms):
        changes["retention.ms"] = retention_ms
    return changes


def _lossy(config: TopicConfig) -> dict[str, str]:
    """The safe values of those settings that let this topic drop records."""
    applies = {
        "unclean.leader.election.enable": config.replicas > 1,
        "retention.bytes": "delete" in config.values["cleanup.policy"],
    }
    return {k: v for k, v in NO_LOSS.items() if applies[k] and config.values.get(k, v) != v}


def _risks(
    kafka: KafkaSettings,
    brokers: int,
    plans: Mapping[Topic, TopicPlan],
    configs: Mapping[Topic, TopicConfig],
) -> list[str]:
    """One sentence for each kind of risk, naming the topics that have it."""
    found = defaultdict[tuple[str, str], list[str]](list)
    for topic, config in configs.items():
        name, in_sync = plans[topic].name, int(config.values.get("min.insync.replicas", 2))
        if config.replicas == 1 and brokers > 1 and not kafka.replication_factor:
            risk = "have one copy, so the loss of a broker's disk would lose data"
            found[risk, "Add replicas with kafka-reassign-partitions"].append(name)
        if config.replicas >= 3 and in_sync < (kafka.min_insync_replicas or 2):
            risk = "acknowledge a write that one broker alone may hold"
            found[risk, f"Set min.insync.replicas={kafka.min_insync_replicas or 2}"].append(name)
        if topic.public and (changes := _lossy(config)):
            found["may drop records before they are read", f"Set {_spell(changes)}"].append(name)
    return [
        f"These topics {risk}: {', '.join(sorted(names))}. {advice}."
        for (risk, advice), names in found.items()
    ]


def _is_too_small(config: TopicConfig) -> bool:
    return int(config.values["max.message.bytes"]) < _MIN_MESSAGE_BYTES


def _spell(config: Mapping[str, str]) -> str:
    return " and ".join(f"{name}={value}" for name, value in config.items())
