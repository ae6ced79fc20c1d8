"""What is wrong on this worker now. The log, the metrics, the dashboard and `/readyz` read it."""

import logging
import traceback
from math import inf
from time import monotonic
from typing import Literal

from msgspec import Struct

from schemas.times import now_ms

log = logging.getLogger(__name__)

FaultKind = Literal[
    "agent_paused", "effect_failed", "template_unreadable", "no_public_url", "consent_behind",
    "kafka_failing", "kafka_slow", "group_refused", "topic_refused", "records_skipped",
    "state_rebuilt", "clock_skew", "settings_differ", "document_fault", "source_waiting",
]  # fmt: skip

EVENT_S = 600
"""How long something that happened once stays on show, so that an alert rule sees it.

It is also longer than a held message goes without being looked at, and its fault reported again.
"""


class Fault(Struct, rename="camel"):
    kind: FaultKind
    subject: str
    cause: str
    """A sentence for an operator. It quotes no address, token or message."""
    since_ms: int
    blocks_codes: bool


class Faults:
    """A fault is logged when it begins or its cause changes, however often it is reported."""

    def __init__(self) -> None:
        self.skipped = 0
        """Offsets of inputs that were gone before they could be read."""
        self._faults: dict[tuple[FaultKind, str], tuple[Fault, float]] = {}

    def report(
        self,
        kind: FaultKind,
        subject: str,
        cause: str,
        *,
        for_s: float = inf,
        blocks_codes: bool = False,
    ) -> None:
        """It stands until it is cleared, or for `for_s` unless it is reported again."""
        now = monotonic()
        known, ends_at = self._faults.get((kind, subject), (None, 0))
        known = known if ends_at > now else None
        if not known or known.cause != cause:
            log.error("%s", cause, extra={"fields": {"fault": kind, "subject": subject}})
        fault = Fault(kind, subject, cause, known.since_ms if known else now_ms(), blocks_codes)
        self._faults[kind, subject] = fault, now + for_s

    def clear(self, kind: FaultKind, subject: str) -> None:
        if (kind, subject) in self._faults:
            del self._faults[kind, subject]
            log.info("Resolved: %s %s", kind, subject)

    def active(self) -> list[Fault]:
        now = monotonic()
        for key in [key for key, (_, ends_at) in self._faults.items() if ends_at <= now]:
            self.clear(*key)
        return [fault for fault, _ in self._faults.values()]


def error_summary(error: Exception) -> str:
    """An exception's text can quote a secret, so only its type and place are given."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {frame.name}, line {frame.lineno}"
