"""These fail when an upgrade of aiokafka moves something that `compat` relies on."""

import asyncio

from aiokafka import AIOKafkaConsumer
from aiokafka.protocol.produce import ProduceRequest_v7

from agents.runtime.kafka import compat
from agents.runtime.kafka.cluster import Cluster
from schemas.settings import KafkaSettings


def test_a_built_batch_reads_back():
    builder = compat.DefaultRecordBatchBuilder(2, 0, True, -1, -1, -1, 1000)
    builder.append(0, 5, b"key", b"value", [])
    builder.set_producer_state(7, 1, 0)
    batch = compat.MemoryRecords(bytes(builder.build())).next_batch()
    assert (batch.producer_id, batch.is_transactional, batch.next_offset) == (7, True, 1)
    assert batch.validate_crc()
    assert [(each.key, each.value, each.timestamp) for each in batch] == [(b"key", b"value", 5)]


def test_a_produce_request_is_encoded_as_aiokafka_would():
    topics = [("é", [(0, b"one"), (3, bytearray(b"two"))]), ("b", [(1, b"three")])]
    for name in ("worker", None):
        own = compat.ProduceRequest(name, -1, 5000, topics).prepare({0: (0, 13)})
        assert own.encode() == ProduceRequest_v7(name, -1, 5000, topics).encode()


async def test_the_group_client_still_has_its_private_names(broker):
    consumer = AIOKafkaConsumer(bootstrap_servers=broker.bootstrap, group_id="compat")
    await consumer.start()
    try:
        assert compat.group_membership(consumer) == (-1, "")
        assert isinstance(compat.coordination_task(consumer), asyncio.Task)
        compat.request_rejoin(consumer)
    finally:
        await asyncio.wait([asyncio.ensure_future(consumer.stop())])


async def test_a_broker_understands_the_requests_that_aiokafka_lacks(broker):
    async with Cluster.connect(KafkaSettings(bootstrap=broker.bootstrap)) as cluster:
        assert await cluster.describe(["no-such-topic"]) == {}
        assert cluster.id
        assert await cluster.committed("compat", [], stable=True) == {}
