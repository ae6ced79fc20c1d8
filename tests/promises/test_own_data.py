"""A worker knows its partitions, topics, offsets, clock and disk. It recovers or refuses."""

import time
from collections import Counter
from contextlib import closing

import pytest
from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import NewPartitions

from tests.support.deployment import until
from tests.support.fakes import Delay
from tests.support.tampered import tampered
from tests.support.traffic import UNRESTRICTED, Ledger, populate, send


@pytest.fixture
def site(deploy, twilio):
    return deploy(**UNRESTRICTED, providers={"sms": twilio.settings | {"timeout": "1s"}})


def sent_some(site):
    """A worker that has sent 20 codes and 20 offers."""
    worker = site.worker()
    populate(site, worker.api, 20)
    keys = send(site, "code", range(20), 20) | send(site, "offer", range(20), 20)
    assert Ledger(site).until_final(keys) == {"sent": 40}
    return worker


def own_topics(site):
    return [name for name in site.admin.list_topics().topics if site.group in name]


def grow(site, names, count):
    for grown in site.admin.create_partitions([NewPartitions(n, count) for n in names]).values():
        grown.result()


def delete(site, name):
    site.admin.delete_topics([site.topic(name)])[site.topic(name)].result()
    until(lambda: site.topic(name) not in own_topics(site))


def delete_group(site):
    site.admin.delete_consumer_groups([site.group])[site.group].result()


def set_offsets(site, topic, offset):
    places = [TopicPartition(site.topic(topic), number, offset) for number in range(4)]
    request = ConsumerGroupTopicPartitions(site.group, places)
    site.admin.alter_consumer_group_offsets([request])[site.group].result()


def refusal(worker):
    assert worker.start(wait=False).process.wait(30) == 1
    return worker.log


@pytest.mark.parametrize("accident", ["deleted", "reset"])
def test_a_group_that_has_lost_its_offsets_resumes_where_it_was(site, twilio, accident):
    (worker := sent_some(site)).stop()
    if accident == "deleted":
        delete_group(site)
    else:
        set_offsets(site, f"{site.group}-sms-marketing", 0)
    keys = send(site, "code", range(20, 40), 20) | send(site, "offer", range(20, 40), 20)
    worker.start()
    assert Ledger(site).until_final(keys) == {"sent": 40}
    assert set(Counter(call.text for call in twilio.calls).values()) == {1}


def test_state_with_no_record_of_its_offsets_is_refused(site, twilio):
    (worker := sent_some(site)).stop()
    delete_group(site)
    delete(site, f"{site.group}-checkpoints")  # As format 1 left it.
    assert "--reset-offsets" in refusal(worker)
    assert len(twilio.calls) == 40


def test_topics_grown_by_hand_refuse_the_new_count_and_work_with_the_old(site):
    sent_some(site).stop()
    grow(site, [n for n in own_topics(site) if not n.endswith(("controls", "checkpoints"))], 16)
    wrong = site.worker(kafka={"partitions": 16}, start=False)
    assert "belfry repartition" in refusal(wrong)
    assert "laid out for 4 partitions" in wrong.run("doctor").stdout

    site.worker(kafka={"partitions": None})
    assert Ledger(site).until_final(send(site, "code", range(20, 40), 20)) == {"sent": 20}


def test_partitions_added_to_the_receipts_topic_change_nothing(site, twilio):
    worker = site.worker()
    grow(site, [site.topic(f"{site.group}-delivery-receipts")], 7)
    populate(site, worker.api, 50)
    keys = send(site, "code", range(100), 50)
    assert Ledger(site).until_final(keys, 20) == {"sent": 100}
    assert len(twilio.calls) == 100


def test_an_input_that_is_made_again_under_a_frozen_worker_is_read_from_its_start(site):
    worker = site.worker(kafka={"session_timeout": "30s"})
    populate(site, worker.api, 20)
    (ledger := Ledger(site)).until_final(send(site, "code", range(200), 20))
    worker.freeze()
    time.sleep(1)  # So that no fetch is waiting, to be told of the deletion.
    delete(site, "notifications-transactional")
    site.create_topic("notifications-transactional", 4)
    keys = send(site, "code", range(200, 700), 20)
    worker.thaw()
    assert ledger.until_final(keys, 30) == {"sent": 500}
    assert "made again" in worker.faults()["records_skipped"]


def test_a_missing_input_holds_up_no_other_and_is_read_when_it_is_back(site):
    worker = sent_some(site)
    delete(site, "notifications-marketing")
    assert (ledger := Ledger(site)).until_final(send(site, "code", [20], 20), 20) == {"sent": 1}
    until(lambda: "does not exist" in worker.faults().get("topic_refused", ""))
    site.create_topic("notifications-marketing", 2)
    assert ledger.until_final(send(site, "offer", range(20, 30), 20)) == {"sent": 10}


def test_records_that_expire_unread_are_logged_and_counted(site):
    (worker := sent_some(site)).stop()
    send(site, "code", range(20, 50), 20)
    places = [TopicPartition(site.topic("notifications-transactional"), n, -1) for n in range(4)]
    for deleted in site.admin.delete_records(places).values():
        deleted.result()
    assert worker.start().metric("belfry_skipped_records_total") == 30
    assert "to retention" in worker.log


def test_a_worker_whose_clock_is_wrong_takes_no_partitions_until_it_is_right(site, tmp_path):
    sent_some(site)
    fast = site.worker(prefix=tampered(tmp_path / "faults", clock_s=300), wait=False)
    until(lambda: "300 s ahead" in fast.log, 20)
    assert not fast.ready and len(site.owners()) == 1
    tampered(tmp_path / "faults")
    site.until_shared_by(2)


def test_a_step_of_the_clock_is_reported_and_holds_up_nothing(site, twilio, tmp_path):
    worker = site.worker(prefix=tampered(tmp_path / "faults"))
    populate(site, worker.api, 20)
    twilio.behaviour = lambda call: Delay(2)
    keys = send(site, "code", range(20), 20)
    until(lambda: "Resting the provider" in worker.log)
    tampered(tmp_path / "faults", clock_s=-120)
    twilio.behaviour = lambda call: None
    assert Ledger(site).until_final(keys, 40) == {"sent": 20}
    assert "120 s behind" in worker.faults()["clock_skew"]


def test_a_producer_whose_clock_is_slow_gets_its_codes_sent(site):
    populate(site, site.worker().api, 20)
    site.producer_clock_s = -360
    keys = send(site, "code", range(20), 20, ttlSeconds=300)
    assert Ledger(site).until_final(keys) == {"sent": 20}


def test_workers_report_the_settings_in_which_they_differ(site, twilio):
    for worker in site.pair(providers={"second": twilio.settings}):
        cause = until(lambda: worker.faults().get("settings_differ"), 10)  # noqa: B023
        assert cause.endswith(": providers.second")


def test_a_corrupt_table_is_rebuilt_from_its_changelog(site):
    worker = site.worker()
    populate(site, worker.api, 2000)
    until(lambda: site.unread() == 0)
    worker.stop()
    files = (worker.directory / "data/state/tables/users").glob("*.sst")
    with max(files, key=lambda file: file.stat().st_size).open("r+b") as file:
        file.seek(20_000)
        file.write(b"damage" * 10)
    worker.start()
    assert Ledger(site).until_final(send(site, "code", range(2000), 2000), 60) == {"sent": 2000}
    assert "users is corrupt" in worker.faults()["state_rebuilt"]


def test_a_worker_does_not_run_beside_one_of_the_last_format(site):
    (worker := site.worker()).stop()
    # To the broker, an older worker is a member with another assignment protocol.
    options = {"bootstrap.servers": site.bootstrap, "group.id": site.group, "log_level": 0}
    with closing(Consumer(options)) as older:
        older.subscribe([site.topic("dead-letters")])
        until(lambda: older.poll(0.1) or older.assignment())
        worker.start(wait=False)
        until(lambda: "cannot run beside this one" in worker.log, 20)
        assert not worker.ready
    worker.wait_until_ready()
