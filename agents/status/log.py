"""Logs committed status events: the failures, or at debug level all of them."""

import logging
from collections.abc import Callable, Iterable

from schemas.status import StatusEvent

log = logging.getLogger(__name__)

# An outage fails thousands a second. The status topic has them all.
FAILURES_PER_SECOND = 10
_FAILURES = frozenset({"failed", "bounced", "unknown"})


class StatusLog:
    def __init__(self, clock: Callable[[], int]) -> None:
        self._clock = clock
        self._second = self._room = self._skipped = 0

    def write(self, events: list[StatusEvent], statuses: Iterable[object]) -> None:
        """`statuses` are those that occur in `events`."""
        if log.isEnabledFor(logging.DEBUG):
            for event in events:
                _write(event)
        elif not _FAILURES.isdisjoint(statuses):
            self._write_some([event for event in events if event.status in _FAILURES])

    def _write_some(self, failures: list[StatusEvent]) -> None:
        if (second := self._clock() // 1000) != self._second:
            self._second, self._room = second, FAILURES_PER_SECOND
        shown = failures[: self._room]
        for event in shown:
            _write(event, self._skipped)
            self._skipped = 0
        self._room -= len(shown)
        self._skipped += len(failures) - len(shown)


def _write(event: StatusEvent, skipped: int = 0) -> None:
    # No user id or idempotency key: some teams make those from addresses.
    fields = {
        "notificationId": event.notification_id,
        "deliveryId": event.delivery_id,
        "traceId": event.trace_id,
        "status": event.status,
        "reason": event.reason,
        "channel": event.channel,
        "provider": event.provider,
        "providerCode": event.provider and event.detail,
        "attempts": event.attempts,
        "templateId": event.template_id,
        "campaignId": event.campaign_id,
        "skipped": skipped,
    }
    log.log(
        logging.WARNING if event.status in _FAILURES else logging.DEBUG,
        "Notification %s: %s (%s)",
        event.notification_id,
        event.status,
        event.reason,
        extra={"fields": {name: value for name, value in fields.items() if value}},
    )
