"""What tables and agents declare, checked against what the agents really do."""

from collections import defaultdict

import pytest

from agents.routing.agent import Router
from agents.runtime.agent import tables_of
from agents.runtime.batch import Batch
from schemas.topics import ENGAGEMENT_EVENTS
from tables.inbox import INBOXES, ROWS
from tables.placement import Unhashed
from tables.store import prefix_end
from tests.formats import story
from tests.support.scenes import Scene, offer, template
from tests.support.world import World

PARTITIONS = 5


class Watched(Scene):
    """Notes each entry that is ever committed, and the tables that each agent touches."""

    def __init__(self, patch):
        self.entries, self.used, self._running = defaultdict(set), defaultdict(set), None
        super().__init__(story.SETTINGS, partitions=PARTITIONS)
        view = Batch._view
        for partition in self.simulator.partitions:
            for table, store in partition.stores.items():
                self._note(table, partition.number, store.scan(b"", prefix_end(b""), 10**6))
                patch.setattr(store, "write", self._noting(table, partition.number, store.write))

        def note_use(batch, table):
            self.used[self._running].add(table)
            return view(batch, table)

        patch.setattr(Batch, "_view", note_use)
        for agent in self.agents.agents:
            for method in ("on_records", "on_timers"):
                patch.setattr(agent, method, self._as(agent, getattr(agent, method)))

    def _note(self, table, number, entries):
        for key, raw in entries:
            if raw is not None:
                self.entries[table].add((number, key, raw))

    def _noting(self, table, number, write):
        def noted(changes, position):
            self._note(table, number, changes.items())
            write(changes, position)

        return noted

    def _as(self, agent, method):
        def run(*arguments):
            self._running = agent
            method(*arguments)
            self._running = None

        return run


@pytest.fixture(scope="module")
def world():
    with pytest.MonkeyPatch.context() as patch:
        world = Watched(patch)
        story.act_out(world)
        world.template("chain", template("push sms email", fallback=True))
        world.template("offer_chain", offer("push sms email", fallback=True))
        for name in world.crowd(12):
            world.update(name, "device", platform="ios", token=f"{name}-phone")
            world.send("chain", name)
            world.send("offer_chain", name, campaignId="spring")
            world.publish(
                ENGAGEMENT_EVENTS, *(world.event(fan, target_user_id=name) for fan in story.FANS)
            )
        world.update(story.FANS[-2], "erase")
        world.advance("2h")
    return world


@pytest.mark.parametrize("name", [table.name for table in tables_of(World().agents.agents)])
def test_each_entry_is_where_its_table_says(world, name):
    (table,) = (each for each in world.entries if each.name == name)
    copies = defaultdict(set)
    for partition, key, raw in world.entries[table]:
        # The history's index holds no events.
        value = None if table.derived else table.decode_all({key: raw})[key]
        match table.placement(key, value):
            case Unhashed.EVERY_PARTITION:
                copies[key].add(partition)
            case int(hashed):
                assert hashed % PARTITIONS == partition
    assert all(len(partitions) == PARTITIONS for partitions in copies.values())


def test_a_table_that_is_on_its_own_partition_could_not_be_placed_by_its_keys(world):
    for table, entries in world.entries.items():
        own = [
            int.from_bytes(key[:4]) % PARTITIONS == partition
            for partition, key, raw in entries
            if not table.derived
            and table.placement(key, table.decode_all({key: raw})[key]) is Unhashed.OWN_PARTITION
        ]
        assert len(own) < 5 or not all(own), table.name


def test_agents_use_only_the_tables_that_they_name(world):
    for agent in world.agents.agents:
        extra = world.used[agent] - agent.all_tables
        # These two look first, and do without a table that is being restored.
        if isinstance(agent, Router) or agent is world.agents.users:
            extra = {table for table in extra - {INBOXES, ROWS} if table.name != "allowances"}
        # Only a campaign, a change of membership or an attachment waits for these.
        optional = {"campaigns", "memberships", "attachments"}
        assert {table.name for table in extra} <= optional, agent.source.name


def test_a_code_waits_for_no_table_that_grows_with_bulk_traffic(world):
    urgent = [each for each in world.agents.agents if each.source.name.endswith("transactional")]
    assert {table.name for table in tables_of(urgent)}.isdisjoint(
        {"groups", "group-people", "inboxes", "inbox-rows", "allowances", "attachments"}
    )
