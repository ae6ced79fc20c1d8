"""A real Kafka cluster of three nodes on loopback. Each is a broker and a controller.

with ThreeBrokers(directory) as kafka:
    kafka.nodes[0].kill()     # Or stop().
    kafka.nodes[0].start()    # Returns when it serves again.
    kafka.until_in_sync()     # Now another may go, with no partition below two copies.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from confluent_kafka.admin import AdminClient

from app.broker.server import EmbeddedBroker, new_cluster_id
from tests.support.broker import LocalBroker, free_port
from tests.support.deployment import until
from tests.support.link import Link

# `default.replication.factor` stays at 1, as on a stock cluster.
PROPERTIES = {
    "offsets.topic.num.partitions": "3",
    "offsets.topic.replication.factor": "3",
    "transaction.state.log.num.partitions": "3",
    "transaction.state.log.replication.factor": "3",
    "transaction.state.log.min.isr": "2",
    "min.insync.replicas": "2",
    "broker.session.timeout.ms": "3000",
    "broker.heartbeat.interval.ms": "500",
    "replica.lag.time.max.ms": "5000",
    "replica.fetch.backoff.ms": "200",
    "leader.imbalance.check.interval.seconds": "10",
    "log.cleaner.backoff.ms": "500",
    "log.cleaner.dedupe.buffer.size": str(8 * 2**20),
    "log.initial.task.delay.ms": "500",
    "num.network.threads": "2",
    "num.io.threads": "4",
}


class Node(EmbeddedBroker):
    """`start()` needs a quorum: with every node down, use the cluster's."""

    kill = LocalBroker.kill

    def __init__(self, directory, number, controllers, cluster_id, overrides):
        bootstrap = f"127.0.0.1:{free_port()}"
        self.link = Link()
        own = self.link.broker_properties(bootstrap, controllers[number]) | {
            "node.id": str(number),
            "controller.quorum.voters": ",".join(f"{n}@{at}" for n, at in controllers.items()),
        }
        super().__init__(directory / f"node-{number}", bootstrap, PROPERTIES | own | overrides)
        self.id, self._cluster_id = number, cluster_id

    def _format_options(self):
        return ["--cluster-id", self._cluster_id]

    def _fence_dead_broker(self, properties):
        """The other controllers do that."""


class ThreeBrokers:
    """`overrides` are Kafka properties for every node."""

    def __init__(self, directory, overrides=None):
        controllers = {number: f"127.0.0.1:{free_port()}" for number in (1, 2, 3)}
        shared = controllers, new_cluster_id(), overrides or {}
        self.nodes = [Node(directory, number, *shared) for number in controllers]
        self.bootstrap = ",".join(node.bootstrap for node in self.nodes)
        self.links = [node.link for node in self.nodes]
        """A client that bootstraps from these reaches each broker through its link."""
        self._running = ExitStack()

    def __enter__(self):
        try:
            for link in self.links:
                self._running.enter_context(link)
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *fault):
        # The last to stop cleanly would wait for a quorum that is gone.
        self.kill()
        self._running.close()

    def start(self):
        """Start every node that is down."""
        with ThreadPoolExecutor() as pool:
            list(pool.map(Node.start, self.nodes))
        self.until_in_sync()

    def kill(self):
        for node in self.nodes:
            node.kill()

    def until_in_sync(self, timeout=120):
        """Return when all three nodes are listed and every replica has caught up."""
        admin = AdminClient({"bootstrap.servers": self.bootstrap, "log_level": 0})

        def is_whole():
            found = admin.list_topics(timeout=30)
            partitions = [p for topic in found.topics.values() for p in topic.partitions.values()]
            return len(found.brokers) == 3 and all(
                len(each.isrs) == len(each.replicas) for each in partitions
            )

        until(is_whole, timeout)
