"""An opt-out that reached Kafka before a message did is honoured, wherever it waits."""

import json
import threading
import time
from contextlib import contextmanager

import pytest
from confluent_kafka import Producer

from schemas.ids import partition_of
from tests.support.deployment import until
from tests.support.traffic import UNRESTRICTED, Ledger, by_user, populate, profile, request, send


@pytest.fixture
def site(deploy, twilio):
    return deploy(**UNRESTRICTED, providers={"sms": twilio.settings})


def opt_out(number):
    return {"type": "preferences", "userId": f"user-{number}", "categories": {"marketing": False}}


def upstream(site):
    producer = Producer({"bootstrap.servers": site.bootstrap, "transactional.id": site.group})
    producer.init_transactions()
    return producer


@contextmanager
def open_transaction(site, producer, partitions=range(4)):
    """Nothing that follows it on these partitions of `user-updates` can be read until it ends."""
    producer.begin_transaction()
    for number in partitions:
        update = json.dumps({"type": "profile", "userId": "somebody"})
        producer.produce(site.topic("user-updates"), update, partition=number)
    producer.flush()
    yield
    producer.commit_transaction()


def test_opt_outs_and_sign_ups_behind_an_open_transaction_are_waited_for(site, twilio):
    worker, ledger = site.worker(), Ledger(site)
    populate(site, worker.api, 50)
    with open_transaction(site, upstream(site)):
        site.produce(
            "user-updates", [*map(opt_out, range(50)), *map(profile, range(50, 70))], by_user
        )
        offers, newcomers = (
            send(site, "offer", range(40), 70),
            send(site, "code", range(50, 70), 70),
        )
        posted = worker.api.post(
            "/v1/notifications/batch", [request("offer", n, 70) for n in range(40, 50)]
        )
        assert ledger.until_final(send(site, "code", range(10), 70)) == {"sent": 10}
        assert "open transaction" in until(lambda: worker.faults().get("consent_behind"), 15)
        assert worker.metric("belfry_lag_records", topic="user-updates") >= 70
        first = worker.api.get(f"/v1/notifications/{posted['items'][0]['notificationId']}")
        assert worker.ready and first["status"] == "queued"
    assert ledger.until_final(offers | {f"offer-{n}" for n in range(40, 50)}) == {"suppressed": 50}
    assert ledger.until_final(newcomers) == {"sent": 20}


@pytest.mark.slow
def test_a_producer_that_always_has_a_transaction_open_does_not_starve_marketing(site):
    populate(site, site.worker().api, 20)
    producer, done = upstream(site), threading.Event()

    def keep_one_open():
        while not done.is_set():
            with open_transaction(site, producer):
                time.sleep(1.5)

    (thread := threading.Thread(target=keep_one_open)).start()
    try:
        assert Ledger(site).until_final(send(site, "offer", range(200), 20), 40) == {"sent": 200}
    finally:
        done.set()
        thread.join()


def test_an_opt_out_that_waits_on_another_workers_partition_is_waited_for(site, twilio):
    populate(site, site.pair()[0].api, 40)
    others = [n for n in range(40) if partition_of(f"user-{n}", 4) != 0]
    producer, ledger = upstream(site), Ledger(site)
    with open_transaction(site, producer, [0]):
        for number in others:
            producer.produce(site.topic("user-updates"), json.dumps(opt_out(number)), partition=0)
        producer.flush()
        keys = send(site, "offer", others, 40)
        time.sleep(2)  # Long enough to do harm.
    assert ledger.until_final(keys) == {"suppressed": len(others)}
    assert not twilio.calls
