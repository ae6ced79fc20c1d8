"""Stores a delivery for later, or ends it. `states.py` says which transitions are allowed.

Invariant: a delivery that is `queued` is in exactly one topic and no table. In any other state it
is in `DELIVERIES`, with a timer set for it. So it can be neither lost nor handled twice.
"""

from agents.channels import queue_of
from agents.delivery import letters, states
from agents.routing import fallback
from agents.unit_of_work import UnitOfWork
from schemas.deliveries import Delivery
from schemas.ids import id_key
from schemas.status import Status, Why
from tables.notifications import DELIVERIES, RECEIPT_TIMERS, send_timers


def defer(
    uow: UnitOfWork,
    delivery: Delivery,
    due_ms: int,
    why: Why | None,
    detail: str | None = None,
    event: states.Event = "defer",
) -> None:
    """Have the sender look again at `due_ms`. The same reason twice running is reported once."""
    key, is_news = id_key(delivery.id), why is not None and why != delivery.waiting_for
    due_ms = min(due_ms, delivery.deadline_ms)
    # One that is only being deferred again needs no more than a new timer.
    if is_news or delivery.state != "waiting" or delivery.due_ms > uow.now_ms:
        states.advance(delivery, event)
        delivery.due_ms = due_ms
        if why and is_news:
            delivery.waiting_for = why
            uow.report_delivery(delivery, "deferred", why, detail)
        uow.batch.put(DELIVERIES, key, delivery)
    uow.batch.wake(send_timers(queue_of(delivery)), due_ms, key)


def hold(uow: UnitOfWork, delivery: Delivery, why: Why | None) -> None:
    """Store one that has joined a line of the backlog. Its only timer is for its deadline."""
    states.advance(delivery, "defer")
    if why and why != delivery.waiting_for:
        delivery.waiting_for, delivery.due_ms = why, 0  # Nobody knows when it will go.
        uow.report_delivery(delivery, "deferred", why)
    key, delivery.due_ms = id_key(delivery.id), delivery.deadline_ms
    uow.batch.put(DELIVERIES, key, delivery)
    uow.batch.wake(send_timers(queue_of(delivery)), delivery.deadline_ms, key)


def await_receipt(uow: UnitOfWork, delivery: Delivery, until_ms: int) -> None:
    """Store it as it is, and have the receipts agent look again at `until_ms`."""
    key, delivery.due_ms = id_key(delivery.id), until_ms
    uow.batch.put(DELIVERIES, key, delivery)
    uow.batch.wake(RECEIPT_TIMERS, until_ms, key)


def end(
    uow: UnitOfWork, delivery: Delivery, status: Status, why: Why, detail: str | None = None
) -> None:
    """Report its final status, and close it."""
    uow.report_delivery(delivery, status, why, detail)
    close(uow, delivery, has_failed=status in ("failed", "bounced", "suppressed"))


def close(uow: UnitOfWork, delivery: Delivery, *, has_failed: bool = False) -> None:
    """Remove one whose last status has been reported. If it failed, the next channel may go."""
    if delivery.state != "queued":
        uow.batch.delete(DELIVERIES, id_key(delivery.id))
    if delivery.has_fallback:
        fallback.note_end(uow, delivery, has_failed=has_failed)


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
    """End it with a dead letter, unless another channel is to take over."""
    is_lost = status != "failed" or fallback.is_last_resort(uow, delivery)
    end(uow, delivery, status, why, detail or (delivery.errors[-1][1] if delivery.errors else None))
    if is_lost:
        letters.for_delivery(uow, delivery, why)
