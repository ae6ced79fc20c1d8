"""A call to a provider, from its intent to its outcome, and what runs it."""

from collections import defaultdict
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager
from typing import Any, Protocol

from msgspec import Struct

from agents.delivery.endpoint_limits import Place
from agents.providers import base
from schemas.deliveries import Receipt, StartMark


class CallRunner(Protocol):
    """The event loop, or the simulator's stand-in for it."""

    def now_ms(self) -> int: ...
    def monotonic_ms(self) -> int: ...
    def spawn(self, work: Coroutine[Any, Any, None]) -> None: ...
    def later(self, delay_ms: int, action: Callable[[], None]) -> None: ...
    def report(self, receipt: Receipt) -> None: ...

    def mark(self, marks: list[tuple[int, StartMark]], then: Callable[[bool], None]) -> None:
        """Write each to its partition, and then say whether Kafka has them all."""

    @property
    def reporting_late(self) -> bool:
        """Whether outcomes are known here that may not have reached their topic."""


class ProviderCall(Struct, gc=False):
    message: base.Message
    partition: int
    start_by_ms: int
    lease_ms: int
    is_probe: bool
    needs_mark: bool
    is_decisive: bool
    """False if the token may be another provider's, so that a refusal says nothing of our setup."""
    place: Place | None
    """What it holds of the provider's `endpoints`."""
    span: AbstractContextManager[None] | None = None


def start_marks(calls: list[ProviderCall]) -> list[tuple[int, StartMark]]:
    """The marks that name these calls, each with its partition."""
    ids = defaultdict[tuple[int, int], list[str]](list)
    for call in calls:
        ids[call.partition, call.lease_ms].append(call.message.delivery_id)
    return [(partition, StartMark(lease_ms, own)) for (partition, lease_ms), own in ids.items()]
