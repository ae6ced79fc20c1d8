"""A fault pauses the smallest thing that it touches, says so, and holds up no code."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.deployment import Deployment, until
from tests.support.fakes import Delay
from tests.support.judge import Crowd, key_of
from tests.support.secure import PASSWORD, USER, SecureBroker
from tests.support.tampered import tampered
from tests.support.traffic import UNRESTRICTED, Ledger, populate, request, send, template


@pytest.fixture
def site(deploy, twilio):
    return deploy(**UNRESTRICTED, providers={"sms": twilio.settings})


def test_a_template_that_this_release_cannot_read_holds_only_its_own_requests(site):
    worker = site.worker()
    populate(site, worker.api, 10)
    later = json.dumps(template("transactional", field_of_a_later_release=1)).encode()
    records = {"version/later/abc": later, "template/later": b"abc"}
    site.produce(f"{site.group}-controls", records.values(), {v: k for k, v in records.items()}.get)
    worker.api.post("/v1/controls/refresh")

    ledger, held = Ledger(site), send(site, "code", range(10), 10, templateId="later")
    site.produce("notifications-transactional", [{"templateId": "later"}])  # Invalid as well.
    assert ledger.until_final(send(site, "code", range(10, 20), 10)) == {"sent": 10}
    assert ledger.outcomes(held).keys() <= {"none", "deferred"}
    assert "field_of_a_later_release" in worker.faults()["template_unreadable"]
    listed = {each["id"] for each in worker.api.get("/v1/templates")["items"]}
    assert worker.ready and listed >= {"code", "offer"}
    assert "cannot read the template later" in worker.api.get("/")

    worker.api.put("/v1/templates/later", template("transactional"))
    assert ledger.until_final(held) == {"sent": 10}
    assert not worker.faults()


@pytest.mark.parametrize(("broken", "sound"), [("offer", "code"), ("code", "offer")])
@pytest.mark.slow
def test_an_agent_that_keeps_raising_pauses_alone_and_fails_readiness_only_for_codes(
    site, tmp_path, broken, sound
):
    worker = site.worker(prefix=tampered(tmp_path / "faults", failing=broken), start=False)
    populate(site, worker.start().api, 400)
    worker.freeze()  # So that they come in one batch.
    ledger, held = Ledger(site), send(site, broken, range(400), 400)
    worker.thaw()
    assert "ZeroDivisionError" in until(lambda: worker.faults().get("agent_paused"))
    assert ledger.until_final(send(site, sound, range(40), 400)) == {"sent": 40}
    assert worker.ready == (broken == "offer")

    tampered(tmp_path / "faults")
    assert ledger.until_final(held) == {"sent": 400}
    until(lambda: worker.ready and not worker.faults())


def test_a_dead_letter_that_is_too_large_for_its_topic_waits_alone(site):
    noise = random.Random(1).randbytes  # So that compression cannot make it fit.
    site.create_topic("dead-letters", 4, **{"max.message.bytes": "100000"})
    worker, crowd = site.worker(), Crowd(1)
    outputs, letters = site.tail("aggregated-notifications"), site.tail("dead-letters")
    site.produce("engagement-events", [noise(10_000) for _ in range(40)], lambda _: "one partition")
    until(lambda: len(letters.all()) == 40)  # Together they are too large, so they are split.

    site.produce("engagement-events", [noise(120_000)] * 4)
    site.produce("engagement-events", crowd.events(20), key_of)
    until(lambda: {each["collapse_key"] for each in outputs.all()} == crowd.counts.keys())
    assert "max.message.bytes" in worker.faults()["topic_refused"]
    doctor = worker.run("doctor")
    assert doctor.returncode == 1 and "dead-letters has max.message.bytes" in doctor.stdout

    site.configure("dead-letters", "max.message.bytes", "1048588")
    until(lambda: len(letters.all()) == 44)


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    with SecureBroker(tmp_path_factory.mktemp("secure")) as kafka:
        yield kafka
        del kafka.admin


@pytest.fixture
def guarded(secure, tmp_path, twilio):
    """A deployment whose workers may only create topics and write to their own, so far."""
    providers = {"sms": twilio.settings | {"timeout": "1s"}}
    with Deployment(secure.bootstrap, tmp_path, providers=providers, **UNRESTRICTED) as site:
        secure.allow("TOPIC", site.topic(""), "DESCRIBE_CONFIGS", "CREATE", "DESCRIBE")
        for prefix in (site.group, "notification-status"):
            secure.allow("TOPIC", site.topic(prefix), "WRITE")
        secure.allow("GROUP", site.group, "READ")
        secure.allow("TRANSACTIONAL_ID", f"{site.group}-", "WRITE")
        login = {"bootstrap": secure.addresses["login"], "ca_file": secure.authority.file}
        site.settings["kafka"] |= login | {"username": USER, "password": PASSWORD}
        yield site


@pytest.mark.slow
def test_a_missing_write_acl_holds_only_what_needs_that_topic(secure, guarded):
    secure.allow("TOPIC", (site := guarded).topic(""), "READ")
    worker = site.worker()
    populate(site, worker.api, 10)

    site.produce("engagement-events", Crowd(1).events(20), key_of)
    site.produce("notifications-transactional", [b"not JSON"] * 20)
    assert Ledger(site).until_final(send(site, "code", range(10), 10)) == {"sent": 10}
    until(lambda: "TopicAuthorizationFailed" in worker.faults().get("agent_paused", ""))
    assert "dead-letters has no ACL that lets this user write" in worker.run("doctor").stdout

    secure.allow("TOPIC", site.topic(""), "WRITE")
    letters, outputs = site.tail("dead-letters"), site.tail("aggregated-notifications")
    until(lambda: len(letters.all()) == 20 and outputs.all())


@pytest.mark.slow
def test_offers_wait_while_their_receipts_may_not_be_read(secure, guarded, twilio):
    site, receipts = guarded, f"{guarded.group}-delivery-receipts"
    planned = site.worker(start=False).run("topics", "plan").stdout
    for topic in {line.split()[1] for line in planned.splitlines()} - {site.topic(receipts)}:
        secure.allow("TOPIC", topic, "READ")
    worker = site.worker()
    populate(site, worker.api, 10)
    offers = send(site, "offer", range(10), 10)
    send(site, "code", [0], 10)
    until(lambda: twilio.calls and receipts in worker.faults().get("topic_refused", ""))
    time.sleep(8)  # Longer than a lease.
    assert [call.text for call in twilio.calls] == ["code-0"]

    secure.allow("TOPIC", site.topic(receipts), "READ")
    assert Ledger(site).until_final(offers) == {"sent": 10}
    assert len(twilio.calls) == 11


@pytest.mark.parametrize("interface", ["kafka", "http"])
def test_a_code_overtakes_slow_renders_of_marketing(site, twilio, tmp_path, interface):
    api = site.worker(prefix=tampered(tmp_path / "faults", slow="offer")).api
    populate(site, api, 1)
    # Rendering them takes 25 s, and they are all on the code's partition.
    with ThreadPoolExecutor() as pool:
        if interface == "http":
            pool.submit(
                api.post, "/v1/notifications/batch", [request("offer", n, 1) for n in range(500)]
            )
        else:
            send(site, "offer", range(500), 1)
        time.sleep(0.5)
        send(site, "code", [0], 1)
        until(lambda: "code-0" in [call.text for call in twilio.calls], 15)
        until(lambda: len(twilio.calls) > 1, 15)
    assert len(twilio.calls) < 400


@pytest.mark.slow
def test_a_burst_stays_within_the_limit_on_open_files(deploy, twilio):
    twilio.behaviour = lambda call: Delay(0.5)
    site = deploy(**UNRESTRICTED, providers={"sms": twilio.settings})
    worker = site.worker(prefix=("bash", "-c", 'ulimit -n 1024 && exec "$@"', "-"))
    populate(site, worker.api, 100)
    ledger, keys = Ledger(site), send(site, "code", range(2500), 100)
    assert ledger.until_final(keys) == {"sent": 2500}
    assert "deferred" not in {each["status"] for each in site.tail("notification-status").to_end()}
    assert twilio.connections < 512


def test_the_soft_limit_on_open_files_is_raised(site):
    worker = site.worker(prefix=("bash", "-c", 'ulimit -Sn 256 && exec "$@"', "-"))
    assert worker.metric("process_max_fds") > 256
