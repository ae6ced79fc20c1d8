"""Turns on OpenTelemetry if the standard variables ask for it. Otherwise nothing is imported."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agents.tracing import Tracer

log = logging.getLogger(__name__)


def exporter_names(environ: Mapping[str, str]) -> list[str]:
    """The entry points of the exporters that the variables choose."""

    def otlp(setting: str) -> str:
        general = environ.get(f"OTEL_EXPORTER_OTLP_{setting}", "")
        return environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{setting}") or general

    if environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return []
    chosen = environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if otlp("ENDPOINT") else "none")
    by_protocol = "otlp_proto_grpc" if otlp("PROTOCOL") == "grpc" else "otlp_proto_http"
    names = [name.strip().lower() for name in chosen.split(",")]
    return [by_protocol if name == "otlp" else name for name in names if name != "none"]


@contextmanager
def open_tracer() -> Iterator[Tracer | None]:
    """A platform may set the variables for every service, so a missing exporter only warns."""
    if not (names := exporter_names(os.environ)):
        yield None
        return
    from importlib.metadata import entry_points

    exporters = entry_points(group="opentelemetry_traces_exporter")
    if missing := set(names) - exporters.names:
        log.warning(
            "Tracing is off, because the exporter %s is not installed. For OTLP over HTTP: "
            "pip install 'belfry[otel]'",
            min(missing),
        )
        yield None
        return
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    from agents.tracing import Tracer

    tracer = Tracer(
        Resource.create({"service.name": "belfry"}).merge(OTELResourceDetector().detect())
    )
    for name in names:
        tracer.provider.add_span_processor(BatchSpanProcessor(exporters[name].load()()))
    try:
        yield tracer
    finally:
        tracer.provider.shutdown()
