"""`belfry archive` on a real broker."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import pytest
from confluent_kafka import KafkaException, Producer, TopicPartition
from confluent_kafka.admin import OffsetSpec

from schemas.topics import CONSENT_EVENTS
from tests.support.archives import event_ids, status, tables_in
from tests.support.deployment import until
from tests.support.scenes import PHONE, Scene

TOPIC = "notification-status"
# The command, with batches small enough that a short topic needs many.
SMALL_BATCHES = """
from app.archive import archiver
from app.cli.main import main
from agents.runtime.kafka import client
archiver.BATCH_BYTES, client._RECORDS_AT_ONCE = 1, 500
"""
# A real kill -9 at the worst moment: a batch is committed, and only one of its files is in view.
KILLED_HALFWAY = """
import itertools, os
from app.archive import bucket, folder
moves = itertools.count(1)
for kind in (bucket.Bucket, folder.Folder):
    kind.move = lambda *a, move=kind.move: os.kill(os.getpid(), 9) if next(moves) == 8 else move(*a)
"""
# Makes a file once the command is following, and so has taken over SIGTERM.
MARKS_ITS_START = """
import pathlib
run_once = archiver.Archiver.run_once
archiver.Archiver.run_once = lambda self: pathlib.Path({!r}).touch() or run_once(self)
"""


class Site:
    def __init__(self, deployment):
        self.kafka, self.topic, self.processes = deployment, deployment.topic(TOPIC), []
        self.create_topic()

    def create_topic(self):
        def is_served():
            """And empty: for a moment, the broker may still serve a deleted topic of this name."""
            with suppress(KafkaException):
                wanted = {TopicPartition(self.topic, n): OffsetSpec.latest() for n in range(3)}
                ends = self.kafka.admin.list_offsets(wanted).values()
                return all(end.result().offset == 0 for end in ends)

        self.kafka.create_topic(TOPIC, 3)
        until(is_served)

    def add(self, numbers):
        days = "2026-03-14T23:59:59Z", "2026-03-15T00:00:00Z"
        self.kafka.produce(TOPIC, [status(n, at=days[n % 2]) for n in numbers])

    def start(self, *arguments, patch=""):
        env = os.environ | {
            "BELFRY_KAFKA__BOOTSTRAP": self.kafka.bootstrap,
            "BELFRY_TOPICS__PREFIX": self.kafka.topic(""),
        }
        command = [
            sys.executable,
            "-c",
            f"{SMALL_BATCHES}{patch}main()",
            "archive",
            *map(str, arguments),
        ]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        self.processes.append(subprocess.Popen(command, env=env, **pipes))
        return self.processes[-1]

    def run(self, *arguments, exit_status=0):
        return finish(self.start(*arguments), exit_status)


def finish(process, exit_status=0):
    output = process.communicate(timeout=120)[0]
    assert process.returncode == exit_status and "Traceback" not in output, output
    return output


@pytest.fixture
def site(deploy):
    yield (site := Site(deploy()))
    for process in site.processes:
        process.kill()
        process.wait()
        process.stdout.close()


@pytest.fixture
def folder(tmp_path):
    return str(tmp_path / "archive")


def test_kill_9_halfway_and_a_second_run_give_each_event_once(site, location):
    site.add(range(6000))
    finish(site.start(location, patch=KILLED_HALFWAY), exit_status=-9)
    assert 0 < len(event_ids(location)) < 6000
    site.run(location)
    assert event_ids(location) == list(range(6000))


def test_consent_events_are_kept_apart_from_statuses_and_stored_once(site, location):
    world = Scene()
    world.prefer(categories={"offers": {"email": True}}, source="signup")
    world.report_address("stop", PHONE)
    site.kafka.create_topic("consent-events", 2)
    site.kafka.produce("consent-events", world.written(CONSENT_EVENTS))
    site.add(range(2))
    assert "2 consent events" in site.run(location)
    assert "consent" not in site.run(location).replace(location, "")
    tables = tables_in(location)
    own = [name for name in tables if name.startswith("_consent/day=2027-01-13/")]
    rows = [row for name in own for row in tables.pop(name).to_pylist()]
    assert {(r["user_id"], r["change"], r["channel"], r["source"]) for r in rows} == {
        ("ana", "opt_in", "email", "signup"),
        ("ana", "stop", "sms", None),
    }
    assert len(rows) == sum(map(len, tables.values())) == 2


def test_two_followers_store_each_event_once(site, folder, tmp_path):
    site.add(range(10))
    marks = [tmp_path / name for name in ("first", "second")]
    followers = [
        site.start(folder, "--follow", "--every", "10ms", patch=MARKS_ITS_START.format(str(mark)))
        for mark in marks
    ]
    until(lambda: all(mark.exists() for mark in marks))
    until(lambda: list(Path(folder).glob("day=*/*")))
    site.add(range(10, 12_000))

    def is_complete():
        with suppress(FileNotFoundError):  # A staged file has moved.
            return len(event_ids(folder)) >= 12_000

    until(is_complete)
    for follower in followers:
        follower.terminate()
        finish(follower)
    assert event_ids(folder) == list(range(12_000))


def test_only_committed_status_events_are_stored_each_under_its_utc_day(site, folder):
    garbage = [b"", b"\xff\xfe", b"[]", b'{"x":' + b"[" * 100_000, {"eventId": "8"}]
    garbage += [status(8, attempts=2**70), status(8, at="0001-01-01T00:00:00+14:00")]
    later = status(2, at="2026-03-14T20:00:00.123-05:00", reason="from_a_later_release", attempts=2)
    site.kafka.produce(TOPIC, [status(1), *garbage, later], key=lambda _: "ana")
    producer = Producer({"bootstrap.servers": site.kafka.bootstrap, "transactional.id": site.topic})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(site.topic, json.dumps(status(9)), partition=0)
    producer.flush()
    producer.abort_transaction()

    output = site.run(folder)
    assert "Left out 7 records" in output and "Archived 2 status events" in output
    tables = {name.split("/")[0]: table for name, table in tables_in(folder).items()}
    assert tables["day=2026-03-14"]["event_id"].to_pylist() == ["1"]
    (row,) = tables["day=2026-03-15"].to_pylist()
    assert row["occurred_at"] == datetime(2026, 3, 15, 1, 0, 0, 123_000, UTC)
    assert (row["reason"], row["attempts"], row["kafka_offset"]) == ("from_a_later_release", 2, 8)
    assert tables["day=2026-03-15"].schema.metadata == {b"belfry.format": b"1"}


def test_a_topic_that_was_created_again_is_archived_from_its_start(site, folder):
    site.add(range(30))
    site.run(folder)
    site.kafka.admin.delete_topics([site.topic])[site.topic].result()
    site.create_topic()
    site.add(range(30, 100))
    assert "created again" in site.run(folder)
    assert event_ids(folder) == list(range(100))


def test_events_that_expired_unread_are_reported_once_and_the_rest_are_stored(site, folder):
    assert "Archived 0 status events" in site.run(folder)
    site.kafka.produce(TOPIC, map(status, range(10)), key=lambda _: "ana")
    tail = site.kafka.tail(TOPIC)
    until(tail.all)
    start = TopicPartition(site.topic, tail.messages[0].partition(), 4)
    (deleted,) = site.kafka.admin.delete_records([start]).values()
    deleted.result(60)
    assert "Offsets 0 to 3 of" in site.run(folder, exit_status=1)
    assert "Archived 0 status events" in site.run(folder)
    assert event_ids(folder) == list(range(4, 10))


def test_the_help_imports_nothing_heavy():
    code = "import sys, app.cli.archive; assert not {'pyarrow', 'botocore'} & sys.modules.keys()"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
