"""What the runtime relies on in a `Cluster`. The real broker and the in-memory one both pass."""

import asyncio
import random
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from functools import partial
from uuid import uuid4

import pytest

from agents.runtime.kafka import client, errors
from agents.runtime.kafka.admin import until_served
from agents.runtime.kafka.cluster import (
    EARLIEST,
    LATEST,
    BatchFormats,
    Member,
    TopicPartition,
    TopicPlan,
)
from agents.runtime.kafka.errors import Refused
from schemas.settings import KafkaSettings
from schemas.times import Duration, now_ms
from schemas.topics import BROKER_TIME
from tests.simulation.broker import Broker
from tests.simulation.client import Network


class Site:
    def __init__(self, connect, cluster, name):
        self.connect, self.cluster, self.name = connect, cluster, name
        self.tp = TopicPartition(name, 0)

    def records(self, *values):
        return {self.tp: [(b"key", value, []) for value in values]}

    async def commit(self, transactions, *values, offset=1, member=None):
        member = member or Member(self.name, -1, "")
        return await transactions.commit(
            member, self.records(*values), {self.tp: (offset, "m")}, BatchFormats((), {})
        )

    async def transactions(self, name="a"):
        return await self.cluster.transactions(f"{self.name}-{name}", self.name, 10_000)

    async def leave_open(self, *values, offset=1):
        """Write all of a transaction but its end."""

        async def hang_up():
            raise ConnectionResetError

        transactions = await self.transactions()
        transactions._end = hang_up
        with pytest.raises(ConnectionResetError):
            await self.commit(transactions, *values, offset=offset)

    def fetch_session(self):
        (node,) = self.cluster.by_leader({self.tp: None})
        return self.cluster.fetch_session(node, "test")

    async def fetch_until(self, end, offset=0):
        session, values = self.fetch_session(), []
        while offset < end:
            for fetched in await session.fetch({self.tp: offset}, 100):
                values += [record.value for batch in fetched.batches for record in batch]
                offset = fetched.next_offset
        return values

    async def committed(self, stable=True):
        return (await self.cluster.committed(self.name, [self.tp], stable=stable))[self.tp]

    @asynccontextmanager
    async def member(self, name, protocol="test"):
        listener = Listener(name, protocol, [self.name])
        async with self.connect() as cluster:
            listener.client = cluster.group_client(listener)
            listener.running = asyncio.create_task(listener.client.run())
            try:
                yield listener
            finally:
                listener.running.cancel()
                await asyncio.wait([listener.running])
                await listener.client.leave()


class Listener:
    """Each member is assigned the names of all."""

    def __init__(self, name, protocol, topics):
        self.name, self.protocol, self.topics = name, protocol, topics
        self.assigned, self.may_go_on = asyncio.Queue(), asyncio.Event()
        self.may_go_on.set()

    async def on_revoked(self):
        await self.may_go_on.wait()

    def metadata(self):
        return self.name

    def assign(self, members):
        return dict.fromkeys(members, (b"".join(sorted(members.values())), lambda number: False))

    def on_assigned(self, member, assignment):
        self.assigned.put_nowait((member, assignment))

    async def until(self, wanted):
        while (got := await self.assigned.get())[1] != wanted:
            pass
        return got[0]


@pytest.fixture(params=["memory", "real"])
def connect(request):
    name = uuid4().hex
    if request.param == "memory":
        return Network(Broker(), random.Random(1), name, 3).connect, name
    bootstrap = request.getfixturevalue("broker").bootstrap
    settings = KafkaSettings(bootstrap=bootstrap, group=name, session_timeout=Duration(3000))
    return partial(client.connect, settings), name


@pytest.fixture
async def site(connect):
    connect, name = connect
    async with connect() as cluster:
        created = await cluster.create_topics([TopicPlan(name, 2, 1, dict(BROKER_TIME))])
        assert created[name][0] == 0
        await until_served(cluster, {name: 1})
        yield Site(connect, cluster, name)


async def test_describing_creates_nothing_and_a_topic_is_created_once(site):
    cluster, name, other = site.cluster, site.name, f"{site.name}-2"
    for _ in range(2):
        found = await cluster.describe([name, other])
        assert (list(found), found[name].partitions) == ([name], 2)
    results = await cluster.create_topics([TopicPlan(name, 1, 1, {}), TopicPlan(other, 1, 3, {})])
    codes = results[name][0], results[other][0]
    assert codes == (errors.TOPIC_EXISTS, errors.INVALID_REPLICATION_FACTOR)
    assert cluster.id and cluster.brokers == 1


async def test_configuring_replaces_all_that_was_set_on_a_topic(site):
    config = (await site.cluster.configs([site.name]))[site.name]
    assert (config.overrides, config.replicas) == (BROKER_TIME, 1)
    assert config.values["cleanup.policy"] == "delete"
    assert await site.cluster.configure(site.name, {"retention.ms": "7000"}) is None
    while (config := (await site.cluster.configs([site.name]))[site.name]).overrides == BROKER_TIME:
        pass
    assert config.overrides == {"retention.ms": "7000"}


async def test_published_records_are_read_in_order_whatever_their_size(site):
    values = [b"a", b"b" * 700_000, None, b"c" * 300_000, b"d" * 300_000]
    assert abs(await site.cluster.publish(site.records(*values)) - now_ms()) < 5000
    offsets = [(await site.cluster.offsets([site.tp], at))[site.tp] for at in (EARLIEST, LATEST)]
    assert offsets == [0, 5]
    assert await site.fetch_until(5) == values
    async with aclosing(site.cluster.read({site.tp: range(1, 4)})) as runs:
        read = [run async for run in runs]
    assert [record.value for _, records, _ in read for record in records] == values[1:4]
    assert read[-1][2] == 4


async def test_a_fetch_waits_for_records_and_refuses_an_offset_past_the_end(site):
    session = site.fetch_session()
    assert [(each.end, each.batches) for each in await session.fetch({site.tp: 0}, 0)] == [(0, [])]
    waiting = asyncio.create_task(session.fetch({site.tp: 0}, 8000))
    await site.cluster.publish(site.records(b"a"))
    (fetched,) = await asyncio.wait_for(waiting, 5)
    assert (fetched.next_offset, fetched.end) == (1, 1)
    assert await site.cluster.epoch_ends({site.tp: fetched.leader_epoch}) == {site.tp: 1}
    with pytest.raises(Refused, match="OffsetOutOfRange"):
        await site.fetch_session().fetch({site.tp: 9}, 0)


async def test_a_commit_shows_its_records_and_offsets_and_ends_in_a_marker(site):
    assert await site.committed() == (-1, "")
    assert await site.commit(await site.transactions(), b"a", b"b", offset=7) == {site.tp: 2}
    assert await site.committed() == (7, "m")
    assert await site.fetch_until(3) == [b"a", b"b"]


async def test_an_open_transaction_hides_all_after_it_until_its_successor_aborts_it(site):
    await site.leave_open(b"never", offset=7)
    await site.cluster.publish(site.records(b"after"))
    (fetched,) = await site.fetch_session().fetch({site.tp: 0}, 0)
    assert (fetched.batches, fetched.next_offset, fetched.end) == ([], 0, 2)
    assert await site.cluster.offsets([site.tp], LATEST, committed=True) == {site.tp: 0}
    assert await site.committed(stable=False) == (-1, "")
    stable = asyncio.create_task(site.committed())
    assert not (await asyncio.wait([stable], timeout=0.2))[0]

    await site.transactions()
    assert await stable == (-1, "")
    assert await site.fetch_until(3) == [b"after"]
    async with aclosing(site.cluster.read({site.tp: range(3)})) as runs:
        assert [each.value async for _, records, _ in runs for each in records] == [b"after"]


async def test_an_id_that_was_taken_over_cannot_commit(site):
    old, _ = await site.transactions(), await site.transactions()
    with pytest.raises(Refused):
        await site.commit(old, b"late")
    assert await site.committed() == (-1, "")


async def test_only_a_member_of_the_current_generation_commits(site):
    async with site.member(b"a") as a:
        first = await a.until(b"a")
        await site.commit(await site.transactions(), b"1", member=first)
        async with site.member(b"b") as b:
            second, left = await a.until(b"ab"), await b.until(b"ab")
            assert second.generation == left.generation > first.generation
        current = await a.until(b"a")
        for deposed in (first, second, left):
            with pytest.raises(Refused) as refusal:
                await site.commit(await site.transactions(), b"2", offset=2, member=deposed)
            assert refusal.value.code in errors.FENCED
        await site.commit(await site.transactions(), b"3", offset=3, member=current)
        # Which is why a commit must name its generation.
        await site.commit(await site.transactions(), b"4", offset=4)
    assert await site.committed() == (4, "m")


async def test_a_rebalance_waits_for_a_member_that_is_still_committing(site):
    async with site.member(b"a") as a, AsyncExitStack() as later:
        first = await a.until(b"a")
        a.may_go_on.clear()
        b = await later.enter_async_context(site.member(b"b"))
        await asyncio.sleep(0.6)
        await site.commit(await site.transactions(), b"last", member=first)
        assert b.assigned.empty()
        a.may_go_on.set()
        second = await b.until(b"ab")
        b.client.rejoin()
        assert await b.until(b"ab") == second
        b.name = b"c"
        b.client.rejoin()
        assert (await a.until(b"ac")).generation > second.generation


async def test_a_member_with_another_protocol_is_refused(site):
    async with site.member(b"a") as a:
        await a.until(b"a")
        async with site.member(b"b", protocol="other") as b:
            with pytest.raises(errors.OtherProtocol):
                await b.running
