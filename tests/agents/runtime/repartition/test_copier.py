"""Copying a table from one real topic to another, and checking the copy."""

import asyncio
import random
from contextlib import closing
from uuid import uuid4

import pytest

from agents.runtime.kafka import admin
from agents.runtime.kafka.client import connect
from agents.runtime.kafka.cluster import TopicPartition, TopicPlan, extent
from agents.runtime.kafka.internals.append import append
from agents.runtime.repartition import copier
from agents.runtime.repartition.rules import Rules
from agents.runtime.repartition.writer import Writer
from schemas.errors import BelfryError
from schemas.ids import hash_in_key, key_for
from schemas.settings import KafkaSettings
from schemas.times import now_ms
from tables.rocks import Disk
from tables.users import USERS


async def _ignore(records):
    pass


@pytest.mark.parametrize("memory_bytes", [5000, 10**8], ids=["on disk", "in memory"])
def test_only_the_last_values_move_with_their_times(broker, tmp_path, monkeypatch, memory_bytes):
    monkeypatch.setattr(copier, "_MEMORY_BYTES", memory_bytes)
    old, new, dice, wanted = uuid4().hex, uuid4().hex, random.Random(1), {}

    async def run(cluster, disk):
        await admin.create(cluster, [TopicPlan(old, 2, 1, {}), TopicPlan(new, 3, 1, {})])
        await admin.until_served(cluster, {old: 2, new: 3})
        for turn in range(10):
            records = {TopicPartition(old, number): [] for number in range(2)}
            for key in (key_for(f"user{dice.randrange(300)}") for _ in range(100)):
                wanted[key] = dice.choice([None, dice.randbytes(9)]), now_ms() - 1000 * turn
                records[TopicPartition(old, hash_in_key(key) % 2)].append((key, *wanted[key], []))
            await append(cluster, records)

        writer, logs = Writer(cluster, {USERS.changelog: new}), {USERS: await extent(cluster, old)}
        await copier.Copier(cluster, Rules([]), writer, 3).copy_tables(disk, logs, 2, _ignore)
        await writer.verify(3, _ignore)
        runs = cluster.read(await extent(cluster, new))
        found = [
            (tp.partition, r.key, r.value, r.timestamp) async for tp, rs, _ in runs for r in rs
        ]
        assert sorted(found) == sorted(
            (hash_in_key(key) % 3, key, *last) for key, last in wanted.items() if last[0]
        )
        assert bool(disk.store(USERS, 0).position()) == (memory_bytes == 5000)

        await append(cluster, {TopicPartition(new, 1): [(b"a", b"stray", now_ms(), [])]})
        with pytest.raises(BelfryError, match=r"\[1\] does not hold what was written"):
            await writer.verify(3, _ignore)

    async def main():
        async with connect(KafkaSettings(broker.bootstrap)) as cluster:
            with closing(Disk(tmp_path)) as disk:
                await run(cluster, disk)

    asyncio.run(main())
