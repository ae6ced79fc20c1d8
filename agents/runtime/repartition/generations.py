"""Plans a new generation of topics, and deletes old ones."""

from collections.abc import Iterable, Mapping

from agents.runtime.kafka.client import KafkaCluster
from agents.runtime.kafka.cluster import TopicPlan
from agents.runtime.kafka.layouts import Found
from agents.runtime.kafka.plans import plan
from schemas.settings import Settings
from schemas.topics import Topic, past_of
from tables.groups import GroupTables

# Release 0.1.0 knows no generations. It would create the first again, and start with no opt-outs.
# So one topic of that generation stays, empty, with a policy that makes such a worker refuse.
_TRIPWIRE = GroupTables(0).deletions.changelog.name
_REFUSED_CONFIG = {"cleanup.policy": "delete", "retention.ms": "1000"}


async def plan_generation(
    cluster: KafkaCluster,
    settings: Settings,
    old: Found,
    sources: Mapping[Topic, Topic],
    generation: int,
    count: int,
) -> dict[Topic, TopicPlan]:
    """Each new topic is set up as its source is, so an operator's changes are kept."""
    names = {topic: old.layout.names[source] for topic, source in sources.items()}
    configs = await cluster.configs(set(names.values()))
    replicas = settings.kafka.replication_factor or max(each.replicas for each in configs.values())
    plans = {}
    for topic, name in names.items():
        wanted = plan(settings, topic, count, replicas, generation)
        kept = configs[name].overrides
        if topic is past_of(sources[topic]):
            kept = {key: value for key, value in kept.items() if key == "retention.ms"}
        # A reassignment's throttles name partitions and brokers.
        kept = {key: value for key, value in kept.items() if "throttled" not in key}
        plans[topic] = wanted._replace(config=wanted.config | kept)
    return plans


async def delete_generation(
    cluster: KafkaCluster, settings: Settings, topics: Iterable[Topic], generation: int
) -> list[str]:
    """Returns a sentence for each topic that Kafka would not let go."""
    names = {topic.name: topic.name_in(settings, generation) for topic in topics}
    existing = await cluster.describe(names.values())
    if not generation and (tripwire := names[_TRIPWIRE]) in existing:
        del existing[tripwire]
        if refusal := await cluster.configure(tripwire, _REFUSED_CONFIG):
            return [f"Cannot change the settings of {tripwire}: {refusal}"]
    refusals = await cluster.delete_topics(list(existing)) if existing else {}
    return [f"Cannot delete {name}: {refusal}" for name, refusal in refusals.items()]
