"""A request's spans join its producer's trace, whichever workers it passes through."""

import json
import subprocess
import sys

import pytest
from aiohttp import web
from confluent_kafka import Producer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from app.tracing import exporter_names
from tests.support.fakes import Refuse
from tests.support.fakes.server import LoopbackServer
from tests.support.traffic import Ledger, populate, profile, request

PARENT = "b2" * 8


class Collector(LoopbackServer):
    def __init__(self):
        self.received, self.spans = b"", []

    async def handle(self, request):
        assert request.path == "/v1/traces"
        self.received += (body := await request.read())
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.spans += [span for scope in resource.scope_spans for span in scope.spans]
        return web.Response(content_type="application/x-protobuf")

    def paths(self, trace_id):
        """For each span of the trace, the names that lead to it from the producer's."""
        spans = {each.span_id.hex(): each for each in self.spans if each.trace_id.hex() == trace_id}

        def path(span_id):
            if span := spans.get(span_id):
                return f"{path(span.parent_span_id.hex())}/{span.name}"
            return "producer" if span_id == PARENT else span_id

        return sorted(map(path, spans))


def header(number, flags="01"):
    return {"traceparent": f"00-{number:032x}-{PARENT}-{flags}"}


def test_one_trace_runs_from_kafka_or_http_through_each_attempt(deploy, twilio, monkeypatch):
    with Collector() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "50")
        site = deploy(providers={"sms": twilio.settings})
        workers, ledger = site.pair(), Ledger(site)
        populate(site, workers[0].api, 1)
        producer = Producer({"bootstrap.servers": site.bootstrap})

        def produce(number, headers):
            value, topic = json.dumps(request("code", number, 1)), "notifications-transactional"
            producer.produce(site.topic(topic), value, partition=number % 4, headers=headers)
            producer.flush()

        twilio.behaviour = lambda call: Refuse(503) if len(twilio.calls) == 1 else None
        produce(1, header(1))
        ledger.until_final({"code-1"})
        for number in (2, 3, 4):  # With the first, they cover each partition of each worker.
            produce(number, header(number))
        for number, worker in enumerate(workers, 5):
            worker.api.ask("POST", "/v1/notifications", request("code", number, 1), header(number))
        produce(7, header(7, flags="00"))
        produce(8, {"traceparent": b"\xff"})
        assert ledger.until_final({f"code-{number}" for number in range(1, 9)}) == {"sent": 8}
        for worker in workers:
            worker.stop()

    attempt = ["producer/route/attempt", "producer/route/attempt/call"]
    once = ["producer/route", *attempt, "producer/route/sent"]
    assert collector.paths(f"{1:032x}") == sorted([*once, *attempt, "producer/route/deferred"])
    assert [collector.paths(f"{number:032x}") for number in range(2, 8)] == [*[once] * 5, []]
    (own,) = {each.trace_id.hex() for each in collector.spans if not each.parent_span_id}
    assert collector.paths(own) == [each.removeprefix("producer") for each in once]
    assert ledger.latest["code-2"]["traceId"] == f"{2:032x}"
    for personal in ("user-0", profile(0)["phone"][1:], "code-1"):
        assert personal.encode() not in collector.received


@pytest.mark.parametrize(
    ("variables", "names"),
    [
        ({"SERVICE_NAME": "a"}, []),
        ({"EXPORTER_OTLP_TRACES_ENDPOINT": "x"}, ["otlp_proto_http"]),
        ({"EXPORTER_OTLP_ENDPOINT": "x", "EXPORTER_OTLP_PROTOCOL": "grpc"}, ["otlp_proto_grpc"]),
        ({"EXPORTER_OTLP_ENDPOINT": "x", "TRACES_EXPORTER": "none"}, []),
        ({"EXPORTER_OTLP_ENDPOINT": "x", "SDK_DISABLED": "TRUE"}, []),
        ({"TRACES_EXPORTER": "console, otlp"}, ["console", "otlp_proto_http"]),
    ],
)
def test_the_standard_variables_choose_the_exporters(variables, names):
    assert exporter_names({f"OTEL_{name}": value for name, value in variables.items()}) == names


def test_a_worker_imports_no_extra_that_it_does_not_use():
    script = "import sys, app.worker; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"opentelemetry.sdk", "fastavro", "google.protobuf"} & set(modules)
