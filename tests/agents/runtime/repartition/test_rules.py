"""The rules that move state, on the simulator."""

import random
from collections import Counter, defaultdict

import pytest

from agents.aggregation import agent as aggregation
from agents.audiences import agent as audiences
from agents.channels import provider_channels
from agents.runtime.agent import tables_of
from agents.runtime.intake import Origin
from agents.runtime.repartition.rules import Mover, Rules
from agents.runtime.simulator import Simulator
from agents.users import erasure_sweeper
from app.repartition import every_agent
from schemas import topics
from schemas.deliveries import StartMark
from schemas.errors import BelfryError
from schemas.ids import hash_in_id, hash_of, key_for, new_id
from schemas.moves import Hop
from schemas.settings import Settings
from schemas.stored import pack
from tables.campaigns import CAMPAIGNS, total_of
from tables.notifications import PACES, Pace
from tables.store import PlainRecord, Position, prefix_end
from tables.users import USERS, User
from tests.formats import story
from tests.support.scenes import Scene, bodies, offer, template

FANS = [f"fan{number}" for number in range(14)]


class Resizable(Scene):
    """Its agents stop after `steps_left` batches, and `resize` moves whatever is left."""

    steps_left = None

    def __init__(self, toml="", **options):
        super().__init__(toml, **options)
        self._count_steps()

    def _count_steps(self):
        step = self.simulator._step

        def counted():
            if self.steps_left == 0:
                return None
            task = step()
            if task and self.steps_left:
                self.steps_left -= 1
            return task

        self.simulator._step = counted

    def post(self, topic, hashed, value):
        record = PlainRecord(0, self.now_ms(), hashed.to_bytes(4), pack(value))
        self.simulator._unread.append((Origin(topic, hashed % self._partitions), [record]))
        self.simulator._run()

    def resize(self, count):
        old, agents, rules = self.simulator, self.agents.agents, Rules(self.agents.agents)
        new = Simulator(agents, count, old.now_ms, self.agents.controls, self.faults)
        new._written, new._offsets = old._written, old._offsets
        tables = {table.name: table for table in tables_of(agents)}

        def entries(table, number, prefix=b""):
            store = old.partitions[number].stores[tables[table.name]]
            return ((k, v, 0) for k, v in store.scan(prefix, prefix_end(prefix), 10**9))

        def put(table, number, key, value):
            new.partitions[number].stores[table].write({key: value}, Position(0, 0))

        mover, unread = Mover(rules, entries, self._partitions, count), []
        for table in rules.tables:
            for topic, number, key, value, *_ in mover.entries(table, old.now_ms):
                if topic is table.changelog:
                    put(table, number, key, value)
                else:
                    unread.append((topic, number, PlainRecord(0, old.now_ms, key, value)))
        for table in (each for each in tables.values() if each.derived):
            for number in range(self._partitions):
                for key, value, _ in entries(table, number):
                    put(table, table.placement(key, None) % count, key, value)
        # As the command does, it takes one old partition after another.
        for (topic, number), records in sorted(old._unread, key=lambda each: each[0].partition):
            for record in records:
                rule, hop = rules.topics.get(topic), Hop(number, self._partitions, count)
                moved = rule(record.key, record.value, hop) if rule else [(0, record.value)]
                unread += [(topic, to, record._replace(value=value)) for to, value in moved]
        new._unread += [(Origin(topic, number), [record]) for topic, number, record in unread]
        self.simulator, self._partitions = new, count
        self._count_steps()

    def run_for(self, steps):
        """Let time pass, until this many more batches have run or nothing is left to do soon."""
        self.steps_left = steps
        for _ in range(150):
            self.simulator._run()
            if not self.steps_left:
                return
            self.simulator.now_ms += 20
        self.steps_left = 0


def test_every_table_timer_queue_and_internal_topic_has_a_rule():
    """Give it `moves`: see `tables/moves.py` and `schemas/moves.py`."""
    rules = Rules(every_agent(Settings()))
    assert rules.missing() == []
    queues = {topic for channel in provider_channels() for topic in channel.topics.values()}
    assert queues <= set(rules.topics), "Even those of channels that are not set up"


def test_every_entry_of_every_table_can_be_moved_and_moved_back():
    world = Resizable(story.SETTINGS, partitions=story.PARTITIONS)
    story.act_out(world)
    hashed = [
        t.name for t in Rules(world.agents.agents).tables if not Rules(world.agents.agents).of(t)
    ]
    before = sorted(world.stored(*hashed))
    for count in (7, 3, story.PARTITIONS):
        world.resize(count)
    assert sorted(world.stored(*hashed)) == before


def busy_world(steps, counts):
    """Work of every kind, stopped part of the way through and moved, for each count."""
    world = Resizable(partitions=4)
    world.template("sale", offer("sms"))
    world.template("note", template("email"))
    names = world.crowd(10)
    for name in names:
        likes = (world.event(fan, target_user_id=name) for fan in FANS)
        doomed = world.event("ben", target_user_id=name, entity_id="post_gone")
        world.publish(topics.ENGAGEMENT_EVENTS, *likes, doomed)
        world.send("order", name, f"later {name}", scheduleAt="2027-01-13T12:30:00Z")
        world.update(name, "subscribe", audience="club")
    world.order("pause", "provider", "sms")
    for number, name in enumerate(names):
        world.send("order", name, f"held {name}")
        world.send("sale", name, f"sale {name}", campaignId=f"campaign-{number % 3}")
        world.send(
            "sale", f"guest{number}", f"to {number}", to={"phone": f"+44207946200{number % 2}"}
        )
    world.advance("1s")

    world.steps_left = 0
    world.report_address("stop", "+442079462000")
    world.report_address("stop", "+442079462001")
    world.report_address("start", "+442079462001", world.now_ms() + 1)
    world.report_address("stop", "+442079461000")
    world.prefer("user1", categories={"offers": False})
    world.engage("ana", entity_id="post_gone", action="delete_entity")
    for fan in (FANS[0], *FANS[-3:]):
        world.update(fan, "erase")
    for name in names:
        world.engage("newcomer", target_user_id=name)
        request = world.request(userId=name, templateId="offer", variables={"text": name})
        world.publish(topics.NOTIFICATIONS_MARKETING, request)
    world.engage("ben", target_user_id=None, target_audience="club", entity_id="post_club")
    for audience in ("club", "everyone"):
        fields = {"templateId": "note", "variables": {"text": audience}, "campaignId": audience}
        world.publish(
            topics.NOTIFICATIONS_TRANSACTIONAL, world.request(audience=audience, **fields)
        )
    for count in counts:
        world.run_for(steps)
        world.resize(count)
    world.steps_left = None
    world.advance("5s")
    world.order("resume", "provider", "sms")
    world.advance("1h")
    return world


def outcome(world):
    rows = {
        row["collapse_key"]: row["params"]["count"]
        for number in range(10)
        for row in world.inbox(f"user{number}")["items"]
    }
    parts = [CAMPAIGNS.decode(value) for _, _, value in world.stored("campaigns")]
    return {
        "rows": rows,
        "totals": {
            name: total_of(each for each in parts if each.campaign_id == name).counts
            for name in {each.campaign_id for each in parts}
        },
        "fanned out": Counter(event["detail"] for event in world.statuses(reason="fanned_out")),
        "sms": Counter(bodies(world.sms)),
        # Whether an offer overtakes a misplaced opt-out is for the barrier, which is not here.
        "email": Counter(body for body in bodies(world.email) if body != "email user1"),
        "erased": Counter(event["userId"] for event in world.statuses(status="erased")),
        "unfinished": world.unfinished() + world.stored("backlogs", "erasures-awaited", "fan-outs"),
        "letters": world.letters(),
    }


@pytest.fixture(scope="module")
def small_slices():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(erasure_sweeper, "ENTRIES_PER_SLICE", 2)
        patch.setattr("tables.groups.INLINE_PEOPLE", 10)
        patch.setattr(aggregation, "_DELETED_AT_ONCE", 1)
        patch.setattr(audiences, "_FIRST_PAGE_SIZE", 1)
        patch.setattr(audiences, "PAGE_SIZE", 1)
        yield


@pytest.fixture(scope="module")
def undisturbed(small_slices):
    found = outcome(busy_world(0, ()))
    counts = {"post_1": len(FANS) + 1 - 4, "post_club": 1}
    assert found["rows"] == {f"like:{p}:user{n}": c for p, c in counts.items() for n in range(10)}
    assert found["email"]["email club"] == found["totals"]["club"]["email"]["sent"] == 10
    assert len(found["sms"]) == 9 + 9 + 8 + 5 and set(found["sms"].values()) == {1}
    assert list(found["erased"].values()) == [1] * 4
    return found


@pytest.mark.parametrize("steps", [0, 3, 12, *range(30, 400, 30)])
def test_work_that_is_moved_at_any_point_ends_as_if_it_had_not_been(undisturbed, steps):
    counts = random.Random(steps).sample([1, 2, 3, 5, 6, 16], 2)
    assert outcome(busy_world(steps, counts)) == undisturbed


def test_a_start_mark_goes_with_each_of_its_deliveries():
    ids = [new_id(0, hash_of(f"user{number}")) + "-s1" for number in range(20)]
    mark = pack(StartMark(99, ids))
    parts = dict(topics.DELIVERY_RECEIPTS.moves(b"\0\0\0\0", mark, Hop(0, 1, 3)))
    wanted = defaultdict(list)
    for each in ids:
        wanted[hash_in_id(each) % 3].append(each)
    assert parts == {number: pack(StartMark(99, own)) for number, own in wanted.items()}


def test_a_throttled_campaign_goes_on_after_the_last_turn_that_was_given():
    world, key = Resizable(partitions=3), key_for("spring")
    for number, pace in enumerate([Pace(900, 1), Pace(500, 2), Pace(700, 2)]):
        world.simulator.call(number, lambda batch, pace=pace: batch.put(PACES, key, pace))
    world.resize(2)
    assert [world.simulator.call(n, lambda b: b.get(PACES, key)) for n in (0, 1)] == [
        Pace(700, 2)
    ] * 2


def test_an_entry_that_is_not_where_the_count_says_is_refused():
    world = Resizable(partitions=3)
    world.simulator.call(hash_of("ben") + 1, lambda b: b.put(USERS, key_for("ben"), User()))
    with pytest.raises(BelfryError, match="The table users has an entry on partition"):
        world.resize(5)
