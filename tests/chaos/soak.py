"""`make chaos`: three brokers, three workers and the whole pipeline, under every kind of fault.

    python -m tests.chaos.soak SEED...

A seed chooses the traffic, the order of the faults and their victims. The timing is the machine's.
"""

import json
import random
import sys
import tempfile
import threading
import time
from itertools import count
from pathlib import Path

from confluent_kafka import Producer

from tests.support.cluster import ThreeBrokers
from tests.support.deployment import Deployment, until
from tests.support.fakes import Delay, FakeTwilio, Refuse
from tests.support.judge import Crowd, key_of
from tests.support.link import Link
from tests.support.traffic import TOPICS, UNRESTRICTED, Ledger, populate, request

USERS = 300
MOST_LOST = 3 * 50  # Three of the faults kill workers.
_TICK_S = 0.05


class Faults:
    """Each returns once whatever it broke is running again, though not yet recovered."""

    def __init__(self, kafka, site, dice):
        self._kafka, self._site, self._dice = kafka, site, dice

    def all(self):
        faults = [
            self.kill_9,
            self.freeze,
            self.wipe_a_disk,
            self.rolling_restart,
            self.lose_a_broker,
            self.cut_links,
            self.delay_links,
            self.black_hole_links,
        ]
        self._dice.shuffle(faults)
        # Last, so that there is most to compact.
        return [*faults, self.restore_from_compacted_logs]

    def kill_9(self):
        (victim := self._dice.choice(self._site.workers)).kill()
        time.sleep(self._dice.uniform(0, 4))
        victim.start()

    def freeze(self):
        (victim := self._dice.choice(self._site.workers)).freeze()
        time.sleep(self._dice.uniform(2, 8))
        victim.thaw()

    def wipe_a_disk(self):
        (victim := self._dice.choice(self._site.workers)).kill()
        victim.wipe()
        victim.start()

    def rolling_restart(self):
        for worker in self._site.workers:
            worker.stop()
            worker.start()

    def lose_a_broker(self):
        self._kafka.until_in_sync()
        (victim := self._dice.choice(self._kafka.nodes)).kill()
        time.sleep(self._dice.uniform(1, 5))
        victim.start()

    def cut_links(self):
        self._spoil_links(Link.cut, self._dice.uniform(0, 5))

    def delay_links(self):
        round_trip_s = self._dice.uniform(0.05, 0.7)
        self._spoil_links(lambda link: setattr(link, "round_trip_s", round_trip_s), 6)

    def black_hole_links(self):
        self._spoil_links(Link.black_hole, self._dice.uniform(0, 12))

    def _spoil_links(self, spoil, for_s):
        """Those between the workers and one, two or all of the brokers."""
        for link in (links := self._dice.sample(self._kafka.links, self._dice.randint(1, 3))):
            spoil(link)
        time.sleep(for_s)
        for link in links:
            link.mend()

    def restore_from_compacted_logs(self):
        log = f"{self._site.group}-groups-changelog"
        cleaned = lambda node: (node.directory / "data/cleaner-offset-checkpoint").read_text()  # noqa: E731
        until(lambda: all(log in cleaned(node) for node in self._kafka.nodes))
        for worker in self._site.workers:
            worker.kill()
            worker.wipe()
        for worker in self._site.workers:
            worker.start(wait=False)
        for worker in self._site.workers:
            worker.wait_until_ready()


class Traffic(threading.Thread):
    def __init__(self, site, seed):
        super().__init__(daemon=True)
        self.crowd, self.keys, self.done = Crowd(seed), set(), threading.Event()
        self._site, self._dice, self.undelivered = site, random.Random(seed), None

    def run(self):
        options = {"bootstrap.servers": self._site.bootstrap, "partitioner": "murmur2_random"}
        producer = Producer(options | {"enable.idempotence": True, "log_level": 0})

        def send(topic, value, key):  # A third have the wrong key.
            key = key if self._dice.random() < 0.67 else str(self._dice.random())
            producer.produce(self._site.topic(topic), json.dumps(value), key)

        for number in count():
            if self.done.wait(_TICK_S):
                break
            producer.poll(0)  # Unread delivery reports count towards its queue's limit.
            for event in self.crowd.events(15):
                send("engagement-events", event, key_of(event))
            for kind, topic in TOPICS.items():
                # A new request, and a producer's retry of an earlier one.
                for each in (number, self._dice.randint(0, number)):
                    self.keys.add((message := request(kind, each, USERS))["idempotencyKey"])
                    send(topic, message, message["userId"])
        self.undelivered = producer.flush(120)


def compact_eagerly(site):
    eager = {
        "segment.ms": "3000",
        "min.cleanable.dirty.ratio": "0.01",
        "max.compaction.lag.ms": "3000",
    }
    for table in (
        "groups",
        "group-people",
        "windows",
        "deliveries",
        "delivery-timers",
        "inbox-rows",
    ):
        for setting, value in eager.items():
            site.configure(f"{site.group}-{table}-changelog", setting, value)


def inbox_faults(api, crowd):
    rows = [
        row for n in range(50) for row in api.get(f"/v1/users/owner-{n}/inbox?limit=200")["items"]
    ]
    shown = sorted((row["collapse_key"], row["params"]["count"]) for row in rows)
    return [] if shown == sorted(crowd.counts.items()) else ["the inbox rows do not match"]


def letter_faults(site, ledger):
    """Each message that ended in doubt has a dead letter, and nothing else has."""
    letters = site.tail("dead-letters").to_end()
    lettered = {each["notification_id"] for each in letters}
    unknown = [key for key, last in ledger.latest.items() if last["status"] == "unknown"]
    return [
        *(f"a dead letter: {each['reason']}" for each in letters if each["reason"] != "in_doubt"),
        *(f"{key}: no dead letter" for key in unknown if not ledger.ids[key] & lettered),
    ]


def soak(kafka, directory, seed):
    dice, weather = random.Random(seed), random.Random(-seed)
    with FakeTwilio() as twilio:
        twilio.behaviour = lambda call: Delay(
            0.2, Refuse(503, 20503) if weather.random() < 0.03 else None
        )
        settings = {
            "providers": {"sms": twilio.settings | {"timeout": "2s"}},
            "aggregation": {"window": "2s"},
        }
        cluster = {"partitions": 3, "replication_factor": 3, "session_timeout": "4s"}
        cluster["bootstrap"] = ",".join(link.bootstrap for link in kafka.links)
        with Deployment(
            kafka.bootstrap, directory, kafka=cluster, **settings, **UNRESTRICTED
        ) as site:
            api = site.worker().api
            populate(site, api, USERS)
            compact_eagerly(site)
            (traffic := Traffic(site, seed)).start()
            site.worker(wait=False), site.worker()
            for fault in Faults(kafka, site, dice).all():
                time.sleep(dice.uniform(1, 3))
                print(f"  {fault.__name__}", flush=True)
                fault()
            time.sleep(2)
            traffic.done.set()
            traffic.join()
            assert traffic.undelivered == 0

            crowd, outputs, ledger = (
                traffic.crowd,
                site.tail("aggregated-notifications"),
                Ledger(site),
            )
            until(
                lambda: not crowd.faults(outputs.all()),
                120,
                lambda: crowd.faults(outputs.all())[:5],
            )
            until(lambda: not inbox_faults(api, crowd), 120, lambda: "The inbox rows do not match")
            ledger.until_final(traffic.keys)
            faults = ledger.faults(traffic.keys, twilio.accepted) + crowd.faults(outputs.all())
            faults += letter_faults(site, ledger)
            offers = [key for key in traffic.keys if key.startswith("offer")]
            if (lost := ledger.summary(offers, twilio.accepted)["never arrived"]) >= MOST_LOST:
                faults.append(f"{lost} offers never arrived")
            faults += [
                "a worker has stopped" for each in site.workers if each.process.poll() is not None
            ]
            assert not faults, faults[:10]
            for kind in TOPICS:
                keys = [key for key in traffic.keys if key.startswith(kind)]
                print(f"  {kind}s: {ledger.summary(keys, twilio.accepted)}")
            print(
                f"Seed {seed} passed, with {len(crowd.counts)} groups counted exactly.", flush=True
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, ThreeBrokers(Path(root) / "kafka") as brokers:
        for argument in sys.argv[1:]:
            soak(brokers, Path(root) / argument, int(argument))
            brokers.until_in_sync()
