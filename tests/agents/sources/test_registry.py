import json
from datetime import UTC, date, datetime
from decimal import Decimal
from io import BytesIO
from uuid import UUID

import fastavro
import msgspec
import pytest

from agents.sources.formats import reader_for, split_frame
from agents.sources.registry import Registry
from schemas.errors import Invalid, Unavailable
from schemas.secret import Secret
from schemas.sources import RegistrySettings
from tables.store import PlainRecord
from tests.support.registry import LOGIN, FakeRegistry, serializer
from tests.support.scenes import Scene, bodies

LIKE = {"uid": "e", "at": 0, "by": {"id": "b"}, "post": {"id": "p", "owner": "a"}, "action": "ADD"}


@pytest.fixture
def fake():
    with FakeRegistry() as server:
        yield server


def client(fake, password=LOGIN["password"]):
    return Registry(RegistrySettings(fake.url, LOGIN["username"], Secret(password)))


async def read(registry, value, headers=()):
    record = PlainRecord(0, 0, None, value, headers)
    await registry.load([split_frame(record)[0]])
    return reader_for("registry", registry.decoders)(record, 0).body


def framed(fake, schema, payload=b"", **more):
    known = fake.add("subject", {"schema": json.dumps(schema), **more})
    return b"\0" + known["id"].to_bytes(4) + payload


def record_of(**fields):
    listed = [{"name": name, "type": kind} for name, kind in fields.items()]
    return {"type": "record", "name": "R", "fields": listed}


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("kind", ["avro", "protobuf", "json-schema"])
async def test_what_confluent_writes_is_read_and_a_damaged_record_is_invalid(fake, kind, version):
    (value, headers), registry = serializer(kind, fake, version)(LIKE), client(fake)
    body = await read(registry, value, headers)
    assert body | {"at": 0} == LIKE | ({"client": "web"} if version == 2 else {})
    with pytest.raises(Invalid, match="not "):
        await read(registry, value[:-2], headers)


async def test_avros_logical_types_and_references_reach_a_template(fake):
    money = {"type": "fixed", "name": "Money", "size": 8, "logicalType": "decimal"}
    money |= {"precision": 9, "scale": 2}
    fake.add("shared/money", {"schema": json.dumps(money)})
    schema = record_of(
        idempotencyKey={"type": "string", "logicalType": "uuid"},
        userId=["null", "string"],
        total="Money",
        day={"type": "int", "logicalType": "date"},
        scheduleAt={"type": "long", "logicalType": "timestamp-micros"},
    )
    order = {"idempotencyKey": UUID(int=7), "userId": "ana", "total": Decimal("12.50")}
    order |= {"day": date(2027, 1, 2), "scheduleAt": datetime(2027, 1, 13, 13, tzinfo=UTC)}
    named, stream = {}, BytesIO()
    fastavro.parse_schema(money, named)
    fastavro.schemaless_writer(stream, fastavro.parse_schema(schema, named), order)
    references = [{"name": "Money", "subject": "shared/money", "version": 1}]
    value = framed(fake, schema, stream.getvalue(), references=references)
    scene = Scene(f"""
        schema_registry = {{ url = "{fake.url}", username = "belfry", password = "registry-password" }}
        sources.a = {{ topic = "up", into = "notifications", format = "registry", set.templateId = "paid" }}
    """)  # noqa: E501
    scene.template(
        "paid",
        """
        category = "orders"
        priority = "transactional"
        channels = ["sms"]
        variables = { total = "number", day = "string" }
        locales.en.sms.body = "{{ total * 2 }} on {{ day }}"
        """,
    )
    (source,) = scene.agents.sources
    await source.registry.load([2])
    scene.simulator.publish(source.source, value)
    assert scene.statuses(reason="scheduled", idempotencyKey=str(UUID(int=7)))
    scene.advance("61m")
    assert [body.replace("25.0", "25") for body in bodies(scene.sms)] == ["25 on 2027-01-02"]


async def test_a_json_schemas_references_are_never_fetched(fake):
    schema = {"$ref": f"{fake.url}/elsewhere"}
    references = [{"name": "other", "subject": "other", "version": 1}]
    value = framed(
        fake, schema, msgspec.json.encode(LIKE), schemaType="JSON", references=references
    )
    assert await read(client(fake), value) == LIKE
    assert fake.asked == ["/schemas/ids/1"]


async def test_a_schema_that_is_absent_or_unusable_makes_its_records_invalid(fake):
    endless = record_of(items={"type": "array", "items": "null"})
    for value, says in [
        (b"\0\0\0\0\x63{}", "its schema, 99, is not in the registry"),
        (framed(fake, {"type": "nonsense"}), "is not valid Avro"),
        (framed(fake, endless, b"\xfe" * 8 + b"\1"), "endless"),
    ]:
        with pytest.raises(Invalid, match=says):
            await read(client(fake), value)


async def test_a_registry_that_gives_no_verdict_is_unavailable(fake):
    value = framed(fake, record_of())
    with pytest.raises(Unavailable, match="refuses these credentials"):
        await read(client(fake, "wrong"), value)
    fake.status = 404  # As any server answers a wrong URL.
    with pytest.raises(Unavailable, match="HTTP 404"):
        await read(client(fake), value)
    fake.stop()
    with pytest.raises(Unavailable, match="does not answer"):
        await read(client(fake), value)
