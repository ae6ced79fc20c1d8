"""How a delivery waits, and how it ends."""

from agents.delivery import letters
from agents.routing import fallback
from agents.unit_of_work import Desk
from schemas.deliveries import Delivery
from schemas.ids import id_key
from schemas.status import Status, Why
from tables.notifications import DELIVERIES, SEND_TIMERS


def wait(
    desk: Desk, delivery: Delivery, due_ms: int, why: Why | None, detail: str | None = None
) -> None:
    """Have the sender look again at `due_ms`. The same reason twice running is reported once."""
    key, is_news = id_key(delivery.id), why is not None and why != delivery.waiting_for
    # One that is only being put off again needs no more than a new timer.
    if is_news or delivery.state != "waiting":
        delivery.state, delivery.due_ms = "waiting", min(due_ms, delivery.deadline_ms)
        if why and is_news:
            delivery.waiting_for = why
            desk.report_delivery(delivery, "deferred", why, detail)
        desk.batch.put(DELIVERIES, key, delivery)
    timers = SEND_TIMERS[delivery.channel, delivery.about.priority]
    desk.batch.wake(timers, min(due_ms, delivery.deadline_ms), key)


def conclude(
    desk: Desk, delivery: Delivery, status: Status, why: Why, detail: str | None = None
) -> None:
    desk.report_delivery(delivery, status, why, detail)
    close(desk, delivery, has_failed=status in ("failed", "bounced", "suppressed"))


def close(desk: Desk, delivery: Delivery, *, has_failed: bool = False) -> None:
    if delivery.state != "queued":
        desk.batch.delete(DELIVERIES, id_key(delivery.id))
    if delivery.has_fallback:
        fallback.note_end(desk, delivery, has_failed=has_failed)


def run_out(desk: Desk, delivery: Delivery) -> None:
    """Its deadline has passed."""
    if not delivery.has_ttl:
        give_up(desk, delivery, "failed", "deadline_passed")
    elif delivery.errors:
        give_up(desk, delivery, "expired", "ttl_passed")
    else:
        conclude(desk, delivery, "expired", "ttl_passed")


def give_up(
    desk: Desk, delivery: Delivery, status: Status, why: Why, detail: str | None = None
) -> None:
    """End it with a dead letter, unless another channel is to take over."""
    is_lost = status != "failed" or fallback.is_last_resort(desk, delivery)
    conclude(
        desk, delivery, status, why, detail or (delivery.errors[-1][1] if delivery.errors else None)
    )
    if is_lost:
        letters.for_delivery(desk, delivery, why)
