"""The requests that aiokafka lacks, or cannot build as we need them."""

from typing import Any

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.fetch import FetchRequest_v11
from aiokafka.protocol.produce import ProduceRequest_v7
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

_TEXT, _NUMBERS = CompactString("utf-8"), CompactArray(Int32)


def _rows(**fields: Any) -> Any:
    return CompactArray(*fields.items(), tagged_fields=())


def _topics(**partition_fields: Any) -> Any:
    return _rows(name=_TEXT, partitions=_rows(**partition_fields))


def _one_version(struct: Any) -> Any:
    """The builder that aiokafka's client expects, for a request given field by field."""

    class OneVersion(Request[struct]):  # type: ignore[misc]
        API_KEY = struct.API_KEY

        def __init__(self, *fields: Any) -> None:
            self._fields = fields

        def build(self, chosen: Any) -> Any:
            return chosen(*self._fields)

    return OneVersion


def _api(key: int, version: int, request: dict[str, Any], response: dict[str, Any]) -> Any:
    def define(base: type, fields: dict[str, Any], **more: Any) -> type:
        schema = Schema(*fields.items(), tagged_fields=())
        names = {"API_KEY": key, "API_VERSION": version, "SCHEMA": schema}
        return type(f"{base.__name__}{key}", (base,), names | more)

    reply = define(Response, {"throttle_time_ms": Int32, **response})
    return _one_version(define(RequestStruct, request, RESPONSE_TYPE=reply))


_OFFSET = {"index": Int32, "offset": Int64, "leader_epoch": Int32, "metadata": _TEXT}
_TOPIC_ID = Schema(("high", Int64), ("low", Int64))

# KIP-447. TxnOffsetCommit v3 names the group's generation, so that a deposed worker cannot
# commit; OffsetFetch v7 can wait for the last owner's transaction to end.
FencedCommitRequest = _api(
    28,
    3,
    {"transactional_id": _TEXT, "group": _TEXT, "producer_id": Int64, "producer_epoch": Int16}
    | {"generation": Int32, "member": _TEXT, "instance": _TEXT, "topics": _topics(**_OFFSET)},
    {"topics": _topics(index=Int32, error_code=Int16)},
)
StableOffsetsRequest = _api(
    9,
    7,
    {"group": _TEXT, "topics": _rows(name=_TEXT, partitions=_NUMBERS), "stable": Boolean},
    {"topics": _topics(**_OFFSET, error_code=Int16), "error_code": Int16},
)
# KIP-320: shows that a log was truncated, even once it has grown back.
EpochEndsRequest = _api(
    23,
    4,
    {"replica": Int32, "topics": _topics(index=Int32, current_epoch=Int32, epoch=Int32)},
    {"topics": _topics(error_code=Int16, index=Int32, epoch=Int32, end=Int64)},
)
# Version 10 is the first with topic ids. The admin client's own request would create the topics.
_PARTITIONS = _rows(
    error_code=Int16,
    index=Int32,
    leader=Int32,
    leader_epoch=Int32,
    replicas=_NUMBERS,
    in_sync=_NUMBERS,
    offline=_NUMBERS,
)
MetadataRequest = _api(
    3,
    10,
    {"topics": _rows(id=_TOPIC_ID, name=_TEXT), "create": Boolean}
    | {"cluster_rights": Boolean, "topic_rights": Boolean},
    {
        "brokers": _rows(id=Int32, host=_TEXT, port=Int32, rack=_TEXT),
        "cluster_id": _TEXT,
        "controller_id": Int32,
        "topics": _rows(
            error_code=Int16,
            name=_TEXT,
            id=_TOPIC_ID,
            internal=Boolean,
            partitions=_PARTITIONS,
            rights=Int32,
        ),
        "rights": Int32,
    },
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
