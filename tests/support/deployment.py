"""Real `belfry` processes on a real broker, seen only through Kafka, HTTP and the command line.

site = deploy(providers={"sms": twilio.settings})    # Settings, by section.
worker = site.worker()                               # Returns when it is ready.
worker.api.put("/v1/users/ana", {"phone": "+12025550100"})
site.produce("notifications-transactional", [request], key=lambda r: r["userId"])
statuses = site.tail("notification-status")
until(lambda: len(statuses.all()) == 2)
"""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
    OffsetSpec,
)
from prometheus_client.parser import text_string_to_metric_families

from tests.support.broker import free_port

BELFRY = str(Path(sys.executable).with_name("belfry"))
ADMIN_KEY = "admin-key"
_QUIET = {"log_level": 0, "reconnect.backoff.max.ms": 300}


def until(condition, timeout=60, why=None):
    """Return the condition's first true value. `why` describes the state if none comes."""
    give_up_at = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < give_up_at, f"Gave up waiting. {why() if why else ''}"
        time.sleep(0.03)
    return result


def merged(base, changes):
    both = {
        k: merged(base[k], v) for k, v in changes.items() if type(v) is type(base.get(k)) is dict
    }
    return base | changes | both


def toml(value, top=True):
    if not isinstance(value, dict):
        return json.dumps(value)
    pairs = [f"{json.dumps(k)} = {toml(v, False)}" for k, v in value.items() if v is not None]
    return "\n".join(pairs) if top else f"{{{', '.join(pairs)}}}"


class Reply(NamedTuple):
    status: int
    body: object
    headers: object


class Api:
    """`get`, `put`, `post` and `delete` insist on success and return the body. `ask` does not."""

    def __init__(self, port, key=ADMIN_KEY):
        self.port, self.key, self.url = port, key, f"http://127.0.0.1:{port}"

    def using(self, key):
        return Api(self.port, key)

    def ask(self, method, path, body=None, headers=None):
        headers = ({"Authorization": f"Bearer {self.key}"} if self.key else {}) | (headers or {})
        connection = HTTPConnection("127.0.0.1", self.port, timeout=40)
        try:
            raw = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
            connection.request(method, path, raw, headers)
            response = connection.getresponse()
            content = response.read()
        finally:
            connection.close()
        is_json = content and "json" in response.headers.get("Content-Type", "")
        return Reply(
            response.status, json.loads(content) if is_json else content.decode(), response.headers
        )

    def _insist(self, method, path, body=None):
        reply = self.ask(method, path, body)
        assert reply.status < 300, reply[:2]
        return reply.body

    def get(self, path):
        return self._insist("GET", path)

    def put(self, path, body):
        return self._insist("PUT", path, body)

    def post(self, path, body=None):
        return self._insist("POST", path, body)

    def delete(self, path):
        return self._insist("DELETE", path)


class Worker:
    """`command` is `("worker",)`, or `("up", …)` with a `kafka.bootstrap` of its own."""

    def __init__(self, directory, settings, command=("worker",), prefix=()):
        self.directory, self._command, self._prefix = directory, command, prefix
        port = settings.get("http", {}).get("port") or free_port()
        self.api = Api(port)
        self.process = None
        directory.mkdir(parents=True)
        self.config = directory / "belfry.toml"
        own = {"data_dir": str(directory / "data"), "http": {"port": port}}
        self.config.write_text(toml(merged(own, settings)))

    def __enter__(self):
        return self.start()

    def __exit__(self, *fault):
        self.kill()

    def start(self, wait=True):
        with (self.directory / "log").open("ab") as log:
            command = [*self._prefix, BELFRY, *self._command, "--config", self.config]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        return self.wait_until_ready() if wait else self

    def wait_until_ready(self):
        until(lambda: self.ready or self.process.poll() is not None, 120, lambda: self.log)
        assert self.process.poll() is None, self.log
        return self

    @property
    def ready(self):
        with suppress(OSError, HTTPException):
            return self.api.ask("GET", "/readyz").status == 200
        return False

    @property
    def log(self):
        return (self.directory / "log").read_text()

    def metric(self, name, **labels):
        """The sum of the samples with this name and these labels."""
        families = text_string_to_metric_families(self.api.get("/metrics"))
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def faults(self):
        """By kind, the causes of what is wrong now. Each must be in the log and the metrics too."""
        causes = {}
        for fault in self.api.get("/v1/stats")["faults"]:
            causes[fault["kind"]] = f"{causes.get(fault['kind'], '')} {fault['cause']}".strip()
            assert json.dumps(fault["cause"], ensure_ascii=False) in self.log
        return {k: cause for k, cause in causes.items() if self.metric("belfry_faults", kind=k)}

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def wipe(self):
        shutil.rmtree(self.directory / "data" / "state")

    def run(self, *arguments, stdin=None):
        """A `belfry` command with this worker's settings, URL and key."""
        told = {
            "BELFRY_CONFIG": str(self.config),
            "BELFRY_URL": self.api.url,
            "BELFRY_API_KEY": ADMIN_KEY,
        }
        command = [BELFRY, *map(str, arguments)]
        return subprocess.run(
            command, env=os.environ | told, input=stdin, capture_output=True, text=True
        )


class Tail:
    """Every committed record of a topic so far."""

    def __init__(self, bootstrap, topic, decode=json.loads):
        self.messages, self._values, self._decode = [], [], decode
        options = {"bootstrap.servers": bootstrap, "group.id": "tail", "enable.auto.commit": False}
        quick = {
            "fetch.wait.max.ms": 50,
            "fetch.queue.backoff.ms": 10,
            "auto.offset.reset": "earliest",
        }
        self._consumer = Consumer(options | quick | _QUIET | {"isolation.level": "read_committed"})
        found = until(lambda: self._consumer.list_topics(topic, 30).topics[topic].partitions)
        self._consumer.assign([TopicPartition(topic, number, 0) for number in found])

    def all(self):
        while batch := self._consumer.consume(10_000, 0.01):
            self.messages += [message for message in batch if not message.error()]
            if len(batch) < 10_000:
                break
        self._values += [
            self._decode(each.value() or b"") for each in self.messages[len(self._values) :]
        ]
        return self._values

    def to_end(self):
        """Like `all`, but sure to hold whatever a reader elsewhere has already seen."""
        ends = {
            place.partition: self._consumer.get_watermark_offsets(place, 30)[1]
            for place in self._consumer.assignment()
        }

        def is_level():
            self.all()
            places = self._consumer.position(self._consumer.assignment())
            return all(max(place.offset, 0) >= ends[place.partition] for place in places)

        until(is_level)
        return self._values

    def close(self):
        self._consumer.close()


class Deployment:
    """One consumer group, with topics of its own. Topics are named here by their default names."""

    def __init__(self, bootstrap, directory, **settings):
        self.bootstrap, self.directory = bootstrap, directory
        self.group = f"g{secrets.token_hex(4)}"
        kafka = {
            "bootstrap": bootstrap,
            "group": self.group,
            "partitions": 4,
            "session_timeout": "3s",
        }
        callers = {"tests": {"key": ADMIN_KEY, "scopes": ["admin"]}}
        defaults = {"kafka": kafka, "topics": {"prefix": f"{self.group}."}, "callers": callers}
        self.settings = merged(defaults, settings)
        self.workers, self._tails = [], []
        self.producer_clock_s = 0
        """How far ahead the timestamps of `produce` are."""
        self.admin = AdminClient({"bootstrap.servers": bootstrap} | _QUIET)

    def __enter__(self):
        return self

    def __exit__(self, *fault):
        for worker in self.workers:
            worker.kill()
            if worker.process and (fault[0] or "PYTEST_CURRENT_TEST" in os.environ):
                print(f"--- {worker.directory.name}\n{worker.log[-6000:]}")
            # RocksDB reserves megabytes for each table, and the directory may be in memory.
            shutil.rmtree(worker.directory / "data" / "state", ignore_errors=True)
        for tail in self._tails:
            tail.close()
        with suppress(KafkaException):  # The broker may be gone.
            if own := [
                name for name in self.admin.list_topics(timeout=2).topics if self.group in name
            ]:
                for deleted in self.admin.delete_topics(own).values():
                    deleted.result()

    def worker(self, *, start=True, wait=True, command=("worker",), prefix=(), **settings):
        directory = self.directory / f"worker-{len(self.workers)}"
        self.workers.append(Worker(directory, merged(self.settings, settings), command, prefix))
        return self.workers[-1].start(wait) if start else self.workers[-1]

    def pair(self, **settings_of_second):
        """Two workers, once each has its share and is ready."""
        workers = self.worker(wait=False), self.worker(wait=False, **settings_of_second)
        # Asked about a group before it has a coordinator, librdkafka may hang, and again at exit.
        until(lambda: any(each.ready or each.process.poll() is not None for each in workers), 120)
        self.until_shared_by(2)
        return [worker.wait_until_ready() for worker in workers]

    def topic(self, name):
        return self.settings["topics"]["prefix"] + name

    def create_topic(self, name, partitions, **config):
        topic = NewTopic(self.topic(name), partitions, 1, config=config)
        self.admin.create_topics([topic])[topic.topic].result()

    def configure(self, name, setting, value):
        entry = ConfigEntry(setting, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", self.topic(name), incremental_configs=[entry])
        self.admin.incremental_alter_configs([resource])[resource].result()

    def produce(self, name, values, key=None, **options):
        """With no `key` function, records are spread at random, as a careless producer would."""
        settings = {"bootstrap.servers": self.bootstrap, "partitioner": "murmur2_random"}
        settings |= {"enable.idempotence": True, "sticky.partitioning.linger.ms": 0}
        producer, failures = Producer(settings | _QUIET | options), []
        for index, value in enumerate(values, 1):
            raw = value if isinstance(value, bytes) else json.dumps(value)
            producer.produce(
                self.topic(name),
                raw,
                key and key(value),
                timestamp=int((time.time() + self.producer_clock_s) * 1000),
                on_delivery=lambda e, _: e and failures.append(e),
            )
            if index % 50_000 == 0:
                producer.flush()
        assert not producer.flush(120) and not failures, failures[:3]

    def tail(self, name):
        self._tails.append(Tail(self.bootstrap, self.topic(name)))
        return self._tails[-1]

    def owners(self):
        """By worker's member id, the partitions of the engagement topic that it has been given."""
        topic = self.topic("engagement-events")
        return {
            member.member_id: [
                p.partition for p in member.assignment.topic_partitions if p.topic == topic
            ]
            for member in self._members()
        }

    def _members(self):
        try:
            return self.admin.describe_consumer_groups([self.group])[self.group].result().members
        except KafkaException:  # The group's coordinator is new, or is moving.
            return []

    def written(self, name):
        """The sum of a topic's end offsets, which count commit markers too."""
        numbers = self.admin.list_topics(self.topic(name)).topics[self.topic(name)].partitions
        ends = self.admin.list_offsets(
            {TopicPartition(self.topic(name), n): OffsetSpec.latest() for n in numbers}
        )
        return sum(end.result().offset for end in ends.values())

    def unread(self, containing=""):
        """How many offsets the group has yet to commit, in the inputs with this in their names."""
        places = [
            place
            for each in self._members()
            for place in each.assignment.topic_partitions
            if containing in place.topic
        ]
        if not places:
            return None  # It is rebalancing.
        ends = self.admin.list_offsets({place: OffsetSpec.latest() for place in places})
        asked = self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(self.group)])
        read = {
            (p.topic, p.partition): p.offset for p in asked[self.group].result().topic_partitions
        }
        return sum(
            end.result().offset - read.get((p.topic, p.partition), 0) for p, end in ends.items()
        )

    def until_shared_by(self, workers):
        def is_even():
            sizes = [len(own) for own in self.owners().values()]
            total = self.settings["kafka"]["partitions"]
            return len(sizes) == workers and sum(sizes) >= total and max(sizes) - min(sizes) <= 1

        until(is_even, why=self.owners)
