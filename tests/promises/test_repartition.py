"""`belfry repartition` on a real broker. `tests/chaos/repartition.py` kills it at random."""

import signal
from pathlib import Path

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import NewTopic

from app.settings import load_settings
from app.topics import planned_topics
from schemas.addresses import fingerprint
from schemas.messages import AddressChange
from schemas.stored import pack
from tests.formats import story
from tests.formats.test_formats import Recording
from tests.support import resizing
from tests.support.deployment import until
from tests.support.resizing import Traffic, finish, repartition

LATE_PHONE = "+442079460777"


def topics_of(site):
    listed = site.admin.list_topics(timeout=30).topics
    own = {name.removeprefix(site.topic("")): t for name, t in listed.items() if site.group in name}
    return {name.removeprefix(f"{site.group}-"): len(t.partitions) for name, t in own.items()}


def until_it_says(process, words):
    assert any(words in line for line in process.stdout), f"It never said {words!r}"


def test_traffic_of_every_kind_outlasts_growing_shrinking_and_a_kill(deploy, twilio):
    site = deploy(**resizing.settings(twilio))
    worker = site.worker()
    with Traffic(site, worker, twilio, seed=1) as traffic:
        before, (code, output) = topics_of(site), finish(repartition(worker, 6))
        assert code and "Workers are still running" in output and topics_of(site) == before
        traffic.stop_worker()

        # A worker that comes and goes during the copy. That it starts shows the old layout intact.
        until_it_says(frozen := repartition(worker, 6), "Moving the tables")
        frozen.send_signal(signal.SIGSTOP)
        worker.start().stop()
        frozen.send_signal(signal.SIGCONT)
        code, output = finish(frozen)
        assert code and "The old layout is still in use" in output, output
        until(lambda: topics_of(site) == before | {"layouts": 1})

        until_it_says(killed := repartition(worker, 6), "Deleting the topics")
        killed.kill()
        traffic.start_worker()
        assert "Ignoring kafka.partitions = 4" in worker.log
        assert topics_of(site)["notification-status"] == 6
        traffic.stop_worker()

        code, output = finish(repartition(worker, 3))
        assert not code, output
        traffic.start_worker()
    traffic.check()
    assert worker.faults() == {}
    found = topics_of(site)
    assert {name: n for name, n in found.items() if name.startswith("users-")} == {
        "users-changelog-g3": 3
    }


def test_what_the_first_release_stored_is_moved_whole(deploy):
    site = deploy(kafka={"partitions": None})
    recording = Recording(Path(story.__file__).with_name("1"))
    worker = site.worker(start=False)
    _load(site, worker, recording)

    before = topics_of(site)
    for count, refusal in [(0, "not in the range"), (2, "already has 2 partitions")]:
        code, output = finish(repartition(worker, count))
        assert code and refusal in output
    declined = worker.run("repartition", "--to", 5, stdin="n\n")
    assert declined.returncode and "from 2 partitions to 5?" in declined.stdout
    worker.config.write_text(
        (settings := worker.config.read_text()).replace(
            '"group"', '"replication_factor" = 3, "group"'
        )
    )
    code, output = finish(repartition(worker, 5))
    assert code and "Cannot create the topic" in output and topics_of(site) == before
    worker.config.write_text(settings)

    # A STOP that is written during the copy, as by a worker that is finishing a request.
    until_it_says(frozen := repartition(worker, 5), "Moving the tables")
    frozen.send_signal(signal.SIGSTOP)
    stop = AddressChange("stop", fingerprint(LATE_PHONE), 1)
    site.produce(f"{site.group}-address-changes", [pack(stop)], lambda _: stop.fingerprint[:4])
    frozen.send_signal(signal.SIGCONT)
    code, output = finish(frozen)
    assert not code, output
    api, known = worker.start().api, recording.known
    assert api.get("/v1/users/ben/preferences")["categories"] == {"offers": False}
    assert api.get(f"/v1/suppressions/{story.STOPPED_PHONE}")["reason"] == "stop"
    until(lambda: api.ask("GET", f"/v1/suppressions/{LATE_PHONE}").status == 200)
    assert api.get(f"/v1/notifications/{known['sent']}")["status"] == "sent"
    assert api.get("/v1/aggregation/window/like:post_1:ana")["count"] == 12
    assert "like:post_1:ana" in [
        row["collapse_key"] for row in api.get("/v1/users/ana/inbox")["items"]
    ]
    link = "/" + known["unsubscribe_url"].split("/", 3)[3]
    assert api.ask("POST", link, b"List-Unsubscribe=One-Click").status < 300
    assert api.get("/v1/users/ana/preferences")["categories"]["marketing"] is False


def _load(site, worker, recording):
    """The topics as that release left them: all read, with offsets that have no metadata."""
    settings = load_settings(worker.config, {"BELFRY_KAFKA__PARTITIONS": "2"})
    recorded, plans = {line["topic"] for line in recording.records}, {}
    for plan in planned_topics(settings):
        name = plan.name.removeprefix(site.topic("")).removeprefix(f"{site.group}-")
        if name in recorded:
            plans[name] = NewTopic(
                plan.name, plan.partitions, 1, config=plan.config | {"min.insync.replicas": "1"}
            )
    for created in site.admin.create_topics(list(plans.values())).values():
        created.result()
    options, ends = {"bootstrap.servers": site.bootstrap, "log_level": 0}, {}
    producer = Producer(options | {"enable.idempotence": True})
    for line in recording.records:
        place = plans[line["topic"]].topic, line["partition"]
        value = line["value"] and bytes.fromhex(line["value"])
        producer.produce(place[0], value, bytes.fromhex(line["key"]), place[1])
        ends[place] = ends.get(place, 0) + 1
    assert not producer.flush(60)
    consumer = Consumer(options | {"group.id": site.group})
    consumer.commit(
        offsets=[TopicPartition(*at, end) for at, end in ends.items()], asynchronous=False
    )
    consumer.close()
