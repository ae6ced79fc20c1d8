"""Decoders for Avro and Protobuf, from a registry's schemas. It needs the extra `registry`.

Each record is read with the schema that wrote it, and mapped by name, so a schema may evolve.
"""

import json
from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from io import BytesIO
from typing import Any

import fastavro
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.json_format import MessageToDict

from agents.sources.formats import Decode
from schemas.errors import Invalid, Unavailable

# Confluent's serializers register none of these. Those of `google/` come with the libraries.
_BUILT_IN = ("google/protobuf/", "google/type/")
_OPTIONS_ONLY, _DECIMAL = "confluent/meta.proto", "confluent/type/decimal.proto"
_Field = descriptor_pb2.FieldDescriptorProto


def avro_decoder(schema: str, references: Mapping[str, str]) -> Decode:
    named: dict[str, Any] = {}
    try:
        for text in references.values():
            fastavro.parse_schema(json.loads(text), named)
        parsed = fastavro.parse_schema(json.loads(schema), named)
    except Exception as error:  # noqa: BLE001 - it raises all kinds.
        raise Invalid(f"is not valid Avro ({type(error).__name__})") from None
    if _has_endless_array([parsed, *named.values()], named):
        raise Invalid("has an array of items that take no bytes, so a record could be endless")
    read = fastavro.schemaless_reader

    def decode(payload: bytes) -> Any:
        stream = BytesIO(payload)
        try:
            value = read(stream, parsed)
        except Exception as error:  # noqa: BLE001 - as above.
            raise Invalid(f"is not Avro of its schema ({type(error).__name__})") from None
        if stream.tell() != len(payload):
            raise Invalid("is not Avro of its schema: bytes are left over")
        return value

    return decode


def _has_endless_array(schema: Any, named: Mapping[str, Any]) -> bool:
    if isinstance(schema, list):
        return any(_has_endless_array(each, named) for each in schema)
    if not isinstance(schema, dict):
        return False
    if schema.get("type") == "array" and _takes_no_bytes(schema["items"], named, ()):
        return True
    inner = [schema.get(key) for key in ("type", "fields", "items", "values")]
    return _has_endless_array(inner, named)


def _takes_no_bytes(schema: Any, named: Mapping[str, Any], within: tuple[str, ...]) -> bool:
    if isinstance(schema, str) and schema in named and schema not in within:
        return _takes_no_bytes(named[schema], named, (*within, schema))
    if isinstance(schema, dict) and "fields" in schema:
        return all(_takes_no_bytes(each["type"], named, within) for each in schema["fields"])
    if isinstance(schema, dict):
        return bool(schema["type"] == "null" or schema.get("size") == 0)
    return bool(schema == "null")


def protobuf_decoder(schema: str, references: Mapping[str, str]) -> Decode:
    """Each schema is a `FileDescriptorProto` in base64."""
    if ";" in schema:
        raise Unavailable("it does not give Protobuf schemas with format=serialized")
    pool = descriptor_pool.DescriptorPool()
    try:
        for name, text in (*references.items(), ("belfry/root.proto", schema)):
            file = descriptor_pb2.FileDescriptorProto.FromString(b64decode(text))
            file.name = name
            _add(pool, file)
    except Exception as error:  # noqa: BLE001 - it raises all kinds.
        raise Invalid(f"is not valid Protobuf ({type(error).__name__})") from None

    @cache
    def class_at(indexes: tuple[int, ...]) -> Any:
        names, siblings = [file.package] if file.package else [], file.message_type
        for index in indexes:
            names.append(siblings[index].name)
            siblings = siblings[index].nested_type
        return message_factory.GetMessageClass(pool.FindMessageTypeByName(".".join(names)))

    def decode(payload: bytes) -> Any:
        try:
            stream = BytesIO(payload)
            indexes = tuple(_zigzag(stream) for _ in range(_zigzag(stream))) or (0,)
            return MessageToDict(
                class_at(indexes).FromString(stream.read()),
                always_print_fields_with_no_presence=True,  # Or `false` would be lost.
                preserving_proto_field_name=True,
                descriptor_pool=pool,
            )
        except Exception as error:  # noqa: BLE001 - as above.
            raise Invalid(f"is not Protobuf of its schema ({type(error).__name__})") from None

    return decode


def _add(pool: Any, file: Any) -> None:
    """Add a file, after those of its imports that are built in."""
    with suppress(KeyError):
        pool.FindFileByName(file.name)
        return
    for name in file.dependency:
        imported = descriptor_pb2.FileDescriptorProto(name=name)
        if name.startswith(_BUILT_IN):
            module = name.removesuffix(".proto").replace("/", ".") + "_pb2"
            import_module(module).DESCRIPTOR.CopyToProto(imported)
        elif name == _DECIMAL:
            imported.package = "confluent.type"
            fields = imported.message_type.add(name="Decimal").field
            fields.add(name="value", number=1, type=_Field.TYPE_BYTES)
            fields.add(name="precision", number=2, type=_Field.TYPE_UINT32)
            fields.add(name="scale", number=3, type=_Field.TYPE_INT32)
        elif name != _OPTIONS_ONLY:
            continue
        _add(pool, imported)
    pool.Add(file)


def _zigzag(stream: BytesIO) -> int:
    """One of the numbers that say which of the file's messages follows."""
    number = 0
    for shift in range(0, 35, 7):
        byte = stream.read(1)[0]
        number |= (byte & 0x7F) << shift
        if byte < 0x80 and not number & 1:
            return number >> 1
    raise ValueError
