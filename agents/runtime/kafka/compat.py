"""Everything that we use of aiokafka beyond its documented interface.

`tests/agents/runtime/kafka/test_compat.py` fails when an upgrade moves one of these names. Faust
is used only through its public extension points.
"""

import asyncio
from typing import Any

from aiokafka.client import AIOKafkaClient, CoordinationType
from aiokafka.coordinator.protocol import (
    ConsumerProtocolMemberAssignment,
    ConsumerProtocolMemberMetadata,
)
from aiokafka.protocol.admin import AlterConfigsRequest, CreateTopicsRequest, DescribeConfigsRequest
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.fetch import FetchRequest_v11
from aiokafka.protocol.group import LeaveGroupRequest
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.protocol.produce import ProduceRequest_v7
from aiokafka.protocol.transaction import (
    AddOffsetsToTxnRequest,
    AddPartitionsToTxnRequest,
    EndTxnRequest,
    InitProducerIdRequest,
)
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Int64,
    Schema,
    String,
)
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords

__all__ = [
    "AIOKafkaClient",
    "AddOffsetsToTxnRequest",
    "AddPartitionsToTxnRequest",
    "AlterConfigsRequest",
    "ConsumerProtocolMemberAssignment",
    "ConsumerProtocolMemberMetadata",
    "CoordinationType",
    "CreateTopicsRequest",
    "DefaultRecordBatchBuilder",
    "DescribeConfigsRequest",
    "EndTxnRequest",
    "FencedCommitRequest",
    "FindCoordinatorRequest",
    "InitProducerIdRequest",
    "LeaveGroupRequest",
    "MemoryRecords",
    "MetadataRequest",
    "OffsetRequest",
    "ProduceRequest",
    "SessionFetchRequest",
    "StableOffsetsRequest",
]

_TEXT = CompactString("utf-8")


def _topics_of(*partition_fields: Any) -> Any:
    partitions = CompactArray(*partition_fields, tagged_fields=())
    return CompactArray(("name", _TEXT), ("partitions", partitions), tagged_fields=())


def _one_version(struct: Any) -> Any:
    """The builder that aiokafka's client expects, for a request given field by field."""

    class OneVersion(Request[struct]):  # type: ignore[misc]
        API_KEY = struct.API_KEY

        def __init__(self, *fields: Any) -> None:
            self._fields = fields

        def build(self, chosen: Any) -> Any:
            return chosen(*self._fields)

    return OneVersion


def _flexible(key: int, version: int, request: list[Any], response: list[Any]) -> Any:
    api = {"API_KEY": key, "API_VERSION": version}
    reply = type("Reply", (Response,), {**api, "SCHEMA": Schema(*response, tagged_fields=())})
    fields = {"RESPONSE_TYPE": reply, "SCHEMA": Schema(*request, tagged_fields=())}
    return _one_version(type("Flexible", (RequestStruct,), api | fields))


_OFFSET = [("index", Int32), ("offset", Int64), ("leader_epoch", Int32), ("metadata", _TEXT)]

# aiokafka lacks KIP-447. TxnOffsetCommit v3 names the group's generation, so that a deposed
# worker cannot commit; OffsetFetch v7 can wait for the last owner's transaction to end.
FencedCommitRequest = _flexible(
    28,
    3,
    [
        ("transactional_id", _TEXT),
        ("group", _TEXT),
        ("producer_id", Int64),
        ("producer_epoch", Int16),
        ("generation", Int32),
        ("member_id", _TEXT),
        ("instance_id", _TEXT),
        ("topics", _topics_of(*_OFFSET)),
    ],
    [("throttle_ms", Int32), ("topics", _topics_of(("index", Int32), ("error_code", Int16)))],
)
StableOffsetsRequest = _flexible(
    9,
    7,
    [
        ("group", _TEXT),
        (
            "topics",
            CompactArray(("name", _TEXT), ("partitions", CompactArray(Int32)), tagged_fields=()),
        ),
        ("require_stable", Boolean),
    ],
    [
        ("throttle_ms", Int32),
        ("topics", _topics_of(*_OFFSET, ("error_code", Int16))),
        ("error_code", Int16),
    ],
)

# Metadata v10 is the first with topic ids, which tell a topic from an earlier one of its name.
_TOPIC_ID, _NODES = ("id", Schema(("high", Int64), ("low", Int64))), CompactArray(Int32)
MetadataRequest = _flexible(
    3,
    10,
    [
        ("topics", CompactArray(_TOPIC_ID, ("name", _TEXT), tagged_fields=())),
        ("create", Boolean),
        ("cluster_rights", Boolean),
        ("topic_rights", Boolean),
    ],
    [
        ("throttle_ms", Int32),
        (
            "brokers",
            CompactArray(
                ("id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT), tagged_fields=()
            ),
        ),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        (
            "topics",
            CompactArray(
                ("error_code", Int16),
                ("name", _TEXT),
                _TOPIC_ID,
                ("internal", Boolean),
                (
                    "partitions",
                    CompactArray(
                        ("error_code", Int16),
                        ("index", Int32),
                        ("leader", Int32),
                        ("leader_epoch", Int32),
                        ("replicas", _NODES),
                        ("in_sync", _NODES),
                        ("offline", _NODES),
                        tagged_fields=(),
                    ),
                ),
                ("rights", Int32),
                tagged_fields=(),
            ),
        ),
        ("rights", Int32),
    ],
)

# aiokafka's own builder cannot name a fetch session.
SessionFetchRequest = _one_version(FetchRequest_v11)


class _FlatProduce(ProduceRequest_v7):  # type: ignore[misc]
    def encode(self) -> bytes:
        """The same bytes. aiokafka would copy every record batch at each level of nesting."""
        text, number = String("utf-8").encode, Int32.encode
        parts = [text(self.transactional_id), Int16.encode(self.required_acks)]
        parts += number(self.timeout), number(len(self.topics))
        for topic, partitions in self.topics:
            parts += text(topic), number(len(partitions))
            for partition, batch in partitions:
                parts += number(partition), number(len(batch)), batch
        return b"".join(parts)


ProduceRequest = _one_version(_FlatProduce)


def group_membership(consumer: Any) -> tuple[int, str]:
    """The generation and member id of the assignment that the consumer has just received."""
    return consumer._coordinator.generation, consumer._coordinator.member_id


def request_rejoin(consumer: Any) -> None:
    consumer._coordinator.request_rejoin()


def coordination_task(consumer: Any) -> asyncio.Task[None]:
    """If this ends, the consumer is out of the group for good, and may never say so."""
    task: asyncio.Task[None] = consumer._coordinator._coordination_task
    return task
