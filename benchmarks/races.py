"""Aggregation: one backlog, consumed by Belfry and then by Kafka Streams, each on one core."""

import os
import secrets
import subprocess
import time
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from threading import Thread
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaError, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.lab import PINNED, Figure, cpu_seconds, peak_mib, running
from benchmarks.workload import Workload, publish
from tests.support.deployment import until

_PEER = Path(__file__).with_name("peers") / "kafka-streams"
# The fastest of the flags that were tried.
_JVM = ("java", "-Xms2g", "-Xmx2g", "-Xmn1g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error")
_JVM += ("--enable-native-access=ALL-UNNAMED",)
# Left out of the rate, along with start-up and the JVM's compiling.
_WARM_UP = 1 / 3


class Backlog(NamedTuple):
    topic: str
    partitions: int
    workload: Workload


class Pace(NamedTuple):
    per_second: float
    per_cpu_second: float
    peak_mib: float


def races(lab):
    for seed in lab.seeds:
        with backlog(lab, Workload("mixed", lab.size(1_500_000), seed)) as mixed:
            own, peer = belfry(lab, mixed), kafka_streams(lab, mixed)
        yield Figure("mixed: Belfry", own.per_cpu_second, "events/CPU-s")
        yield Figure("mixed: Kafka Streams", peer.per_cpu_second, "events/CPU-s")
        yield Figure("mixed: Belfry's memory", own.peak_mib, "MiB")
        yield Figure("mixed: Kafka Streams' memory", peer.peak_mib, "MiB")
        yield Figure(
            "mixed, per CPU-second", own.per_cpu_second / peer.per_cpu_second, "× Kafka Streams", 2
        )
        yield Figure(
            "mixed, by the clock", own.per_second / peer.per_second, "× Kafka Streams", 1.5
        )
        count = lab.size(400_000)  # A shorter backlog goes faster, so it has its own yardstick.
        with backlog(lab, Workload("mixed", count, seed)) as plain:
            usual = belfry(lab, plain)
        yield Figure("mixed, 400,000 events: Belfry", usual.per_second, "events/s")
        for name, workload, options in [
            ("64 partitions", Workload("mixed", count, seed), {"partitions": 64}),
            ("every record misplaced", Workload("mixed", count, seed), {"misplaced": True}),
            ("10% unlikes", Workload("mixed", count, seed, unlikes=0.14), {}),
        ]:
            with backlog(lab, workload, **options) as variant:
                pace = belfry(lab, variant, hops=2 if "misplaced" in options else 1)
            yield Figure(name, pace.per_second / usual.per_second, "× mixed", 0.5)


def extremes(lab):
    for seed in lab.seeds:
        for shape, count in (("cold", 500_000), ("viral", 1_200_000)):
            with backlog(lab, Workload(shape, lab.size(count), seed)) as events:
                own, peer = belfry(lab, events), kafka_streams(lab, events)
            yield Figure(f"{shape}: Belfry", own.per_second, "events/s")
            yield Figure(shape, own.per_second / peer.per_second, "× Kafka Streams", 1)


def windows(lab):
    """One run, since it takes minutes."""
    paces = []
    for count in (1_000_000, 10_400_000):
        workload = Workload("cold", lab.size(count), lab.seeds[0], repeats=0)
        with _topic(lab, 8) as name:
            # The load is made faster than it is consumed, so the worker need not wait for its end.
            Thread(target=publish, args=(lab.bootstrap, name, workload), daemon=True).start()
            paces.append(belfry(lab, Backlog(name, 8, workload), window="2h"))
    yield Figure("10.4 million open windows: memory", paces[1].peak_mib, "MiB", at_most=1024)
    yield Figure(
        "10.4 million open windows",
        paces[1].per_cpu_second / paces[0].per_cpu_second,
        "× 1 million",
        0.5,
    )


@contextmanager
def backlog(lab, workload, partitions=8, misplaced=False):
    with _topic(lab, partitions) as name:
        publish(lab.bootstrap, name, workload, partitions * misplaced)
        yield Backlog(name, partitions, workload)


def belfry(lab, events, hops=1, window="15m", **more):
    settings = {"delivery": {"enabled": False}, "aggregation": {"window": window}}
    settings |= {"topics": {"engagement_events": events.topic}} | more
    with lab.site(events.partitions, **settings) as site:
        process = site.worker(prefix=PINNED).process
        twin = site.topic(f"{site.group}-engagement-events-placed")
        pace = _watch(lab, process, site.group, [events.topic, twin][:hops], events)
        until(lambda: site.unread() == 0)
        _check(lab, site.topic("aggregated-notifications"), events)
        return pace


def kafka_streams(lab, events):
    group = f"peer-{secrets.token_hex(4)}"
    with _topic(lab, events.partitions, group) as output:
        told = {"BOOTSTRAP": lab.bootstrap, "IN_TOPIC": events.topic, "OUT_TOPIC": output}
        told |= {"GROUP": group, "STATE_DIR": str(lab.path())}
        with running(
            *PINNED, *_JVM, "-cp", _peer_classpath(), "Peer", env=os.environ | told
        ) as process:
            pace = _watch(lab, process, group, [events.topic], events)
        _check(lab, output, events)
        return pace


@cache
def _peer_classpath():
    build = ["mvn", "-q", "-B", "-f", _PEER / "pom.xml", "compile", "dependency:copy-dependencies"]
    subprocess.run(build, check=True, capture_output=True)
    return f"{_PEER}/target/classes:{_PEER}/target/dependency/*"


@contextmanager
def _topic(lab, partitions, stem=None):
    """Afterwards, every topic whose name has the same stem is deleted."""
    admin = AdminClient({"bootstrap.servers": lab.bootstrap, "log_level": 0})
    name = stem or f"backlog-{secrets.token_hex(4)}"
    admin.create_topics([NewTopic(name, partitions, 1)])[name].result()
    try:
        yield name
    finally:
        for deleted in admin.delete_topics(
            [t for t in admin.list_topics().topics if name in t]
        ).values():
            deleted.result()


def _watch(lab, process, group, topics, events):
    options = {"bootstrap.servers": lab.bootstrap, "group.id": group, "log_level": 0}
    places = [TopicPartition(topic, n) for topic in topics for n in range(events.partitions)]
    total, samples = events.workload.count, [(0, 0, 0)]
    with closing(Consumer(options | {"isolation.level": "read_uncommitted"})) as watcher:
        while samples[-1][0] < total:
            assert process.poll() is None, "The processor has stopped"
            time.sleep(0.05)
            done = sum(max(each.offset, 0) for each in watcher.committed(places)) / len(topics)
            if done > samples[-1][0]:
                samples.append((done, time.monotonic(), cpu_seconds(process)))
    first = next(sample for sample in samples if sample[0] >= total * _WARM_UP)
    count, seconds, cpu = (end - start for start, end in zip(first, samples[-1], strict=True))
    return Pace(count / seconds, count / cpu, peak_mib(process))


def _check(lab, topic, events):
    options = {"bootstrap.servers": lab.bootstrap, "group.id": "count", "enable.auto.commit": False}
    options |= {"enable.partition.eof": True, "fetch.queue.backoff.ms": 10}
    found, ended = 0, set()
    with closing(Consumer(options | {"isolation.level": "read_committed"})) as reader:
        reader.assign([TopicPartition(topic, number, 0) for number in range(events.partitions)])
        while len(ended) < events.partitions:
            for message in reader.consume(10_000, 0.2):
                if not message.error():
                    found += 1
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    ended.add(message.partition())
    assert found == events.workload.outputs, f"{found:,} outputs, not {events.workload.outputs:,}"
