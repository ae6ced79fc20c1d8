"""The topics that a deployment needs, as they would be created."""

from collections.abc import Mapping, Sequence

from agents.runtime.kafka.checkpoints import check_partitions
from agents.runtime.kafka.cluster import TopicInfo, TopicPlan
from schemas.errors import BelfryError
from schemas.settings import KafkaSettings, Settings
from schemas.topics import Topic

# Never the broker's default, which is 1 unless someone has changed it.
_REPLICAS = 3
NO_LOSS = {"unclean.leader.election.enable": "false", "retention.bytes": "-1"}
"""Set on each topic, since a broker's defaults, such as MSK's, may let it drop records."""


def plan(
    settings: Settings,
    topic: Topic,
    partitions: int,
    replicas: int | None = None,
    generation: int = 0,
) -> TopicPlan:
    replicas, config = replicas or replica_choices(settings.kafka)[0], {**topic.config, **NO_LOSS}
    # With one copy in sync, a write that was acknowledged dies with its broker.
    if in_sync := settings.kafka.min_insync_replicas or (2 if replicas >= 3 else None):
        config["min.insync.replicas"] = str(in_sync)
    return TopicPlan(
        topic.name_in(settings, generation), topic.size or partitions, replicas, config
    )


def replica_choices(kafka: KafkaSettings) -> range:
    """The replication factors that the settings allow, best first."""
    most, in_sync = kafka.replication_factor or _REPLICAS, kafka.min_insync_replicas or 1
    if in_sync > most:
        raise BelfryError(
            f"kafka.min_insync_replicas is {in_sync}, but kafka.replication_factor is only {most}."
        )
    return range(most, (kafka.replication_factor or in_sync) - 1, -1)


def topic_names(
    settings: Settings, topics: Sequence[Topic], generation: int = 0
) -> dict[Topic, str]:
    names = {topic: topic.name_in(settings, generation) for topic in topics}
    if len(set(names.values())) < len(names):
        raise BelfryError("Two topics have the same name. Check the `topics` settings.")
    return names


def partition_count(
    settings: Settings,
    names: Mapping[Topic, str],
    existing: Mapping[str, TopicInfo],
    recorded: int | None = None,
) -> int:
    """`recorded` is the count that the stored state was written for."""
    if recorded:
        check_partitions(recorded, settings.kafka.partitions or recorded)
        return recorded
    own = [name for topic, name in names.items() if topic.has_generations]
    found = [existing[name].partitions for name in own if name in existing]
    if count := settings.kafka.partitions or next(iter(found), None):
        return count
    raise BelfryError(
        "For Belfry's topics to be created, set kafka.partitions (BELFRY_KAFKA__PARTITIONS). "
        "It is the most workers that can ever share the load; 64 suits a billion events a day."
    )
