"""Stores a delivery for later, or ends it. `states.py` says which transitions are allowed.

Invariant: a delivery that is `queued` is in exactly one topic and no table. In any other state it
is in `DELIVERIES`, with a timer set for it. So it can be neither lost nor handled twice.
"""

from agents.channels import queue_of
from agents.delivery import letters, states
from agents.delivery.storage import store_until
from agents.routing import steps
from agents.unit_of_work import UnitOfWork
from schemas.deliveries import Delivery
from schemas.ids import id_key
from schemas.status import Status, Why
from tables.notifications import DELIVERIES, send_timers


def defer(
    uow: UnitOfWork,
    delivery: Delivery,
    due_ms: int,
    why: Why | None,
    detail: str | None = None,
    event: states.Event = "defer",
) -> None:
    """Have the sender look again at `due_ms`. The same reason twice running is reported once."""
    is_news = why is not None and why != delivery.waiting_for
    due_ms = min(due_ms, delivery.deadline_ms)
    if not is_news and delivery.state == "waiting" and delivery.due_ms <= uow.now_ms:
        # It is only being deferred again, and needs no more than a new timer.
        uow.batch.wake(send_timers(queue_of(delivery)), due_ms, id_key(delivery.id))
        return
    states.advance(delivery, event)
    if why and is_news:
        delivery.waiting_for, delivery.due_ms = why, due_ms
        uow.report_delivery(delivery, "deferred", why, detail)
    store_until(uow, delivery, due_ms)


def hold(uow: UnitOfWork, delivery: Delivery, why: Why | None) -> None:
    """Store one that has joined a line of the backlog. Its only timer is for its deadline."""
    states.advance(delivery, "defer")
    if why and why != delivery.waiting_for:
        delivery.waiting_for, delivery.due_ms = why, 0  # Nobody knows when it will go.
        uow.report_delivery(delivery, "deferred", why)
    store_until(uow, delivery, delivery.deadline_ms)


def end(
    uow: UnitOfWork, delivery: Delivery, status: Status, why: Why, detail: str | None = None
) -> None:
    """Report its final status, and close it."""
    uow.report_delivery(delivery, status, why, detail)
    close(uow, delivery, status, why)


def close(
    uow: UnitOfWork, delivery: Delivery, status: Status = "sent", why: Why = "accepted_by_provider"
) -> None:
    """Remove one whose last status has been reported. Later steps hear what that was."""
    if delivery.state != "queued":
        uow.batch.delete(DELIVERIES, id_key(delivery.id))
    if delivery.has_fallback:
        steps.note_end(uow, delivery, status, why)


def expire(uow: UnitOfWork, delivery: Delivery) -> None:
    """End one whose deadline has passed. It is a dead letter unless only its TTL stopped it."""
    if not delivery.has_ttl:
        dead_letter(uow, delivery, "failed", "deadline_passed")
    elif delivery.errors:
        dead_letter(uow, delivery, "expired", "ttl_passed")
    else:
        end(uow, delivery, "expired", "ttl_passed")


def dead_letter(
    uow: UnitOfWork, delivery: Delivery, status: Status, why: Why, detail: str | None = None
) -> None:
    """End it with a dead letter, unless a later step is to take over."""
    is_lost = status != "failed" or steps.is_last_resort(uow, delivery)
    end(uow, delivery, status, why, detail or (delivery.errors[-1][1] if delivery.errors else None))
    if is_lost:
        letters.for_delivery(uow, delivery, why)
