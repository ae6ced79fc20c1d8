import json
import os
import subprocess
import sys
from contextlib import suppress
from uuid import uuid4

import pytest
from click.testing import CliRunner
from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from app.cli.main import main
from app.files import sending, source
from schemas.ids import partition_of
from tests.support.broker import free_port
from tests.support.files import HEADER, as_csv, as_lines, as_row, like
from tests.support.templates import OTP_TOML, SALE_TOML

PARTITIONS = 3


def publish(content, *options, env=None, kind="engagement"):
    arguments = ["publish", kind, "-", *options]
    return CliRunner().invoke(main, arguments, input=content, env=env)


class Inlet:
    """A topic of this test's own."""

    def __init__(self, bootstrap, topic, prefix):
        self.name = prefix + topic
        self.env = {"BELFRY_KAFKA__BOOTSTRAP": bootstrap, "BELFRY_TOPICS__PREFIX": prefix}
        admin = AdminClient({"bootstrap.servers": bootstrap})
        admin.create_topics([NewTopic(self.name, PARTITIONS)])[self.name].result()
        self.consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": prefix})
        partitions = [TopicPartition(self.name, n, 0) for n in range(PARTITIONS)]
        self.consumer.assign(partitions)
        # Until every partition has its leader, a batch can be sent twice.
        while partitions:
            with suppress(KafkaException):
                self.consumer.get_watermark_offsets(partitions[-1], timeout=60)
                partitions.pop()

    def take(self, count):
        return self.consumer.consume(count, timeout=60)


@pytest.fixture
def open_inlet(broker):
    prefix, inlets = f"{uuid4().hex}-", []

    def open_one(topic):
        inlets.append(Inlet(broker.bootstrap, topic, prefix))
        return inlets[-1]

    yield open_one
    for each in inlets:
        each.consumer.close()


@pytest.fixture
def inlet(open_inlet):
    return open_inlet("engagement-events")


def test_a_dry_run_shows_a_few_messages_and_counts_them_all(tmp_path):
    events = [like(n) for n in range(8)]
    (path := tmp_path / "likes.csv").write_text(as_csv(*events))
    result = CliRunner().invoke(main, ["publish", "engagement", str(path), "--dry-run"])
    *shown, summary = result.stdout.splitlines()
    assert (result.exit_code, result.stderr) == (0, "")
    assert list(map(json.loads, shown)) == events[:5]
    assert summary == "Dry run: 8 messages would be published."


def test_only_the_first_bad_rows_are_shown_but_all_are_counted():
    result = publish(as_csv(*[like(actor_id="")] * 30, like()), "--dry-run")
    assert result.exit_code == 1
    assert result.stderr.count("actor_id: is required") == 20
    assert "Left out 30 bad rows" in result.stderr
    assert "1 message would be published" in result.stdout


def test_a_missing_file_is_named(tmp_path):
    result = CliRunner().invoke(main, ["publish", "engagement", str(tmp_path / "gone.csv")])
    assert "gone.csv: No such file" in result.stderr


def test_good_rows_reach_their_keys_partitions_in_order(inlet, monkeypatch):
    monkeypatch.setattr(sending, "BATCH_BYTES", 5000)
    events = [like(n, entity_id=f"post_{n % 10}") for n in range(200)]
    result = publish(as_csv(*events[:100], like(event_type="poke"), *events[100:]), env=inlet.env)
    assert result.exit_code == 1
    assert result.stdout == f"Published 200 messages to {inlet.name}.\n"
    records = inlet.take(200)
    for entity in {event["entity_id"] for event in events}:
        key = f"like:{entity}:owner"
        own = [record for record in records if record.key() == key.encode()]
        assert {record.partition() for record in own} == {partition_of(key, PARTITIONS)}
        expected = [event for event in events if event["entity_id"] == entity]
        assert [json.loads(record.value()) for record in own] == expected


def test_a_request_goes_to_its_templates_topic_under_its_users_key(open_inlet, tmp_path):
    urgent, bulk = open_inlet("notifications-transactional"), open_inlet("notifications-marketing")
    (tmp_path / "otp.toml").write_text(OTP_TOML)
    (tmp_path / "sale.toml").write_text(SALE_TOML)
    content = "userId,templateId,code,minutes,first_name,price\nu1,otp,007,5,,\nu2,sale,,,Ana,9.5\n"
    options = ("--templates", str(tmp_path), "--set", "idempotencyKey=k")
    result = publish(content, *options, env=urgent.env, kind="notifications")
    assert (result.exit_code, result.stderr) == (0, "")
    assert [
        (record.key(), json.loads(record.value())["variables"])
        for record in urgent.take(1) + bulk.take(1)
    ] == [(b"u1", {"code": "007", "minutes": 5}), (b"u2", {"first_name": "Ana", "price": 9.5})]


def test_an_update_goes_under_its_users_key(open_inlet):
    updates = open_inlet("user-updates")
    assert publish("user_id,locale\n7,fr\n", env=updates.env, kind="users").exit_code == 0
    [record] = updates.take(1)
    assert record.key() == b"7"
    assert json.loads(record.value()) == {"type": "profile", "userId": "7", "locale": "fr"}


def test_rows_before_a_fatal_line_are_published_and_counted(inlet, monkeypatch):
    monkeypatch.setattr(source, "MAX_ROW_CHARS", 1000)
    result = publish(as_lines(like(1), like(2)) + "x" * 2000, env=inlet.env)
    assert "line 3: longer than" in result.stderr
    assert "acknowledged 2 messages" in result.stderr
    assert len(inlet.take(2)) == 2


def test_a_row_from_a_pipe_is_published_while_the_pipe_stays_open(inlet):
    command = [sys.executable, "-c", "from app.cli.main import main; main()"]
    with subprocess.Popen(
        [*command, "publish", "engagement", "-"], stdin=subprocess.PIPE, env=os.environ | inlet.env
    ) as process:
        for number, start in enumerate([f"{HEADER}\n", ""]):
            process.stdin.write(f"{start}{as_row(like(number))}\n".encode())
            process.stdin.flush()
            [record] = inlet.take(1)
            assert json.loads(record.value()) == like(number)
    assert process.returncode == 0


def test_a_missing_topic_is_named(broker, monkeypatch):
    monkeypatch.setattr(sending, "TIMEOUT_S", 0)
    env = {"BELFRY_KAFKA__BOOTSTRAP": broker.bootstrap, "BELFRY_TOPICS__PREFIX": "absent-"}
    result = publish(as_csv(like()), env=env)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "absent-engagement-events does not exist" in result.stderr


def test_an_unreachable_broker_is_named(monkeypatch):
    monkeypatch.setattr(sending, "TIMEOUT_S", 0)
    address = f"127.0.0.1:{free_port()}"
    result = publish(as_csv(like()), env={"BELFRY_KAFKA__BOOTSTRAP": address})
    assert (result.exit_code, result.stdout) == (1, "")
    assert address in result.stderr
