"""Other teams' topics are read exactly once, and trouble with one holds up nothing else."""

import json

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import NewPartitions

from tests.support.deployment import until
from tests.support.judge import Crowd
from tests.support.registry import LIKES, FakeRegistry, serializer, upstream
from tests.support.traffic import UNRESTRICTED, Ledger, populate, send

FORMATS = dict.fromkeys(["avro", "protobuf", "json-schema"], "registry")
FORMATS["cloudevents"] = "cloudevents"


@pytest.fixture
def registry():
    with FakeRegistry() as fake:
        yield fake


def add_source(site, name, settings, partitions=0):
    site.settings.setdefault("sources", {})[name] = {"topic": site.topic(name)} | settings
    if partitions:
        site.create_topic(name, partitions)


def produce(site, name, records, **options):
    producer = Producer({"bootstrap.servers": site.bootstrap, "enable.idempotence": True})
    for number, (value, headers) in enumerate(records):
        producer.produce(site.topic(name), value, str(number), headers=headers, **options)
    assert not producer.flush(60)


def likes(crowd, count):
    return [(json.dumps(upstream(event)), []) for event in crowd.events(count)]


def judge(crowd, outputs):
    until(lambda: not crowd.faults(outputs.all()), why=lambda: crowd.faults(outputs.all())[:5])


def test_counts_are_exact_through_kill_9_in_each_format_as_its_schema_evolves(deploy, registry):
    site = deploy(
        delivery={"enabled": False},
        aggregation={"window": "400ms"},
        kafka={"instance_id": "only"},
        schema_registry=registry.settings,
    )
    for partitions, (kind, name) in zip((1, 3, 4, 7), FORMATS.items(), strict=True):
        add_source(site, kind, LIKES | {"format": name}, partitions)
        produce(site, kind, [(b"from before the first run", [])])
    worker, crowd = site.worker(), Crowd(1)
    worker.kill()  # Perhaps before any commit. What comes now must not be passed over.
    outputs, letters = site.tail("aggregated-notifications"), site.tail("dead-letters")
    for version in (1, 2):
        for kind in FORMATS:
            produce(
                site,
                kind,
                map(serializer(kind, registry, version), map(upstream, crowd.events(1500))),
            )
        before = len(outputs.all())
        worker.start()
        until(lambda: len(outputs.all()) > before)  # noqa: B023
        worker.kill()
    worker.start()
    judge(crowd, outputs)
    assert letters.to_end() == []

    # A like that came twice would change no count, so the hop is counted too.
    placed = site.tail(f"{site.group}-engagement-events-placed")
    until(lambda: len(placed.all()) >= 12_000)
    assert len(placed.to_end()) == 12_000


def test_a_topic_may_come_late_grow_be_made_again_and_outlast_a_repartition(deploy):
    site = deploy(delivery={"enabled": False}, aggregation={"window": "400ms"})
    add_source(site, "likes", LIKES)
    worker, crowd, name = site.worker(), Crowd(2, groups=20), site.topic("likes")
    outputs = site.tail("aggregated-notifications")
    until(lambda: "does not exist yet" in worker.faults().get("source_waiting", ""))
    assert worker.ready and name not in site.admin.list_topics().topics

    site.create_topic("likes", 2)
    produce(site, "likes", likes(crowd, 200))
    judge(crowd, outputs)
    site.admin.create_partitions([NewPartitions(name, 6)])[name].result()
    produce(site, "likes", likes(crowd, 200))
    judge(crowd, outputs)
    site.admin.delete_topics([name])[name].result()
    until(lambda: name not in site.admin.list_topics().topics)
    site.create_topic("likes", 1)
    produce(site, "likes", likes(crowd, 500))
    judge(crowd, outputs)
    assert worker.log.count("changes to restore") == 1
    assert worker.metric("belfry_source_records_total", source="likes", outcome="mapped") == 900

    worker.stop()
    produce(site, "likes", likes(crowd, 100))
    assert worker.run("repartition", "--to", 3, "--yes").returncode == 0
    worker.start()
    judge(crowd, outputs)
    assert worker.metric("belfry_source_records_total", outcome="mapped") == 100


def test_while_opt_outs_wait_for_the_registry_so_does_marketing_and_no_code(
    deploy, registry, twilio
):
    site = deploy(
        **UNRESTRICTED, providers={"sms": twilio.settings}, schema_registry=registry.settings
    )
    consent = {"into": "users", "format": "registry", "map": {"categories.marketing": "wants"}}
    add_source(site, "consent", consent, 3)
    schema = registry.add("consent-value", {"schema": "{}", "schemaType": "JSON"})
    worker, ledger = site.worker(), Ledger(site)
    populate(site, worker.api, 4)

    registry.status = 503
    opt_out = b"\0" + schema["id"].to_bytes(4) + b'{"user_id": "user-0", "wants": false}'
    produce(site, "consent", [(b"\0\0\0\0\x63{}", []), (opt_out, [])], partition=2)
    offers, codes = send(site, "offer", range(4), 4), send(site, "code", range(4), 4)
    assert ledger.until_final(codes) == {"sent": 4}
    until(lambda: {"source_waiting", "consent_behind"} <= worker.faults().keys())
    assert worker.ready and ledger.update().outcomes(offers) == {"none": 4}
    assert worker.metric("belfry_lag_records", topic=f"source:{site.topic('consent')}") == 2

    registry.status = None
    assert ledger.until_final(offers) == {"sent": 3, "suppressed": 1}
    (letter,) = site.tail("dead-letters").to_end()
    assert letter["reason"] == "its schema, 99, is not in the registry"
    assert "registry-password" not in worker.log
    until(lambda: "source_waiting" not in worker.faults())


def test_check_shows_a_wrong_mapping_and_its_letters_replay_once_it_is_mended(deploy, twilio):
    site = deploy(providers={"sms": twilio.settings})
    paths = {"idempotencyKey": "$position", "userId": "$headers.user", "variables.text": "pin"}
    add_source(
        site, "pins", {"into": "notifications", "map": paths, "set": {"templateId": "code"}}, 2
    )
    worker = site.worker()
    populate(site, worker.api, 1)
    produce(site, "pins", [(b'{"otp": "424242"}', [("user", b"user-0")])])
    (letter,) = until(site.tail("dead-letters").all)
    assert (letter["reason"], letter["payload"]) == ("variables.text: is required (from pin)", "")

    checked = worker.run("sources", "check")
    assert checked.returncode == 1 and f"dead letter: {letter['reason']}" in checked.stdout
    worker.config.write_text(worker.config.read_text().replace('"pin"', '"otp"'))
    checked = worker.run("sources", "check", "pins")
    assert checked.returncode == 0 and '"userId":"user-0"' in checked.stdout, checked
    assert not twilio.accepted

    for _ in range(2):
        assert "Submitted 1 " in worker.run("dlq", "replay").stdout
    until(lambda: twilio.accepted)
    assert [call.text for call in twilio.accepted] == ["424242"]
