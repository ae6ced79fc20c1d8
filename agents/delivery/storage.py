"""The one way that a delivery is stored for later: always with a timer, so that none is lost."""

from agents.channels import queue_of
from agents.unit_of_work import UnitOfWork
from schemas.deliveries import Delivery
from schemas.ids import id_key
from tables.notifications import DELIVERIES, RECEIPT_TIMERS, send_timers


def store_until(uow: UnitOfWork, delivery: Delivery, due_ms: int) -> None:
    """At `due_ms` its sender looks at it if it is waiting, and otherwise the receipts agent."""
    key, delivery.due_ms = id_key(delivery.id), due_ms
    timers = send_timers(queue_of(delivery)) if delivery.state == "waiting" else RECEIPT_TIMERS
    uow.batch.put(DELIVERIES, key, delivery)
    uow.batch.wake(timers, due_ms, key)
