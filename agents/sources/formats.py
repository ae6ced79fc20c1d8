"""Takes a record's value out of its serialization and its envelope."""

from base64 import b64decode
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal
from uuid import UUID

import msgspec

from agents.mapping.rows import Document
from schemas.errors import Invalid, Malformed
from schemas.sources import Format
from schemas.traces import header_value
from schemas.wire import parse_json
from tables.store import Record

MAX_RECORD_BYTES = 4 << 20

type SchemaId = int | UUID
type Decode = Callable[[bytes], Any]
Change = Literal["create", "update", "delete", "snapshot", "tombstone", "other"]

_CHANGES: dict[str, Change] = {"c": "create", "u": "update", "d": "delete", "r": "snapshot"}
_SCHEMA_HEADER = "__value_schema_id"
_parse = msgspec.json.Decoder(dict).decode


class Row(msgspec.Struct, gc=False):
    """One record, decoded."""

    record: Record
    partition: int
    body: Document
    envelope: Document | None = None
    change: Change = "create"


def reader_for(name: Format, decoders: Mapping[SchemaId, Decode]) -> Callable[[Record, int], Row]:
    """Its function raises `Invalid`. `decoders` must hold each record's schema by then."""

    def read_registry(record: Record, partition: int) -> Row:
        if not (framed := split_frame(record)):
            raise Invalid("does not start with a schema registry's magic byte and schema id")
        body = decoders[framed[0]](framed[1])
        if type(body) is dict and "op" not in body and "__deleted" not in body:
            return Row(record, partition, body)
        return _unwrapped(record, partition, _an_object(body))

    formats = {
        "json": _read_json,
        "cloudevents": _read_cloud_event,
        "connect": _read_connect,
        "registry": read_registry,
    }
    read = formats[name]

    def read_record(record: Record, partition: int) -> Row:
        if not (value := record.value):
            if name != "cloudevents" or not header_value(record.headers, "ce_specversion"):
                return Row(record, partition, {}, change="tombstone")
        elif len(value) > MAX_RECORD_BYTES:
            raise Invalid(f"{len(value):,} bytes is over the limit of {MAX_RECORD_BYTES:,}")
        return read(record, partition)

    return read_record


def split_frame(record: Record) -> tuple[SchemaId, bytes] | None:
    """The schema's id, which Confluent's serializers put first or in a header, and the rest."""
    framed = record.value or b""
    if record.headers and (header := header_value(record.headers, _SCHEMA_HEADER)):
        framed = header + framed
        if framed[0] == 1 and len(header) >= 17:
            return UUID(bytes=framed[1:17]), framed[17:]
    if len(framed) < 5 or framed[0]:
        return None
    return int.from_bytes(framed[1:5]), framed[5:]


def schema_ids_of(records: Sequence[Record]) -> set[SchemaId]:
    """Records that start alike and have no headers share a schema, so few need to be looked at."""
    unlike = {(r.value or b"")[:5]: r for r in records if not r.headers}
    frames = map(split_frame, [*unlike.values(), *(r for r in records if r.headers)])
    return {framed[0] for framed in frames if framed}


def _read_json(record: Record, partition: int) -> Row:
    return Row(record, partition, _object_in(record.value or b""))


def _read_cloud_event(record: Record, partition: int) -> Row:
    headers = dict(record.headers)
    if "ce_specversion" in headers:
        envelope: Document = {
            name[3:]: value.decode(errors="replace")
            for name, value in headers.items()
            if name.startswith("ce_") and value
        }
        envelope["data"] = _object_in(record.value, "data") if record.value else {}
        return Row(record, partition, envelope["data"], envelope)
    envelope = _object_in(record.value or b"")
    if "specversion" not in envelope:
        raise Invalid("is in neither the value nor a ce_ header of the record", "specversion")
    data = envelope.get("data")
    if isinstance(packed := envelope.get("data_base64"), str):
        try:
            data = _object_in(b64decode(packed), "data_base64")
        except ValueError:
            raise Invalid("is not base64", "data_base64") from None
    envelope["data"] = _an_object(data or {}, "data")
    return Row(record, partition, envelope["data"], envelope)


def _read_connect(record: Record, partition: int) -> Row:
    document = _object_in(record.value or b"")
    if document.keys() != {"schema", "payload"}:
        return _unwrapped(record, partition, document)
    if document["payload"] is None:
        return Row(record, partition, {}, change="tombstone")
    row = _unwrapped(record, partition, _an_object(document["payload"], "payload"))
    row.envelope = (row.envelope or {}) | document
    return row


def _unwrapped(record: Record, partition: int, document: Document) -> Row:
    """The row in one of Debezium's change events. Any other document is a row itself."""
    if "op" not in document or not ("after" in document or "before" in document):
        is_deleted = document.get("__deleted") in ("true", True)  # From its flattening transform.
        return Row(record, partition, document, None, "delete" if is_deleted else "create")
    change = _CHANGES.get(str(document["op"]), "other")
    image = "before" if change == "delete" else "after"
    return Row(record, partition, _an_object(document.get(image) or {}, image), document, change)


def _object_in(raw: bytes, field: str = "") -> Document:
    try:
        return _parse(raw)
    except ValueError, RecursionError:
        if raw.startswith(b"\0"):
            hint = 'it starts like a schema registry\'s record, which needs format = "registry"'
            raise Malformed(f"not JSON: {hint}", field) from None
        try:
            return _an_object(parse_json(raw))
        except Invalid as error:
            raise error.within(field) if field else error from None


def _an_object(value: Any, field: str = "") -> Document:
    if field and isinstance(value, str):  # As MongoDB's connector, and some CloudEvents, hold it.
        return _object_in(value.encode(), field)
    if not isinstance(value, dict):
        raise Invalid("is not an object", field)
    return value
