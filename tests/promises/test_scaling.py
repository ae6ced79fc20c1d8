"""Workers come and go, and disks fail, with nothing lost or held up."""

import asyncio
import re
import threading

from confluent_kafka import Producer

from schemas.ids import partition_of
from tests.support.deployment import until
from tests.support.judge import Crowd, key_of
from tests.support.traffic import Ledger, by_user, populate, profile, request, send, template


def hold_calls(twilio):
    """The provider takes each message, and answers only once the returned event is set."""
    answer = threading.Event()

    async def wait(call):
        while not answer.is_set():
            await asyncio.sleep(0.01)

    twilio.behaviour = wait
    return answer


def test_a_second_worker_joins_during_three_sends_and_none_is_repeated(deploy, twilio):
    site = deploy(
        providers={"sms": twilio.settings | {"timeout": "60s"}}, aggregation={"window": "300ms"}
    )
    populate(site, site.worker().api, 40)
    crowd, answer = Crowd(6), hold_calls(twilio)
    site.produce("engagement-events", crowd.events(500), key_of)
    # On three partitions of the four, so that at least one of them moves.
    homes = {partition_of(f"user-{number}", 4): number for number in range(40)}
    keys = send(site, "code", list(homes.values())[:3], 40)
    until(lambda: len(twilio.calls) == 3)

    site.worker()
    site.until_shared_by(2)
    answer.set()
    ledger, outputs = Ledger(site), site.tail("aggregated-notifications")
    assert ledger.until_final(keys) == {"sent": 3}
    assert ledger.summary(keys, twilio.calls)["flagged"] == 0
    assert len(twilio.calls) == 3
    until(lambda: not crowd.faults(outputs.all()))


def test_sigterm_hands_over_at_once_and_then_finishes_its_calls(deploy, twilio):
    site = deploy(
        providers={"sms": twilio.settings | {"timeout": "60s"}}, kafka={"session_timeout": "2m"}
    )
    leaving, staying = (
        site.worker(kafka={"instance_id": "a"}),
        site.worker(kafka={"instance_id": "b"}),
    )
    site.until_shared_by(2)
    populate(site, staying.api, 40)
    answer = hold_calls(twilio)
    keys = send(site, "code", range(40), 40)
    until(lambda: len(twilio.calls) == 40)

    leaving.process.terminate()
    site.until_shared_by(1)
    assert leaving.process.poll() is None
    answer.set()
    assert leaving.process.wait(30) == 0
    assert Ledger(site).until_final(keys) == {"sent": 40}
    assert len(twilio.calls) == 40


def block_restore(site, partitions):
    """A restore cannot pass an open transaction, which makes it last as long as a test needs."""
    blocker = Producer(
        {"bootstrap.servers": site.bootstrap, "transactional.id": f"{site.group}-block"}
    )
    blocker.init_transactions()
    blocker.begin_transaction()
    for table, number in partitions:
        blocker.produce(site.topic(f"{site.group}-{table}-changelog"), b"x", b"x", number)
    blocker.flush()
    return blocker


def test_a_code_is_sent_while_like_counts_and_another_partition_are_restoring(deploy, twilio):
    site = deploy(providers={"sms": twilio.settings})
    worker = site.worker()
    populate(site, worker.api, 40)
    ledger = Ledger(site)
    ledger.until_final(send(site, "code", range(40), 40))
    worker.stop()
    worker.wipe()
    blocker = block_restore(site, [("users", 0), *(("groups", number) for number in range(4))])

    worker.start(wait=False)
    crowd, outputs = Crowd(7), site.tail("aggregated-notifications")
    site.produce("engagement-events", crowd.events(20), key_of)
    keys = send(site, "code", range(40, 80), 40)
    held = {f"code-{n}" for n in range(40, 80) if partition_of(f"user-{n % 40}", 4) == 0}
    assert ledger.until_final(keys - held).keys() == {"sent"}
    assert ledger.outcomes(held).keys() == {"none"}
    assert not outputs.all() and not worker.ready

    blocker.abort_transaction()
    assert ledger.until_final(keys) == {"sent": 40}
    until(lambda: outputs.all() and worker.ready)


def test_a_code_is_sent_while_inboxes_and_frequency_caps_are_restoring(deploy, twilio):
    site = deploy(providers={"sms": twilio.settings})
    worker = site.worker()
    populate(site, worker.api, 40)
    row = {"locales": {"en": {"inbox": {"body": "{{ text }}"}}}, "channels": ["inbox"]}
    worker.api.put("/v1/templates/row", template("transactional") | row)
    worker.api.put("/v1/users/leaver-0", {})
    worker.api.post("/v1/notifications", request("row", 0, 1, userId="leaver-0"))
    worker.stop()
    worker.wipe()
    tables = ("inbox-rows", "inboxes", "allowances")
    blocker = block_restore(site, [(table, n) for table in tables for n in range(4)])

    worker.start()
    ledger, rows = Ledger(site), send(site, "code", range(100, 140), 40, templateId="row")
    erasures = [{"type": "erase", "userId": f"leaver-{n}"} for n in range(20)]
    site.produce("user-updates", [*erasures, profile(40)], by_user)
    assert ledger.until_final(send(site, "code", range(41), 41), 20) == {"sent": 41}
    assert ledger.outcomes(rows) == {"deferred": 40}
    blocker.abort_transaction()
    assert ledger.until_final(rows) == {"delivered": 40}
    until(lambda: worker.api.get("/v1/users/leaver-0/inbox")["items"] == [])


def test_a_standby_takes_over_with_nothing_to_restore(deploy):
    site = deploy(delivery={"enabled": False}, aggregation={"window": "300ms"})
    first, second = site.worker(), site.worker()
    site.until_shared_by(2)
    crowd, outputs = Crowd(8, groups=5000), site.tail("aggregated-notifications")
    site.produce("engagement-events", crowd.events(20_000), key_of)
    until(lambda: not crowd.faults(outputs.all()))
    site.until_shared_by(2)
    before = len(second.log)
    first.kill()
    takeover = until(lambda: re.search(r"Own \[0, 1, 2, 3\].*; (\d+) changes", second.log[before:]))
    assert int(takeover[1]) < len(crowd.counts) / 4


def test_a_release_that_adds_topics_and_tables_can_join_the_old_one(deploy):
    site = deploy(aggregation={"window": "300ms"})
    old = site.worker(delivery={"enabled": False})
    crowd, outputs = Crowd(9), site.tail("aggregated-notifications")
    site.produce("engagement-events", crowd.events(1000), key_of)
    new = site.worker()
    site.until_shared_by(2)
    site.produce("engagement-events", crowd.events(1000), key_of)
    until(lambda: not crowd.faults(outputs.all()))
    old.stop()

    def shown():
        rows = (r for n in range(50) for r in new.api.get(f"/v1/users/owner-{n}/inbox")["items"])
        return {row["collapse_key"]: row["params"]["count"] for row in rows}

    until(lambda: shown() == crowd.counts)


def test_a_full_disk_stops_the_worker_with_a_clear_message_and_loses_nothing(deploy):
    site = deploy(delivery={"enabled": False}, aggregation={"window": "300ms"})
    cramped = site.worker(prefix=("sh", "-c", 'ulimit -f 4096; exec "$@"', "sh"))
    crowd, outputs = Crowd(10, groups=3000), site.tail("aggregated-notifications")

    def fill():
        bulky = (event | {"entity_preview": "x" * 50_000} for event in crowd.events(300))
        site.produce("engagement-events", bulky, key_of, **{"compression.type": "lz4"})
        return cramped.process.poll() is not None

    until(fill)
    assert cramped.process.returncode == 1
    assert "Cannot use the state in" in cramped.log and "Traceback" not in cramped.log
    site.worker(data_dir=str(cramped.directory / "data"))
    until(lambda: not crowd.faults(outputs.all()), why=lambda: crowd.faults(outputs.all())[:3])
