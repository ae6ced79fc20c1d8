"""OpenTelemetry spans. Only `app/tracing.py` imports this, and only when they are turned on.

    the producer's span
    ├── deferred, suppressed, …       a status of the notification as a whole
    └── route                         one delivery, from its submission until it was routed
        ├── attempt                   from its intent until the provider's answer
        │   └── call
        └── deferred, sent, …         each later status

A delivery moves between workers and may wait for days, so no span stays open. The id of `route` is
made from the delivery's, and any worker can name it as a parent. Spans hold ids and fixed words,
and nothing of a person: no user id, idempotency key, address, text or variable.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import SpanContext, SpanKind, StatusCode, TraceFlags

from agents.providers.base import DeliveryError
from schemas.deliveries import NotificationMeta
from schemas.status import StatusEvent
from schemas.times import now_ms

_NS_PER_MS = 1_000_000
_FAILURES = frozenset({"failed", "bounced", "rejected", "expired", "unknown"})


class _Ids(RandomIdGenerator):
    """The SDK takes no id from its caller, so the next span's are left here."""

    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        chosen, self.span_id = self.span_id, 0
        return chosen or super().generate_span_id()


class Tracer:
    def __init__(self, resource: Resource) -> None:
        self._ids = _Ids()
        self.provider = TracerProvider(resource=resource, id_generator=self._ids)
        self._tracer = self.provider.get_tracer("belfry")

    def status(self, about: NotificationMeta, event: StatusEvent) -> None:
        """Call it once the event is committed."""
        delivery_id, end_ms = event.delivery_id, now_ms()
        attributes = _attributes(
            about,
            delivery_id=delivery_id,
            channel=event.channel,
            provider=event.provider,
            status=event.status,
            reason=event.reason,
        )
        name, kind, start_ms = str(event.status), SpanKind.INTERNAL, end_ms
        if delivery_id and event.event_id == f"{delivery_id}.0":
            name, kind, start_ms = "route", SpanKind.CONSUMER, min(about.submitted_ms, end_ms)
            parent, self._ids.span_id = self._producer(about), _hashed(delivery_id, 8)
        else:
            parent = self._route(about, delivery_id) if delivery_id else self._producer(about)
        span = self._tracer.start_span(name, parent, kind, attributes, None, start_ms * _NS_PER_MS)
        self._ids.span_id = 0
        if event.status in _FAILURES:
            span.set_status(StatusCode.ERROR, event.reason)
        span.end(end_ms * _NS_PER_MS)

    @contextmanager
    def attempt(
        self, about: NotificationMeta, delivery_id: str, provider: str, number: int, since_ms: int
    ) -> Iterator[None]:
        """Enter it for the provider's call. `since_ms` is when the call was decided on."""
        attributes = _attributes(about, delivery_id=delivery_id, provider=provider, attempt=number)
        parent, start = self._route(about, delivery_id), self._tracer.start_span
        attempt = start("attempt", parent, attributes=attributes, start_time=since_ms * _NS_PER_MS)
        within = trace.set_span_in_context(attempt)
        call = start("call", within, SpanKind.CLIENT, attributes, None, now_ms() * _NS_PER_MS)
        try:
            # An exception's text may quote an address.
            with trace.use_span(call, record_exception=False, set_status_on_exception=False):
                yield
        except Exception as error:
            for span in (attempt, call):
                span.set_attribute("error.type", type(error).__name__)
                span.set_status(
                    StatusCode.ERROR, error.code if isinstance(error, DeliveryError) else None
                )
            raise
        finally:
            for span in (call, attempt):
                span.end(now_ms() * _NS_PER_MS)

    def _producer(self, about: NotificationMeta) -> Context:
        """With no `traceparent`, the notification has a trace of its own."""
        if not about.traceparent:
            self._ids.trace_id = _hashed(about.id, 16)
            return Context()
        _, trace_id, span_id, flags = (int(part, 16) for part in about.traceparent.split("-"))
        return _context(trace_id, span_id, TraceFlags(flags))

    def _route(self, about: NotificationMeta, delivery_id: str) -> Context:
        """The standard samplers go by the parent and the trace id, so all workers agree."""
        producer = self._producer(about)
        given = trace.get_current_span(producer).get_span_context().trace_id
        trace_id = given or self._ids.trace_id
        decision = self.provider.sampler.should_sample(producer, trace_id, "route").decision
        flags = TraceFlags(TraceFlags.SAMPLED if decision is Decision.RECORD_AND_SAMPLE else 0)
        return _context(trace_id, _hashed(delivery_id, 8), flags)


def _context(trace_id: int, span_id: int, flags: TraceFlags) -> Context:
    span = trace.NonRecordingSpan(SpanContext(trace_id, span_id, True, flags))
    return trace.set_span_in_context(span, Context())


def _hashed(an_id: str, size: int) -> int:
    return int.from_bytes(blake2b(an_id.encode(), digest_size=size).digest())


def _attributes(about: NotificationMeta, **more: str | int | None) -> dict[str, str | int]:
    # Until a request is admitted, its template's id is only what its caller wrote.
    template_id = about.template_version and about.template_id
    facts = {"notification_id": about.id, "template_id": template_id, "priority": about.priority}
    return {f"belfry.{name}": value for name, value in (facts | more).items() if value}
