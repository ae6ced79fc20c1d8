"""Records this release's stored formats, for later releases to prove that they still read them.

    python -m tests.formats.record DIRECTORY

Give it a new directory beside `1`. A recording that has been released is never changed.
"""

import json
import random
import re
import sys
import tarfile
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import rocksdict

from agents.runtime.agent import tables_of
from agents.runtime.kafka.checkpoints import checkpoint_key
from agents.runtime.kafka.cluster import TopicPartition
from app.archive.folder import Folder
from app.archive.ledger import Ledger
from app.archive.rows import Rows
from schemas.messages import Checkpoint, HeldLetter
from schemas.stats import Report
from schemas.stored import Stored, pack
from schemas.times import rfc3339
from schemas.topics import (
    CHECKPOINTS,
    CONTROLS,
    DEAD_LETTERS,
    HELD_LETTERS,
    NOTIFICATION_STATUS,
    WORKER_REPORTS,
)
from tables.directory import StateDirectory
from tables.rocks import Disk
from tables.store import PlainRecord, Position, prefix_end
from tests.formats import story
from tests.formats.values import by_name, decoders, filled, layout
from tests.support.scenes import Scene


class Recorder(Scene):
    """Keeps what Kafka would: by topic, each record's partition, key and value."""

    def __init__(self):
        self.log = defaultdict(list)
        super().__init__(story.SETTINGS, partitions=story.PARTITIONS)
        self.log[CONTROLS].append((0, b"secret/recorded", self.agents.controls.secrets[0]))
        commit = self.simulator._commit

        def log_and_commit(partition):
            for table, changes in ((t, each.changes) for t, each in partition._touched.items()):
                self.log[table.changelog] += [(partition.number, *each) for each in changes.items()]
            for (topic, number), records in partition.outbox.items():
                self.log[topic] += [(number, key, value) for key, value, _ in records]
            commit(partition)

        self.simulator._commit = log_and_commit
        # Only a worker on Kafka writes these.
        checkpoint = pack(Checkpoint(100, "1/2", story.PARTITIONS))
        self.log[CHECKPOINTS].append(
            (0, checkpoint_key(TopicPartition("belfry-replays", 0)), checkpoint)
        )
        self.log[HELD_LETTERS].append((0, b"", pack(HeldLetter(b"ana", b"{}"))))
        self.log[WORKER_REPORTS].append((0, b"", pack(Report("http://worker", 1, 2, {}, []))))
        # The scene was set before anything was logged.
        for partition in self.simulator.partitions:
            for table, store in partition.stores.items():
                entries = _entries(store)
                self.log[table.changelog] += [(partition.number, *each) for each in entries]

    def post(self, topic, hashed, value):
        self.log[topic].append((hashed % story.PARTITIONS, hashed.to_bytes(4), pack(value)))
        super().post(topic, hashed, value)

    def _control(self, records):
        self.log[CONTROLS] += [(0, key.encode(), value) for key, value in records]
        super()._control(records)


class AnonymousDisk(Disk):
    """RocksDB writes the host's name into its files, and only an options file can stop that."""

    def _options(self):
        with TemporaryDirectory() as scratch:
            rocksdict.Rdict(scratch, super()._options()).close()
            for file in Path(scratch).glob("OPTIONS-*"):
                file.write_text(re.sub("db_host_id=.*", "db_host_id=", file.read_text()))
            return rocksdict.Options.load_latest(scratch)[0]


def record(directory):
    directory.mkdir()
    random.seed(1)
    scene = Recorder()
    known = story.act_out(scene) | {"now": rfc3339(scene.now_ms())}
    (directory / "story.json").write_text(json.dumps(known, indent=2) + "\n")
    _write_topics(scene, directory)
    _write_state(scene, directory / "state.tar.gz")
    _write_archive(scene, directory / "archive")


def _write_topics(scene, directory):
    tables, decode = tables_of(scene.agents.agents), decoders(scene.agents)
    changelogs = {table.changelog for table in tables if not table.derived}
    records, samples = [], []
    for topic, log in sorted(scene.log.items(), key=lambda each: each[0].name):
        if topic in changelogs:
            log = _compacted(log)
        elif topic not in (CONTROLS, DEAD_LETTERS, NOTIFICATION_STATUS):
            log = log[:1]
        for partition, key, value in log:
            line = {"topic": topic.name, "partition": partition, "key": key.hex()}
            line["value"] = value and value.hex()
            if value and topic.name in decode and not topic.public:
                line["fields"] = by_name(decode[topic.name](value))
            records.append(line)
        if topic.name in decode and isinstance(first := decode[topic.name](log[0][2]), Stored):
            samples.append(_sample(topic.name, type(first)))
    for name, lines in (("records", records), ("filled", samples)):
        (directory / f"{name}.jsonl").write_text("".join(f"{json.dumps(e)}\n" for e in lines))


def _compacted(log):
    """The keys that are left, and the last that was deleted, with its tombstone."""
    values = {(partition, key): value for partition, key, value in log if value}
    latest = {(partition, key): value for partition, key, value in log}
    kept = [(*place, value) for place, value in latest.items() if value]
    for place in [place for place in values if not latest[place]][-1:]:
        kept += [(*place, values[place]), (*place, None)]
    return kept


def _sample(topic, kind):
    value = filled(kind)
    return {
        "topic": topic,
        "value": pack(value).hex(),
        "fields": by_name(value),
        "layout": layout(kind),
    }


def _write_state(scene, path):
    with TemporaryDirectory() as scratch:
        with closing(StateDirectory(Path(scratch))) as state:
            state.check_cluster("recorded")
            state.adopt(
                {table.name: "recorded" for table in tables_of(scene.agents.agents)},
                Disk(state.tables).discard,
            )
        with closing(AnonymousDisk(state.tables)) as disk:
            for partition in scene.simulator.partitions:
                for table, store in partition.stores.items():
                    position = Position(100 + partition.number, scene.now_ms())
                    disk.store(table, partition.number).write(dict(_entries(store)), position)
        with tarfile.open(path, "w:gz") as tar:
            tar.add(scratch, "state", filter=_impersonal)


def _impersonal(member):
    if Path(member.name).name.upper().startswith(("LOG", "LOCK")):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def _write_archive(scene, path):
    rows, log = Rows(), scene.log[NOTIFICATION_STATUS]
    for offset, (partition, key, value) in enumerate(log):
        rows.add(partition, [PlainRecord(offset, 0, key, value)])
    Ledger(Folder(path)).append(rows.files(), {"recorded": {0: len(log), 1: len(log)}})
    (path / "_staging").rmdir()


def _entries(store):
    return store.scan(b"", prefix_end(b""), 10**6)


if __name__ == "__main__":
    record(Path(sys.argv[1]))
