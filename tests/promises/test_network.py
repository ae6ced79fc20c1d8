"""The link to Kafka is slow, or goes silent."""

import time

import pytest

from tests.support.deployment import Deployment, until
from tests.support.link import Link, LinkedBroker
from tests.support.traffic import UNRESTRICTED, Ledger, populate, send


@pytest.fixture(scope="module")
def linked(tmp_path_factory):
    with Link() as link, LinkedBroker(tmp_path_factory.mktemp("kafka"), link) as broker:
        yield broker, link


@pytest.fixture
def far(linked, twilio, tmp_path):
    """A deployment, its worker, and the link between the worker and Kafka."""
    broker, link = linked
    settings = UNRESTRICTED | {"providers": {"sms": twilio.settings}}
    with Deployment(broker.bootstrap, tmp_path, **settings) as site:
        worker = site.worker(kafka={"bootstrap": link.bootstrap, "session_timeout": "6s"})
        populate(site, worker.api, 20)
        Ledger(site).until_final(send(site, "code", range(1000, 1020), 20))
        yield site, worker, link
    link.mend()


@pytest.mark.slow
def test_half_open_connections_are_given_up_and_the_worker_says_that_it_is_not_ready(far, twilio):
    site, worker, link = far
    link.half_open()
    began, keys = time.monotonic(), send(site, "code", range(20), 20)
    until(lambda: not worker.ready, 30)
    until(lambda: keys <= {call.text for call in twilio.calls}, 45)
    print(f"Codes waited {time.monotonic() - began:.1f} s")
    assert worker.metric("belfry_recoveries_total") < 10
    until(lambda: worker.ready)


@pytest.mark.slow
def test_a_round_trip_of_700_ms_is_slow_but_sends(far, twilio):
    site, worker, link = far
    link.round_trip_s = 0.7
    keys = send(site, "code", range(20), 20) | send(site, "offer", range(20), 20)
    ledger = Ledger(site)
    assert ledger.until_final(keys, 90) == {"sent": 40}
    assert not ledger.faults(keys, twilio.accepted)
    assert "kafka_slow" in worker.faults()
