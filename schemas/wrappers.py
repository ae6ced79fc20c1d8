"""Recognises a message that a serializer or a connector has wrapped, so that its error says so."""

import re
from typing import Any, NamedTuple

from schemas.errors import Invalid, Malformed

_PLAIN = "write plain JSON, with a string or byte serializer"
_FRAMES = {
    rb"\xff\xfe|\xfe\xff|[{\[]\x00|\x00[{\[]": "is UTF-16; write it as UTF-8",
    rb"\x00.{4}": f"starts with a schema registry's magic byte and schema id; {_PLAIN}",
    rb"\x03[\x00\x05].{16}": f"starts with an AWS Glue schema registry's header; {_PLAIN}",
    rb"Obj\x01|\xc3\x01": f"is Avro; {_PLAIN}",
    rb"\xac\xed\x00\x05": f"is a serialized Java object; {_PLAIN}",
    rb"\x1f\x8b": "is gzip; use the producer's compression.type, or Content-Encoding over HTTP",
}
_REGISTRY_HEADER_BYTES = 5


class _Envelope(NamedTuple):
    keys: set[str]
    content_key: str
    problem: str


_ENVELOPES = (
    _Envelope(
        {"schema", "payload"},
        "payload",
        "is a Kafka Connect envelope; set value.converter.schemas.enable=false on the connector",
    ),
    _Envelope(
        {"specversion"},
        "data",
        "is a CloudEvents envelope; use binary content mode, in which the value is its data alone",
    ),
    _Envelope(
        {"op", "after", "source"},
        "after",
        "is a Debezium change event; add the ExtractNewRecordState transform to the connector",
    ),
    _Envelope(
        {"TopicArn", "Message"},
        "Message",
        "is an Amazon SNS envelope; turn on raw message delivery for the subscription",
    ),
)


def framing_error(raw: bytes) -> Malformed | None:
    """For bytes that are not JSON: what they are instead, if their first bytes tell."""
    problems = (problem for start, problem in _FRAMES.items() if re.match(start, raw, re.DOTALL))
    return Malformed(f"not JSON: it {problem}") if (problem := next(problems, None)) else None


def envelope_error(document: object) -> Invalid | None:
    """For JSON that is not a valid message: what is around the message, if anything is."""
    if isinstance(document, str) and document.lstrip().startswith("{"):
        return Invalid("the message is encoded as JSON twice; serialize it once")
    if isinstance(document, list):
        return Invalid("the message is an array; send each object by itself")
    envelope = _envelope_of(document)
    return Invalid(f"the message {envelope.problem}") if envelope else None


def without_frame(raw: bytes) -> bytes:
    """What follows a schema registry's header, which is JSON if the schema is a JSON Schema."""
    return raw[_REGISTRY_HEADER_BYTES:] if raw.startswith(b"\0") else raw


def without_envelope(document: Any) -> Any:
    """The content of an envelope. Any other document is returned as it is."""
    return document.get(envelope.content_key) if (envelope := _envelope_of(document)) else document


def _envelope_of(document: object) -> _Envelope | None:
    keys = document.keys() if isinstance(document, dict) else set()
    return next((envelope for envelope in _ENVELOPES if envelope.keys <= keys), None)
