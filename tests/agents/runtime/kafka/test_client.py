"""Brokers that are old, silent, throttling or set up to lose records."""

import asyncio
import random
import socket
from contextlib import asynccontextmanager
from io import BytesIO
from uuid import uuid4

import pytest
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.admin import ApiVersionResponse_v0
from aiokafka.protocol.metadata import MetadataResponse_v1
from aiokafka.protocol.produce import ProduceRequest_v7
from aiokafka.protocol.types import Boolean, Float64, Int16, Int32

from agents.runtime.kafka import errors
from agents.runtime.kafka.admin import ensure_topics, until_served
from agents.runtime.kafka.audit import inspect_topics
from agents.runtime.kafka.client import connect
from agents.runtime.kafka.cluster import BatchFormats, Member, TopicPartition, TopicPlan
from agents.runtime.kafka.internals.protocol import _TEXT, ProduceRequest, _api, _rows
from agents.runtime.kafka.library_log import relay_warnings
from app.topics import idle_topology, needed_topics, planned_topics
from schemas.errors import BelfryError
from schemas.settings import KafkaSettings, Settings
from tests.simulation.broker import Broker
from tests.simulation.client import Network

SETTINGS = Settings(kafka=KafkaSettings(partitions=1, replication_factor=1))
# No client library that we have can set a quota.
_ENTITY = _rows(type=_TEXT, name=_TEXT)
AlterQuotas = _api(
    49,
    1,
    {"entries": _rows(entity=_ENTITY, ops=_rows(key=_TEXT, value=Float64, remove=Boolean))}
    | {"validate_only": Boolean},
    {"entries": _rows(error_code=Int16, message=_TEXT, entity=_ENTITY)},
)


def test_a_produce_request_is_encoded_as_aiokafka_would():
    topics = [("é", [(0, b"one"), (3, bytearray(b"two"))]), ("b", [(1, b"three")])]
    own = ProduceRequest("worker", -1, 5000, topics).prepare({0: (0, 13)})
    assert own.encode() == ProduceRequest_v7("worker", -1, 5000, topics).encode()


async def test_a_broker_with_no_topic_ids_is_said_to_be_too_old():
    async def answer(reader, writer):
        while size := await reader.read(4):
            request = BytesIO(await reader.readexactly(int.from_bytes(size)))
            key, _, number = Int16.decode(request), Int16.decode(request), Int32.decode(request)
            versions = ApiVersionResponse_v0(0, [(3, 0, 1), (18, 0, 0)])
            metadata = MetadataResponse_v1([(1, "127.0.0.1", port, None)], 1, [])
            reply = Int32.encode(number) + (versions if key == 18 else metadata).encode()
            writer.write(Int32.encode(len(reply)) + reply)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        async with connect(KafkaSettings(bootstrap=f"127.0.0.1:{port}")) as cluster:
            with pytest.raises(BelfryError, match=r"too old.*Kafka 2\.8"):
                await cluster.describe([])


async def test_a_silent_bootstrap_server_is_not_waited_for(broker, caplog):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        bootstrap = f"127.0.0.1:{silent.getsockname()[1]},{broker.bootstrap}"
        async with asyncio.timeout(8), connect(KafkaSettings(bootstrap=bootstrap)) as cluster:
            for _ in range(5):  # Each is a new client, which would choose a server at random.
                await cluster.create_topics([TopicPlan(uuid4().hex, 1, 1, {})])
    assert not caplog.text


async def test_a_quota_is_obeyed_and_reported(broker):
    name, throttles = uuid4().hex, []
    settings = KafkaSettings(bootstrap=broker.bootstrap, group=name)
    async with connect(settings, lambda: throttles.append(1)) as cluster:
        quota = [([("client-id", name)], [("producer_byte_rate", 50_000.0, False)])]
        assert (await cluster.send(None, AlterQuotas(quota, False))).entries[0][0] == 0
        await cluster.create_topics([TopicPlan(name, 1, 1, {})])
        await until_served(cluster, {name: 1})
        transactions, tp = await cluster.transactions(name, name, 60_000), TopicPartition(name, 0)
        while len(throttles) < 2:
            records = {tp: [(None, random.randbytes(50_000), [])]}
            await transactions.commit(
                Member(name, -1, ""), records, {tp: (0, "")}, BatchFormats((), {})
            )


@asynccontextmanager
async def in_memory(broker):
    async with Network(broker, random.Random(1), "belfry", 1).connect() as cluster:
        yield cluster


async def test_topics_are_created_once_the_controller_is_found():
    broker = Broker()
    create, refusals = broker.create_topics, iter([True, True])
    broker.create_topics = lambda plans: (
        {each.name: (errors.NOT_CONTROLLER, None) for each in plans}
        if next(refusals, False)
        else create(plans)
    )
    async with in_memory(broker) as cluster:
        layout = await ensure_topics(cluster, SETTINGS, needed_topics(SETTINGS))
    assert broker.topics.keys() == set(layout.names.values())


@pytest.fixture
def lossy():
    """Topics with three copies, made with the defaults of a broker that would lose records."""
    broker, loose = Broker(), {"unclean.leader.election.enable": "true", "retention.bytes": "1000"}
    broker.defaults |= loose | {"min.insync.replicas": "1"}
    broker.create_topics(
        [
            each._replace(config={k: v for k, v in each.config.items() if k not in loose})
            for each in planned_topics(SETTINGS)
        ]
    )
    describe = broker.describe_configs
    broker.describe_configs = lambda names: {
        name: config._replace(replicas=3) for name, config in describe(names).items()
    }
    return broker


async def test_lossy_settings_are_corrected_on_our_topics_and_reported_on_others(lossy, caplog):
    async with in_memory(lossy) as cluster:
        found = await inspect_topics(cluster, SETTINGS, idle_topology(SETTINGS).agents)
        assert any("belfry-replays needs unclean.leader" in risk for risk in found.risks)
        before = dict(lossy.configs["belfry-replays"])
        await ensure_topics(cluster, SETTINGS, needed_topics(SETTINGS))
    safe = {"unclean.leader.election.enable": "false", "retention.bytes": "-1"}
    assert lossy.configs["belfry-replays"] == before | safe
    assert not safe.keys() & lossy.configs["user-updates"]
    assert "may drop records before they are read: aggregated-notifications," in caplog.text
    assert "Set min.insync.replicas=2" in caplog.text


async def test_lossy_settings_that_we_may_not_correct_are_refused(lossy):
    async def refuse(topic, overrides):
        return "Topic authorization failed."

    async with in_memory(lossy) as cluster:
        cluster.configure = refuse
        with pytest.raises(
            BelfryError, match=r"belfry-replays needs unclean.*authorization failed"
        ):
            await ensure_topics(cluster, SETTINGS, needed_topics(SETTINGS))


@pytest.mark.parametrize(("error", "lines"), [(KafkaConnectionError(), 0), (KeyError(), 1)])
async def test_only_kafka_errors_that_nobody_awaits_are_kept_out_of_the_log(caplog, error, lines):
    relay_warnings()
    request = asyncio.get_running_loop().create_future()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(asyncio.shield(request), 0)
    await asyncio.sleep(0)
    request.set_exception(error)
    await asyncio.sleep(0)
    assert len(caplog.records) == lines
