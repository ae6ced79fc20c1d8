"""Three workers, seeded traffic and seeded faults, judged by checkers that share no code with them.

A seed decides everything, timing included, so a run can be repeated exactly.
"""

import asyncio
import json
import random
import tempfile
from functools import cache
from hashlib import blake2b
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

from agents.documents import TEMPLATE, Document
from agents.providers.base import InDoubt, Provider
from agents.runtime.kafka.cluster import TopicPartition
from agents.templates import built_in_templates
from app.settings import load_settings
from app.topics import planned_topics
from schemas.ids import partition_of
from schemas.templates import parse_template
from schemas.topics import CONTROLS
from tests.simulation.broker import Broker
from tests.simulation.client import Network
from tests.simulation.loop import VirtualLoop
from tests.simulation.machine import Machine
from tests.simulation.steps import STEPS, step_faults
from tests.support.judge import Crowd, key_of
from tests.support.traffic import TOPICS, Ledger, profile, request, template

PARTITIONS, WORKERS, USERS = 2, 3, 6
_RATES = (None, None, 3)  # The last is slow enough to make a backlog.
_SESSION_TIMEOUT_S, _SETTLE_S = 1, 120
_built_in_templates = cache(built_in_templates)  # Compiling them would take a third of a run.
_SETTINGS = f"""
kafka = {{ partitions = {PARTITIONS}, replication_factor = 1 }}
aggregation.window = "2s"
delivery.sms_hours.GB = "00:00-24:00"
channels.sms.marketing_per_day = 1000
[providers.sms]
kind = "sns"
region = "none"
timeout = "1s"
"""


class Result(NamedTuple):
    faults: list[str]
    """The promises that were broken."""
    history: str
    """A hash of all that Kafka and the provider were given, with its times."""


class Carrier(Provider):
    channel = "sms"

    def __init__(self, dice):
        self.accepted, self._dice = [], dice

    async def send(self, message):
        at = asyncio.get_running_loop().time()
        self.accepted.append(
            SimpleNamespace(text=message.content.body, at=at, delivery_id=message.delivery_id)
        )
        await asyncio.sleep(self._dice.uniform(0, 0.2))
        if self._dice.random() < 0.01:
            raise InDoubt("timeout")
        return "accepted"

    async def close(self):
        pass


@cache
def _deployment(rate=None):
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as file:
        file.write(_SETTINGS + (f"rate_per_second = {rate}" if rate else ""))
        file.flush()
        settings = load_settings(Path(file.name))
    kinds = {"code": template("transactional"), "offer": template("marketing"), "steps": STEPS}
    controls = [
        (key.encode(), value)
        for name, document in kinds.items()
        for key, value in Document(TEMPLATE, name, parse_template(document)).records()
    ]
    return settings, planned_topics(settings), [*controls, (b"secret/0", b"0" * 64)]


class Scenario:
    def __init__(self, seed):
        settings, plans, controls = _deployment(_RATES[seed % len(_RATES)])
        self.dice = dice = random.Random(seed)
        self.broker, self.carrier = Broker(), Carrier(dice)
        self.crowd, self.keys = Crowd(seed, groups=8), set()
        self.step_keys = []
        self.broker.create_topics(plans)
        self.broker.publish({TopicPartition(CONTROLS.name_in(settings), 0): controls})
        self.machines = [
            Machine(
                f"worker-{number}",
                settings,
                Network(self.broker, dice, settings.kafka.group, _SESSION_TIMEOUT_S),
                {"sms": self.carrier},
                dice,
            )
            for number in range(WORKERS)
        ]
        self.ledger = Ledger(self)

    async def run(self, faults=None):
        for number in range(USERS):
            self.send("user-updates", profile(number), f"user-{number}")
            joining = {"type": "subscribe", "userId": f"user-{number}", "audience": "fans"}
            self.send("user-updates", joining, f"user-{number}")
        for machine in self.machines:
            machine.start()
        self.traffic = asyncio.create_task(self._traffic())
        every = [self.crash, self.restart, self.freeze, self.lose_calls, self.mute_heartbeats]
        for fault in self.dice.choices(every, k=3) if faults is None else faults:
            await self._pause(0.8)
            await fault(self.dice.choice(self.machines))
        self.traffic.cancel()
        for _ in range(_SETTLE_S):
            await asyncio.sleep(1)
            if not (broken := self._judge()):
                break
        await asyncio.sleep(1)  # A message that is wrongly repeated may still be on its way.
        return broken or self._judge()

    def send(self, topic, value, key):
        """A third go to the wrong partition."""
        number = (partition_of(key, PARTITIONS) + (self.dice.random() < 0.33)) % PARTITIONS
        self.broker.publish({TopicPartition(topic, number): [(None, json.dumps(value).encode())]})

    def tail(self, topic):
        """The committed records of a topic, in the order in which they became readable."""
        offsets, seen = [0] * PARTITIONS, []

        def read():
            for number, offset in enumerate(offsets):
                log = self.broker.logs[TopicPartition(topic, number)]
                batches, offsets[number] = log.read(offset)
                seen.extend(json.loads(record.value) for batch in batches for record in batch)
            return seen

        return SimpleNamespace(all=read)

    async def _traffic(self):
        while True:
            for event in self.crowd.events(4):
                self.send("engagement-events", event, key_of(event))
            for kind, topic in TOPICS.items():
                # A new request, or a producer's retry of an earlier one.
                number = self.dice.choice([len(self.keys), self.dice.randint(0, len(self.keys))])
                self.keys.add((message := request(kind, number, USERS))["idempotencyKey"])
                self.send(topic, message, message["userId"])
            if self.dice.random() < 0.3:
                message = request("steps", len(self.step_keys), USERS)
                reached = [message["userId"]]
                if self.dice.random() < 0.3:
                    message |= {"userId": None, "audience": self.dice.choice(["fans", "everyone"])}
                    reached = [f"user-{number}" for number in range(USERS)]
                self.step_keys += [(message["idempotencyKey"], each) for each in reached]
                self.send(TOPICS["offer"], message, reached[0])
            await self._pause(0.6)

    def _judge(self):
        outcomes = self.ledger.update().outcomes(self.keys)
        if unfinished := sorted(outcomes.keys() & {"none", "queued", "deferred"}):
            return [f"requests are still {unfinished}"]
        letters = self.tail("dead-letters").all()
        events = self.tail("notification-status").all()
        return sorted(
            self.ledger.faults(self.keys, self.carrier.accepted)
            + step_faults(self.step_keys, events, self.carrier.accepted)
            + self.crowd.faults(self.tail("aggregated-notifications").all())
            + [f"a dead letter: {e['reason']}" for e in letters if e["reason"] != "in_doubt"]
            + [f"a worker ended: {m.running}" for m in self.machines if m.running.done()]
        )

    async def _pause(self, most_s):
        await asyncio.sleep(self.dice.uniform(0, most_s))

    async def _until_busy(self, machine):
        """Most of the time nothing is under way, and a fault would then show little."""
        calls = machine.network.calls + self.dice.randint(1, 30)
        while machine.network.calls < calls:
            await asyncio.sleep(0.004)

    # The faults. Each returns once whatever it broke is running again, though not yet recovered.

    async def crash(self, machine):
        await self._until_busy(machine)
        machine.kill()
        if self.dice.random() < 0.3:
            machine.wipe()
        await self._pause(2)
        machine.start()

    async def restart(self, machine):
        await self._until_busy(machine)
        await machine.stop()
        await self._pause(1)
        machine.start()

    async def freeze(self, machine):
        await self._until_busy(machine)
        machine.processes[-1].freeze()
        await self._pause(3)
        machine.processes[-1].thaw()

    async def lose_calls(self, machine):
        machine.network.failure_rate = self.dice.uniform(0.01, 0.08)
        machine.network.latency_s = self.dice.choice([0.002, 0.02])
        await self._pause(3)
        machine.network.failure_rate, machine.network.latency_s = 0, 0.002

    async def mute_heartbeats(self, machine):
        """It is put out of the group, does not know it, and can still write."""
        machine.network.mutes_heartbeats = True
        await asyncio.sleep(_SESSION_TIMEOUT_S + self.dice.uniform(0, 2))
        machine.network.mutes_heartbeats = False

    def history(self):
        logs = [(tp, log.batches) for tp, log in sorted(self.broker.logs.items())]
        return blake2b(repr((logs, self.carrier.accepted)).encode(), digest_size=8).hexdigest()

    async def end(self):
        """Let every task unwind now, and not whenever it is collected."""
        loop = asyncio.get_running_loop()
        for machine in self.machines:
            machine.network.failure_rate = 1
            for process in machine.processes:
                process.thaw()
        while tasks := [task for task in loop.tasks[1:] if not task.done()]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=0.01)


def simulate(seed, script=Scenario.run):
    """`script` is given the scenario, and returns the promises that were broken."""

    async def main():
        scenario = Scenario(seed)
        try:
            faults = await script(scenario)
            return Result(faults + [repr(error) for error in loop.errors], scenario.history())
        finally:
            await scenario.end()

    _deployment(_RATES[seed % len(_RATES)])  # Its cache must not draw on the seed.
    state, loop = random.getstate(), VirtualLoop()
    random.seed(seed)  # Ids and jitter come from here.
    try:
        with (
            patch("agents.controls.built_in_templates", _built_in_templates),
            # So that a fault can fall between two pages of a small audience.
            patch.multiple("agents.audiences.agent", PAGE_SIZE=1, _FIRST_PAGE_SIZE=1),
        ):
            return loop.run(main())
    finally:
        random.setstate(state)
