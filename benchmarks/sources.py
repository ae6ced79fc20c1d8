"""Sources: the same events on the native topic, and in another team's JSON and Avro."""

import json
from datetime import datetime
from io import BytesIO

import fastavro

from benchmarks import races
from benchmarks.lab import Figure
from benchmarks.workload import Workload
from tests.support.registry import FakeRegistry

_MAPPED = {
    "into": "engagement",
    "start": "earliest",
    "set": {"entity_type": "post"},
    "map": {
        "event_id": "id",
        "event_type": "kind",
        "timestamp": "at",
        "actor_id": "by.id",
        "actor_name": "by.name",
        "entity_id": "post.id",
        "entity_preview": "post.title",
        "target_user_id": "post.owner",
    },
}


def _record(name, /, **fields):
    listed = [{"name": key, "type": kind} for key, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


SCHEMA = _record(
    "Reaction",
    id="string",
    kind="string",
    at={"type": "long", "logicalType": "timestamp-millis"},
    by=_record("Person", id="string", name="string"),
    post=_record("Post", id="string", owner="string", title="string"),
)


class Reshaped(Workload):
    """Keyed by the event's id, so that nearly every record must change partition."""

    def __init__(self, count, seed, encode):
        super().__init__("mixed", count, seed)
        self._encode = encode

    def __iter__(self):
        for _, value in super().__iter__():
            e = json.loads(value)
            person = {"id": e["actor_id"], "name": e["actor_name"]}
            post = {
                "id": e["entity_id"],
                "owner": e["target_user_id"],
                "title": e["entity_preview"],
            }
            reaction = {"id": e["event_id"], "kind": e["event_type"], "at": e["timestamp"]}
            yield e["event_id"], self._encode(reaction | {"by": person, "post": post})


def avro_encoder(schema_id):
    parsed = fastavro.parse_schema(SCHEMA)

    def encode(reaction):
        stream, at = BytesIO(), datetime.fromisoformat(reaction["at"])
        fastavro.schemaless_writer(stream, parsed, reaction | {"at": at})
        return b"\0" + schema_id.to_bytes(4) + stream.getvalue()

    return encode


def sources(lab):
    count = lab.size(300_000)
    with FakeRegistry() as registry:
        avro = avro_encoder(registry.add("reactions", {"schema": json.dumps(SCHEMA)})["id"])
        for seed in lab.seeds:
            with races.backlog(lab, Workload("mixed", count, seed)) as events:
                native = races.belfry(lab, events)
            yield Figure("the native topic", native.per_cpu_second, "events/CPU-s")
            for name, kind, encode in [("JSON", "json", json.dumps), ("Avro", "registry", avro)]:
                with races.backlog(lab, Reshaped(count, seed, encode)) as events:
                    pace = races.belfry(
                        lab,
                        events,
                        hops=2,
                        topics={},
                        sources={"up": _MAPPED | {"topic": events.topic, "format": kind}},
                        schema_registry=registry.settings,
                    )
                ratio = pace.per_cpu_second / native.per_cpu_second
                yield Figure(f"a mapped {name} source", ratio, "× the native topic", 0.5)
