"""Puts a delivery off until later, or ends it with a status and perhaps a dead letter."""

from agents.channels import queue_of
from agents.delivery import letters
from agents.routing import fallback
from agents.unit_of_work import UnitOfWork
from schemas.deliveries import Delivery
from schemas.ids import id_key
from schemas.status import Status, Why
from tables.notifications import DELIVERIES, send_timers


def defer(
    uow: UnitOfWork, delivery: Delivery, due_ms: int, why: Why | None, detail: str | None = None
) -> None:
    """Have the sender look again at `due_ms`. The same reason twice running is reported once."""
    key, is_news = id_key(delivery.id), why is not None and why != delivery.waiting_for
    # One that is only being put off again needs no more than a new timer.
    if is_news or delivery.state != "waiting":
        delivery.state, delivery.due_ms = "waiting", min(due_ms, delivery.deadline_ms)
        if why and is_news:
            delivery.waiting_for = why
            uow.report_delivery(delivery, "deferred", why, detail)
        uow.batch.put(DELIVERIES, key, delivery)
    timers = send_timers(queue_of(delivery))
    uow.batch.wake(timers, min(due_ms, delivery.deadline_ms), key)


def end(
    uow: UnitOfWork, delivery: Delivery, status: Status, why: Why, detail: str | None = None
) -> None:
    uow.report_delivery(delivery, status, why, detail)
    close(uow, delivery, has_failed=status in ("failed", "bounced", "suppressed"))


def close(uow: UnitOfWork, delivery: Delivery, *, has_failed: bool = False) -> None:
    if delivery.state != "queued":
        uow.batch.delete(DELIVERIES, id_key(delivery.id))
    if delivery.has_fallback:
        fallback.note_end(uow, delivery, has_failed=has_failed)


def expire(uow: UnitOfWork, delivery: Delivery) -> None:
    """Its deadline has passed."""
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
