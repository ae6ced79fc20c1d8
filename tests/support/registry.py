"""A schema registry on loopback, and likes as Confluent's and CloudEvents' SDKs write them."""

import json
import uuid
from base64 import b64encode
from datetime import UTC, datetime

from aiohttp import web
from cloudevents.core.bindings import kafka
from cloudevents.core.v1.event import CloudEvent
from confluent_kafka import schema_registry
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2

from tests.support.fakes.server import LoopbackServer

LOGIN = {"username": "belfry", "password": "registry-password"}
LIKES = {
    "into": "engagement",
    "map": {
        "event_id": "uid",
        "actor_id": "by.id",
        "target_user_id": "post.owner",
        "entity_id": "post.id",
        "timestamp": "at",
    },
    "set": {"event_type": "like", "entity_type": "post"},
}


class FakeRegistry(LoopbackServer):
    """Set `status` to have it answer every GET with that."""

    def __init__(self):
        self.status, self.asked, self._schemas = None, [], []

    @property
    def settings(self):
        return {"url": self.url} | LOGIN

    def client(self):
        login = ":".join(LOGIN.values())
        return schema_registry.SchemaRegistryClient(
            {"url": self.url, "basic.auth.user.info": login}
        )

    def add(self, subject, schema):
        for known in self._schemas:
            if known["subject"] == subject and known["schema"] == schema["schema"]:
                return known
        version = 1 + sum(known["subject"] == subject for known in self._schemas)
        ids = {"id": len(self._schemas) + 1, "guid": str(uuid.uuid4())}
        self._schemas.append(schema | ids | {"subject": subject, "version": version})
        return self._schemas[-1]

    async def handle(self, request):
        login = b64encode(":".join(LOGIN.values()).encode()).decode()
        if request.headers.get("Authorization") != f"Basic {login}":
            return web.json_response({"error_code": 401}, status=401)
        parts = request.rel_url.parts[1:]
        if request.method == "POST":
            return web.json_response(self.add(parts[1], await request.json()))
        self.asked.append(request.path)
        if self.status:
            return web.Response(status=self.status)
        for known in self._schemas:
            if parts in [
                ("schemas", "ids", str(known["id"])),
                ("schemas", "guids", known["guid"]),
                ("subjects", known["subject"], "versions", str(known["version"])),
            ]:
                is_text = known.get("schemaType") == "PROTOBUF" and "format" not in request.query
                return web.json_response(
                    known | {"schema": 'syntax = "proto3";'} if is_text else known
                )
        return web.json_response({"error_code": 40403}, status=404)


def upstream(event):
    """An engagement event, in another team's shape."""
    like = {"uid": event["event_id"], "at": event["timestamp"], "by": {"id": event["actor_id"]}}
    post = {"id": event["entity_id"], "owner": event["target_user_id"]}
    return like | {"post": post, "action": event.get("action", "add").upper()}


def avro_schema(version):
    """The second has other fields in another order, and a union."""

    def record(name, **fields):
        listed = [{"name": key, "type": kind} for key, kind in fields.items()]
        return {"type": "record", "name": name, "fields": listed}

    fields = {
        "uid": "string",
        "at": {"type": "long", "logicalType": "timestamp-millis"},
        "by": record("Person", id="string"),
        "post": record("Post", id="string", owner="string"),
        "action": {"type": "enum", "name": "Action", "symbols": ["ADD", "REMOVE"]},
    }
    if version == 2:
        fields = {"client": ["null", "string"], **dict(reversed(fields.items()))}
        fields["by"] = ["null", fields["by"]]
    return record("Like", **fields)


def protobuf_class(version):
    """`Like` is its file's second message, and imports one file of its own and one of Google's."""
    pool, kinds = descriptor_pool.DescriptorPool(), descriptor_pb2.FieldDescriptorProto

    def add(file, name, **fields):
        message = file.message_type.add(name=name)
        for number, (key, kind) in enumerate(fields.items(), 1):
            code = kinds.TYPE_MESSAGE if kind else kinds.TYPE_STRING
            message.field.add(name=key, number=number, type=code, type_name=kind, label=1)

    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    common = {"package": "social", "syntax": "proto3"}
    people = descriptor_pb2.FileDescriptorProto(name="social/people.proto", **common)
    add(people, "Person", id=None)
    imports = [people.name, timestamp_pb2.DESCRIPTOR.name]
    likes = descriptor_pb2.FileDescriptorProto(name="likes.proto", dependency=imports, **common)
    add(likes, "Post", id=None, owner=None)
    fields = {"uid": None, "at": ".google.protobuf.Timestamp", "by": ".social.Person"}
    fields |= {"post": ".social.Post", "action": None}
    add(likes, "Like", **fields, **({"client": None} if version == 2 else {}))
    for file in (people, likes):
        pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("social.Like"))


def serializer(kind, registry, version=1):
    """A function from a like to a record's value and headers.

    The second version of each also names its schema in a header, or is a structured CloudEvent.
    """
    if kind == "cloudevents":
        return lambda like: _cloud_event(like, is_binary=version == 1)
    options = {"subject.name.strategy": schema_registry.topic_subject_name_strategy}
    if version == 2:
        options["schema.id.serializer"] = schema_registry.header_schema_id_serializer
    more, make = {"client": "web"} if version == 2 else {}, dict
    if kind == "avro":
        write = AvroSerializer(registry.client(), json.dumps(avro_schema(version)), conf=options)
    elif kind == "protobuf":
        make = protobuf_class(version)
        write = ProtobufSerializer(make, registry.client(), options)
    else:
        schema = {"title": "Like", "type": "object", "required": ["uid", *more]}
        write = JSONSerializer(json.dumps(schema), registry.client(), conf=options)

    def serialize(like):
        if kind != "json-schema":
            like = like | {"at": datetime.fromtimestamp(like["at"] / 1000, UTC)}
        context = SerializationContext(kind, MessageField.VALUE, [])
        return write(make(**like, **more), context), context.headers

    return serialize


def _cloud_event(like, is_binary):
    attributes = {"id": like["uid"], "type": "social.like", "source": "/social"}
    event = CloudEvent(attributes | {"datacontenttype": "application/json"}, like)
    message = (kafka.to_binary_event if is_binary else kafka.to_structured_event)(event)
    return message.value, list(message.headers.items())
