"""The runtime's rules, shown with a small agent on the simulator."""

import json

import pytest

from agents.runtime.agent import Agent
from agents.runtime.simulator import Simulator
from agents.runtime.task import FAILED_TIMER_RETRY_MS, SLICE_BYTES
from schemas.errors import Invalid
from schemas.ids import partition_of
from schemas.stored import Stored
from schemas.topics import AGGREGATED_NOTIFICATIONS as OUT
from schemas.topics import DEAD_LETTERS, ENGAGEMENT_EVENTS
from tables.table import Table
from tables.timers import Timers, timer_table


class Count(Stored):
    seen: int


COUNTS = Table("counts", Count)
SIZES = {"large": 500_000, "huge": 1_000_000}
WORDS = [f"word{number}" for number in range(200)]


class Counting(Agent):
    """Counts words. One that starts with `!` makes it raise, after it has written and sent."""

    source, outputs, tables = ENGAGEMENT_EVENTS, (OUT,), (COUNTS,)
    timers = Timers(timer_table("alarms"), "")

    def __init__(self):
        self.effects, self.undone, self.is_broken = [], [], False
        self.fails_on, self.slices = set(), []

    def decode_all(self, values):
        if b"?" in values:
            raise Invalid("is a question")
        return [value.decode() for value in values]

    def keys_of(self, items):
        return items

    def on_records(self, batch, items):
        self.slices.append(len(items))
        for word in items:
            count = batch.get(COUNTS, word.encode()) or Count(0)
            batch.put(COUNTS, word.encode(), Count(count.seen + 1))
            said = "x" * SIZES[word] if word in SIZES else [word, count.seen + 1, batch.partition]
            batch.send(OUT, word, said)
            batch.after_commit(lambda word=word: self.effects.append(word))
            batch.if_dropped(lambda word=word: self.undone.append(word))
            if word.isdigit():
                batch.wake(self.timers, int(word), word.encode())
            if word.startswith("!") or word in self.fails_on:
                raise ValueError("a secret")

    def on_timers(self, batch, keys):
        if self.is_broken:
            raise ValueError
        for key in keys:
            batch.send(OUT, "", [key.decode(), batch.now_ms])


def taken(simulator, topic):
    return [json.loads(raw) for raw in simulator.take(topic)]


def test_a_record_that_raises_is_dead_lettered_and_leaves_nothing_else_behind():
    simulator = Simulator([agent := Counting()])
    simulator.publish(ENGAGEMENT_EVENTS, b"a", b"!b", b"?", b"huge", b"a")
    assert taken(simulator, OUT) == [["a", 1, 0], ["a", 2, 0]]
    assert (agent.effects, agent.undone) == (["a", "a"], ["a", "!b", "!b", "huge"])
    letters = taken(simulator, DEAD_LETTERS)
    assert [(each["payload"], each["code"], each["offset"]) for each in letters] == [
        ("!b", "agent_failed", 1),
        ("?", "invalid", 2),
        ("huge", "too_large", 3),
    ]
    assert "secret" not in json.dumps(letters)


def test_an_agent_that_fails_on_most_records_pauses_on_that_partition_alone():
    simulator = Simulator([agent := Counting()], partitions=2)
    here, there = ([w for w in WORDS if partition_of(w, 2) == n][:50] for n in (0, 1))
    agent.fails_on = set(here)
    simulator.publish(ENGAGEMENT_EVENTS, *map(str.encode, here), partition=0)
    simulator.publish(ENGAGEMENT_EVENTS, *map(str.encode, there), partition=1)
    simulator.advance_to(60_000)
    assert [word for word, *_ in taken(simulator, OUT)] == there
    (fault,) = simulator.faults.active()
    assert (fault.kind, fault.subject) == ("agent_paused", "engagement-events[0]")
    assert "ValueError" in fault.cause and "secret" not in fault.cause
    assert not fault.blocks_codes

    agent.fails_on = set()
    simulator.advance_to(120_000)
    assert [word for word, *_ in taken(simulator, OUT)] == here
    assert not taken(simulator, DEAD_LETTERS) and not simulator.faults.active()


@pytest.mark.parametrize("hook", ["capacity", "on_invalid"])
def test_a_hook_that_raises_pauses_its_agent_and_loses_nothing(hook):
    simulator = Simulator([agent := Counting()])
    setattr(agent, hook, lambda *_: 1 / 0)
    simulator.publish(ENGAGEMENT_EVENTS, b"?", b"a")
    assert [fault.kind for fault in simulator.faults.active()] == ["agent_paused"]
    delattr(agent, hook)
    simulator.advance_to(60_000)
    assert (taken(simulator, OUT), len(taken(simulator, DEAD_LETTERS))) == ([["a", 1, 0]], 1)


def test_an_effect_that_raises_skips_no_other():
    simulator, done = Simulator([Counting()]), []
    effects = (lambda: 1 / 0), (lambda: done.append(True))
    simulator.call(0, lambda batch: list(map(batch.after_commit, effects)))
    assert done and [fault.kind for fault in simulator.faults.active()] == ["effect_failed"]


def test_slices_shrink_when_they_write_much():
    agent = Counting()
    agent.batch_size = 50
    Simulator([agent]).publish(ENGAGEMENT_EVENTS, *[b"large"] * 100)
    assert sum(agent.slices) == 100
    assert max(agent.slices[1:]) * 500_000 <= SLICE_BYTES


def test_one_poisonous_record_sent_many_times_stops_nothing():
    simulator = Simulator([Counting()])
    simulator.publish(ENGAGEMENT_EVENTS, *[b"!same"] * 200, b"a")
    assert taken(simulator, OUT) == [["a", 1, 0]]


def test_a_misplaced_record_is_handled_once_on_its_own_partition():
    simulator = Simulator([Counting()], partitions=4)
    for partition in range(4):
        simulator.publish(ENGAGEMENT_EVENTS, b"word", partition=partition)
    assert taken(simulator, OUT) == [["word", n, partition_of("word", 4)] for n in (1, 2, 3, 4)]


def test_timers_fire_in_order_with_no_traffic():
    simulator = Simulator([Counting()])
    simulator.publish(ENGAGEMENT_EVENTS, b"300", b"100", b"900")
    simulator.take(OUT)
    simulator.advance_to(500)
    assert taken(simulator, OUT) == [["100", 100], ["300", 300]]


def test_more_timers_in_one_instant_than_a_batch_takes_all_fire():
    agent = Counting()
    agent.batch_size = 70
    simulator = Simulator([agent])
    keys = [b"%d" % number for number in range(1000)]
    simulator.call(0, lambda batch: [batch.wake(agent.timers, 50, key) for key in keys])
    simulator.advance_to(50)
    assert sorted(key for key, _ in taken(simulator, OUT)) == sorted(key.decode() for key in keys)


def test_a_timer_that_raises_is_reported_and_fires_again_later():
    simulator = Simulator([agent := Counting()])
    simulator.publish(ENGAGEMENT_EVENTS, b"100")
    agent.is_broken = True
    simulator.advance_to(200)
    assert len(taken(simulator, DEAD_LETTERS)) == 1
    agent.is_broken = False
    simulator.advance_to(2 * FAILED_TIMER_RETRY_MS)
    assert taken(simulator, OUT)[1:] == [["100", 100 + FAILED_TIMER_RETRY_MS]]
