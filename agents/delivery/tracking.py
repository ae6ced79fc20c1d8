"""Reports that a message was opened or clicked, which may be weeks after its delivery has ended.

Nothing is kept for this. The event is copied from the delivery's history, which is built in the
background, so each report is a timer that is set again until the history shows the message sent.
"""

from typing import cast

from msgspec.structs import replace

from agents.runtime.batch import Batch
from agents.unit_of_work import UnitOfWork
from schemas.deliveries import Receipt
from schemas.ids import id_key
from schemas.status import Status
from schemas.times import as_datetime, epoch_ms
from tables.history import HISTORY, events_of
from tables.notifications import MARKS, RECEIPT_TIMERS, Mark

OUTCOMES = ("opened", "clicked")
TIMER_SUFFIX = b" tracked"
"""Tells these timers from the receipts agent's others, whose keys end with a delivery's id."""
_FIRST_WAIT_MS, _TRIES = 250, 14  # About an hour in all.
_WENT_OUT = ("sent", "delivered")


def note(batch: Batch, receipt: Receipt) -> None:
    _wake(batch, receipt.delivery_id, receipt.outcome, tries=0)


def on_timer(uow: UnitOfWork, key: bytes) -> None:
    delivery_id, status, tries, _ = key[4:].decode().split()
    batch = uow.batch
    history = events_of(batch, delivery_id.partition("-")[0]) if batch.has(HISTORY) else []
    own = [each for each in history if each.delivery_id == delivery_id]
    # The mark stands in for the event until the history has it.
    mark_key = id_key(delivery_id) + f" {status}".encode()
    if batch.get(MARKS, mark_key) or any(each.status == status for each in own):
        return
    if not (sent := next((each for each in reversed(own) if each.status in _WENT_OUT), None)):
        if int(tries) < _TRIES:
            _wake(batch, delivery_id, status, int(tries) + 1)
        return
    if uow.controls.predates_erasure(sent.user_id or "", epoch_ms(sent.submitted_at or sent.at)):
        return
    event = replace(sent, event_id=f"{delivery_id}.{status}", at=as_datetime(uow.now_ms))
    event.status, event.reason = cast(Status, status), "receipt"
    event.segments = event.price = None  # They were counted when it was sent.
    uow.events.append(event)
    if event.campaign_id and event.channel:
        uow.campaign_counts.move(event.campaign_id, event.channel, None, event.status)
    batch.put(MARKS, mark_key, Mark("reached"))


def _wake(batch: Batch, delivery_id: str, status: str, tries: int) -> None:
    key = id_key(delivery_id) + f" {status} {tries}".encode() + TIMER_SUFFIX
    batch.wake(RECEIPT_TIMERS, batch.now_ms + (_FIRST_WAIT_MS << tries), key)
