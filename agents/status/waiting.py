"""What is known of notifications that wait in a table, whether or not the history has them.

The history keeps 30 days, and a notification may wait for a year.
"""

from collections import defaultdict
from itertools import islice

from agents.unit_of_work import UnitOfWork
from schemas.status import StatusEvent
from tables.notifications import DELIVERIES, PENDING

_MOST = 5000


def latest_events(uow: UnitOfWork, prefix: bytes) -> dict[str, list[StatusEvent]]:
    """By id, for the notifications under this key prefix. Call it only in a read-only batch."""
    for _, pending in islice(uow.batch.scan(PENDING, prefix), _MOST):
        if pending.stage != "fallback":
            why = pending.waiting_for
            pending.events = max(0, pending.events - 1)
            uow.report(pending, "deferred" if why else "queued", why or "accepted")
    for _, delivery in islice(uow.batch.scan(DELIVERIES, prefix), _MOST):
        if delivery.state == "waiting" and delivery.waiting_for:
            delivery.events -= 1
            uow.report_delivery(delivery, "deferred", delivery.waiting_for)
    events = defaultdict[str, list[StatusEvent]](list)
    for event in uow.events:
        events[event.notification_id or ""].append(event)
    return events
