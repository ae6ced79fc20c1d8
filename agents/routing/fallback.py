"""Moves a notification to its next channel, once every delivery on this one has failed.

Invariant: while a notification's stage is `fallback`, `awaited` lists its deliveries that have not
ended. It moves on only when that is empty or they are all withdrawn, so a user is never reached on
two channels by one fallback.
"""

from agents.channels import get_channel
from agents.controls import TemplateUnreadable
from agents.routing import dispatch
from agents.routing.notification import close, reopen, store
from agents.unit_of_work import UnitOfWork
from schemas.deliveries import Delivery
from schemas.ids import id_key
from tables.notifications import DELIVERIES, MARKS, PENDING, Mark, PendingNotification

_CALL_TIMEOUT_MS = 500
# The event number for a delivery that is still in a topic, where its own count cannot be read.
_LAST_EVENT = 999_999


def note_end(uow: UnitOfWork, delivery: Delivery, *, has_failed: bool) -> None:
    """One delivery that ends without failing settles the notification."""
    key = id_key(delivery.about.id)
    pending = uow.batch.get(PENDING, key)
    if not pending or delivery.id not in pending.awaited:
        return
    pending.awaited.remove(delivery.id)
    if not has_failed:
        close(uow, pending)
    elif pending.awaited:
        uow.batch.put(PENDING, key, pending)
    else:
        _move_on(uow, pending)


def is_last_resort(uow: UnitOfWork, delivery: Delivery) -> bool:
    """Whether no other channel would take over if this delivery failed."""
    if not delivery.has_fallback:
        return True
    pending = uow.batch.get(PENDING, id_key(delivery.about.id))
    return bool(pending and not _has_another_channel(uow, pending))


def time_out(uow: UnitOfWork, pending: PendingNotification) -> None:
    """`fallback_after` has passed. What is unsent is withdrawn, so that one channel is used."""
    batch, keys = uow.batch, list(map(id_key, pending.awaited))
    stored = batch.load(DELIVERIES, keys)
    states = {delivery.state for delivery in stored.values()}
    if "sent" in states or 0 < pending.expires_ms <= uow.now_ms:
        return  # `note_end` will hear how it ends.
    if not _has_another_channel(uow, pending):
        return  # A slow channel is better than none.
    if states - {"waiting"}:  # A call is in flight, and its outcome decides.
        pending.due_ms = uow.now_ms + _CALL_TIMEOUT_MS
        store(uow, pending)
        return
    for delivery_id, key in zip(pending.awaited, keys, strict=True):
        if delivery := stored.get(key):
            batch.delete(DELIVERIES, key)
        else:  # Still in a topic, where its sender will drop it.
            assert pending.channel
            delivery = Delivery(
                delivery_id, pending.about, pending.channel, "", None, 0, _LAST_EVENT
            )
            batch.put(MARKS, key, Mark("fell_back"))
        uow.report_delivery(delivery, "cancelled", "fell_back")
    pending.awaited = []
    _move_on(uow, pending)


def _has_another_channel(uow: UnitOfWork, pending: PendingNotification) -> bool:
    try:
        notification = reopen(uow, pending)
    except TemplateUnreadable:
        return True  # The router will wait for it.
    channels = map(get_channel, notification.request.channels or ())
    return any(dispatch.can_reach(uow, notification, each) for each in channels)


def _move_on(uow: UnitOfWork, pending: PendingNotification) -> None:
    pending.stage, pending.due_ms = "route", uow.now_ms
    uow.report(pending, "queued", "falling_back")
    store(uow, pending)
