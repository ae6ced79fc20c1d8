"""`belfry topics`, and how many copies Kafka keeps of what Belfry creates."""

import json
from contextlib import suppress
from uuid import uuid4

import pytest
from click.testing import CliRunner
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from app.cli.main import main
from tests.support.cluster import ThreeBrokers
from tests.support.deployment import until


class Site:
    """Topics under a prefix of their own. Aggregation alone needs few, which keeps this quick."""

    def __init__(self, bootstrap):
        self.prefix = f"{uuid4().hex}."
        self.admin = AdminClient({"bootstrap.servers": bootstrap, "log_level": 0})
        self.env = {
            "BELFRY_KAFKA__BOOTSTRAP": bootstrap,
            "BELFRY_KAFKA__PARTITIONS": "2",
            "BELFRY_TOPICS__PREFIX": self.prefix,
            "BELFRY_DELIVERY__ENABLED": "false",
        }

    def run(self, *arguments, **kafka):
        env = self.env | {f"BELFRY_KAFKA__{name.upper()}": str(v) for name, v in kafka.items()}
        return CliRunner().invoke(main, ["topics", *arguments], env=env)

    def plan(self, **kafka):
        return [json.loads(line) for line in self.run("plan", "--json", **kafka).output.split()]

    def create(self, *plans):
        topics = [
            NewTopic(p["name"], p["partitions"], p["replication_factor"], config=p["config"])
            for p in plans
        ]
        for created in self.admin.create_topics(topics).values():
            created.result()
        until(lambda: {each["name"] for each in plans} <= {each["name"] for each in self.found()})

    def found(self):
        """The topics that exist, in the form of a plan."""
        while True:
            with suppress(KafkaException):  # Brokers hear of a new topic one by one.
                listed = self.admin.list_topics(timeout=30).topics
                return [self._describe(t) for n, t in listed.items() if n.startswith(self.prefix)]

    def _describe(self, topic):
        (described,) = self.admin.describe_configs([ConfigResource("topic", topic.topic)]).values()
        return {
            "name": topic.topic,
            "partitions": len(topic.partitions),
            "replication_factor": len(topic.partitions[0].replicas),
            "config": {n: each.value for n, each in described.result().items() if each.source == 1},
        }

    def replication(self):
        return {
            (each["replication_factor"], each["config"].get("min.insync.replicas"))
            for each in self.found()
        }


@pytest.fixture
def site(broker):
    return Site(broker.bootstrap)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ThreeBrokers(tmp_path_factory.mktemp("cluster")) as kafka:
        yield kafka


def by_name(plans):
    return {each["name"]: each for each in plans}


def test_the_plan_asks_for_three_copies_in_the_options_of_kafka_topics():
    result = CliRunner().invoke(main, ["topics", "plan"], env={"BELFRY_KAFKA__PARTITIONS": "64"})
    lines = result.output.splitlines()
    assert any(line.startswith("--topic notification-status --partitions 64 ") for line in lines)
    for line in lines:
        assert " --replication-factor 3 " in line and " --config min.insync.replicas=2" in line


def test_the_plan_needs_a_partition_count():
    result = CliRunner().invoke(main, ["topics", "plan"])
    assert result.exit_code == 1 and "set kafka.partitions" in result.output


def test_create_makes_what_was_planned_and_may_be_repeated(site):
    assert [site.run("create").exit_code for _ in range(2)] == [0, 0]
    assert by_name(site.found()) == by_name(site.plan(replication_factor=1))


def test_topics_made_from_the_plan_are_accepted(site):
    site.create(*(plans := site.plan(replication_factor=1)))
    result = site.run("create", partitions="")
    assert result.output == f"All {len(plans)} topics are ready, with 2 partitions.\n"


@pytest.mark.parametrize(
    ("kafka", "cause"),
    [
        ({"replication_factor": 3}, "only 1 broker(s)"),
        ({"min_insync_replicas": 2}, "only 1 broker(s)"),
        ({"replication_factor": 1, "min_insync_replicas": 2}, "replication_factor is only 1"),
    ],
)
def test_replication_that_cannot_be_had_is_refused(site, kafka, cause):
    result = site.run("create", **kafka)
    assert result.exit_code == 1 and cause in result.output
    assert site.found() == []


def test_a_worker_refuses_its_own_topics_with_the_wrong_size_or_policy(deploy):
    site = deploy()
    site.create_topic(f"{site.group}-replays", 3)
    site.create_topic(f"{site.group}-controls", 1, **{"cleanup.policy": "delete"})
    site.create_topic("engagement-events", 7)
    worker = site.worker(wait=False)
    assert worker.process.wait(60) == 1
    assert "-replays has 3 partitions, not 4" in worker.log
    assert "-controls has cleanup.policy=delete, not compact" in worker.log
    assert "engagement-events" not in worker.log and "Traceback" not in worker.log


@pytest.mark.parametrize(
    ("kafka", "copies", "in_sync"),
    [({}, 3, "2"), ({"replication_factor": 2, "min_insync_replicas": 1}, 2, "1")],
)
@pytest.mark.slow
def test_three_brokers_keep_three_copies_unless_told_otherwise(cluster, kafka, copies, in_sync):
    site = Site(cluster.bootstrap)
    assert site.run("create", **kafka).exit_code == 0
    assert site.replication() == {(copies, in_sync)}


def test_a_topic_with_one_copy_on_a_cluster_is_reported(cluster, caplog):
    site = Site(cluster.bootstrap)
    site.create(fragile := site.plan(replication_factor=1)[0])
    assert site.run("create").exit_code == 0
    assert f"would lose data: {fragile['name']}. " in caplog.text


def test_a_broker_that_is_down_at_the_first_start_still_gets_its_copies(cluster):
    cluster.nodes[0].stop()
    site = Site(cluster.nodes[1].bootstrap)
    until(lambda: len(site.admin.list_topics(timeout=30).brokers) == 2)
    assert site.run("create").exit_code == 0
    assert site.replication() == {(3, "2")}
