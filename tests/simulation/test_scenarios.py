"""The simulation itself, and faults that are hard to arrange on a real broker.

`make test` runs the seeds afterwards, on every core.
"""

import asyncio
import os
import subprocess
import sys

import pytest

from agents.runtime.batch import Batch
from agents.runtime.kafka.cluster import TopicPartition
from agents.runtime.partition import Partition
from tables.store import Position
from tests.simulation import client
from tests.simulation.scenario import USERS, simulate
from tests.support.traffic import TOPICS, request


def no_generation_check(patch):
    commit = client._Transactions.commit

    def anonymous(self, member, *more):
        return commit(self, member._replace(generation=-1, id=""), *more)

    patch.setattr(client._Transactions, "commit", anonymous)


def disk_write_before_the_commit(patch):
    seal = Partition.seal

    def hasty(partition):
        for table, changes in (sealed := seal(partition)).changes.items():
            store = partition.stores[table]
            store.write(changes, store.position() or Position(0, 0))
        return sealed

    patch.setattr(Partition, "seal", hasty)


def call_before_its_intent(patch):
    patch.setattr(Batch, "after_commit", lambda batch, effect: effect())


@pytest.mark.parametrize(
    "plant", [no_generation_check, disk_write_before_the_commit, call_before_its_intent]
)
def test_the_seeds_catch_a_planted_fault_and_replay_it(plant, monkeypatch):
    with monkeypatch.context() as patch:
        plant(patch)
        seed, caught = next((s, r) for s in range(1, 201) if (r := simulate(s)).faults)
        assert simulate(seed) == caught
    print(f"Seed {seed}: {caught.faults[:3]}")
    assert not simulate(seed).faults


def test_a_seed_gives_the_same_history_in_any_process():
    def run(hash_seed):
        code = "from tests.simulation.scenario import *; print(*map(simulate, range(1, 9)))"
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)

    first = run("1").stdout
    assert first.count(b"faults=[]") == 8
    assert run("2").stdout == first


def test_an_input_that_is_truncated_and_grows_back_is_read_from_where_it_diverged():
    async def script(scenario):
        async def truncate(_):
            await asyncio.sleep(4)
            scenario.traffic.cancel()
            await asyncio.sleep(1)
            tp = TopicPartition(TOPICS["code"], 0)
            log = scenario.broker.logs[tp]
            lost = log.end
            log.truncate(0)
            # More than were lost, so that the log's end alone shows nothing.
            while log.end <= lost:
                message = request("code", 1000 + len(scenario.keys), USERS)
                scenario.keys.add(message["idempotencyKey"])
                scenario.send(tp.topic, message, message["userId"])

        faults = await scenario.run([truncate])
        causes = [fault.cause for each in scenario.machines for fault in each.faults.active()]
        assert any("has since been truncated to 0" in cause for cause in causes)
        return faults

    assert simulate(1, script).faults == []
