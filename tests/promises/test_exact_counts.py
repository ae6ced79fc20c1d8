"""Counts stay exact, with one first alert for each group, whatever happens to the processes."""

import json
import threading
import time

import pytest
from confluent_kafka import Producer

from tests.support.broker import LocalBroker
from tests.support.deployment import Deployment, until
from tests.support.judge import Crowd, key_of

AGGREGATION_ALONE = {"delivery": {"enabled": False}, "aggregation": {"window": "400ms"}}


class Traffic:
    """Flows for as long as the `with` block lasts, half of it to the wrong partitions."""

    def __init__(self, site, seed=1):
        self.crowd, self.outputs = Crowd(seed), site.tail("aggregated-notifications")
        self._site, self._done = site, threading.Event()
        self._thread = threading.Thread(target=self._flow)

    def __enter__(self):
        self._thread.start()
        self.wait_for_progress()
        return self

    def __exit__(self, *fault):
        self._done.set()
        self._thread.join()

    def _flow(self):
        options = {"bootstrap.servers": self._site.bootstrap, "partitioner": "murmur2_random"}
        producer = Producer(options | {"enable.idempotence": True, "log_level": 0})
        while not self._done.wait(0.02):
            producer.poll(0)
            if len(producer) > 50_000:  # The broker is away, and a full queue would raise.
                continue
            for index, event in enumerate(self.crowd.events(40)):
                key = key_of(event) if index % 2 else event["event_id"]
                producer.produce(self._site.topic("engagement-events"), json.dumps(event), key)
        producer.flush(60)

    def wait_for_progress(self):
        before = len(self.outputs.all())
        until(lambda: len(self.outputs.all()) > before + 100)

    def judge(self, timeout=60):
        def faults():
            return self.crowd.faults(self.outputs.all())

        until(lambda: not faults(), timeout, lambda: faults()[:5])
        time.sleep(1)  # Long enough for one more window to close, and say something wrong.
        assert not faults()


def test_through_kill_9_and_a_wiped_disk(deploy):
    site = deploy(**AGGREGATION_ALONE, kafka={"instance_id": "only"})
    worker = site.worker()
    with Traffic(site) as traffic:
        for wipe in (False, False, True):
            worker.kill()
            if wipe:
                worker.wipe()
            worker.start()
            traffic.wait_for_progress()
    traffic.judge()


def test_through_workers_joining_freezing_and_leaving(deploy):
    site = deploy(**AGGREGATION_ALONE)
    first = site.worker()
    with Traffic(site) as traffic:
        second = site.worker()
        site.until_shared_by(2)
        traffic.wait_for_progress()

        first.freeze()
        site.until_shared_by(1)
        traffic.wait_for_progress()
        first.thaw()
        site.until_shared_by(2)
        traffic.wait_for_progress()

        second.stop()
        traffic.wait_for_progress()
    traffic.judge()
    assert first.process.poll() is None


@pytest.mark.slow
def test_through_kill_9_of_the_broker(tmp_path):
    with (
        LocalBroker(tmp_path / "kafka") as kafka,
        Deployment(kafka.bootstrap, tmp_path / "site", **AGGREGATION_ALONE) as site,
    ):
        worker = site.worker()
        with Traffic(site) as traffic:
            kafka.kill()
            kafka.start()
            traffic.wait_for_progress()
        traffic.judge()
        assert worker.process.poll() is None


def test_the_checker_notices_lost_state(deploy):
    site = deploy(**AGGREGATION_ALONE)
    worker = site.worker()
    with Traffic(site) as traffic:
        worker.stop()
        changelog = site.topic(f"{site.group}-groups-changelog")
        site.admin.delete_topics([changelog])[changelog].result()
        worker.start()
        traffic.wait_for_progress()
    with pytest.raises(AssertionError, match=r"first alerts|counts"):
        traffic.judge(timeout=2)
