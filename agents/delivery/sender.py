"""Hands deliveries to providers. One definition serves all nine channel topics.

The intent is committed first, with a lease. The call comes after the commit, and its outcome
comes back as a receipt.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial

from agents.delivery import lifecycle, recheck
from agents.delivery.dispatcher import Call, Outlet
from agents.delivery.receipt_rules import is_repeatable
from agents.routing import dispatch
from agents.runtime.agent import Lane
from agents.runtime.batch import Batch
from agents.unit_of_work import BULK_TABLES, Context, DeliveryAgent, Desk
from schemas.addresses import fingerprint
from schemas.content import Channel, Priority
from schemas.deliveries import Delivery
from schemas.errors import Invalid
from schemas.ids import ID_LENGTH, id_key
from schemas.stored import unpacker
from schemas.topics import CHANNEL_TOPICS
from tables.notifications import DELIVERIES, MARKS, RECEIPT_TIMERS, SEND_TIMERS

_NOTIFICATION_KEY_BYTES = 4 + ID_LENGTH


class Send(DeliveryAgent[Delivery]):
    decode_all = staticmethod(unpacker(Delivery))

    def __init__(self, context: Context, channel: Channel, priority: Priority) -> None:
        super().__init__(context)
        self.source, self.timers = CHANNEL_TOPICS[channel, priority], SEND_TIMERS[channel, priority]
        self.lane = Lane.URGENT if priority == "transactional" else Lane.BULK
        if self.lane is Lane.BULK:
            self.tables = (*self.tables, *BULK_TABLES)
        # Its calls start only after the commit, and a provider should not stand idle.
        self.linger_s = 0.1 if self.lane is Lane.BULK else None
        self._channel, self._priority = channel, priority

    def room(self) -> int:
        return self.context.gateway.room(self._channel, self._priority, self.batch_size)

    def is_held(self) -> bool:
        return self.context.gateway.is_limiting(self._channel, self._priority)

    def on_records(self, batch: Batch, items: list[Delivery]) -> None:
        self._send(batch, {id_key(delivery.id): delivery for delivery in items})

    def on_timers(self, batch: Batch, keys: list[bytes]) -> None:
        stored = batch.load(DELIVERIES, keys).items()
        self._send(
            batch, {k: d for k, d in stored if d.state == "waiting" and d.due_ms <= batch.now_ms}
        )

    def on_invalid(self, batch: Batch, raw: bytes, error: Invalid) -> bytes:
        with suppress(Invalid), Desk(self.context, batch) as desk:
            lifecycle.give_up(desk, self.decode_all([raw])[0], "failed", "internal_error")
        return b""  # It may hold a secret.

    def _send(self, batch: Batch, deliveries: dict[bytes, Delivery]) -> None:
        gateway, now_ms = self.context.gateway, batch.now_ms
        marks = batch.load(MARKS, _mark_keys(deliveries))
        if self._priority == "marketing":
            _note_late_suppressions(batch, deliveries.values())
        calls: defaultdict[Outlet, list[Call]] = defaultdict(list)
        batch.if_dropped(partial(_release, calls))
        intents = {}
        with Desk(self.context, batch) as desk:
            desk.fetch_users(delivery.about.user_id for delivery in deliveries.values())
            if self._priority == "marketing":
                desk.fetch_allowances(delivery.about.user_id for delivery in deliveries.values())
            for key, delivery in deliveries.items():
                if key in marks:  # It has fallen back, and the router has said so.
                    continue
                message = recheck.prepare(desk, delivery, marks.get(key[:_NOTIFICATION_KEY_BYTES]))
                if not message:
                    continue
                outlet = gateway.choose(delivery, self._priority)
                if not outlet or not outlet.room(self._priority):
                    recheck.put_off(desk, delivery, None if outlet else "provider_unavailable")
                    continue
                if not dispatch.within_cap(desk, delivery):
                    lifecycle.conclude(desk, delivery, "suppressed", "frequency_cap")
                    continue
                needs_mark = not is_repeatable(delivery, collapses=outlet.provider.collapses)
                call = outlet.reserve(message, batch.partition, now_ms, needs_mark=needs_mark)
                calls[outlet].append(call)
                intents[key] = _intend(delivery, outlet, call)
                batch.wake(RECEIPT_TIMERS, call.lease_ms, key)
        if intents:
            batch.put_all(DELIVERIES, intents)
        for outlet, own in calls.items():
            batch.after_commit(partial(outlet.submit, own))


def _mark_keys(deliveries: dict[bytes, Delivery]) -> Collection[bytes]:
    keys = {key[:_NOTIFICATION_KEY_BYTES] for key in deliveries}
    return keys.union(key for key, delivery in deliveries.items() if delivery.has_fallback)


def _note_late_suppressions(batch: Batch, deliveries: Iterable[Delivery]) -> None:
    """No profile tells these of a STOP or an unsubscribe that came during their wait."""
    if direct := [(fingerprint(each.address), each) for each in deliveries if each.direct]:
        marks = batch.load(MARKS, [key for key, _ in direct])
        for key, delivery in direct:
            if mark := marks.get(key):
                delivery.suppressed |= mark.kind == "suppressed"
                delivery.unsubscribed |= mark.kind == "unsubscribed"


def _intend(delivery: Delivery, outlet: Outlet, call: Call) -> Delivery:
    delivery.state, delivery.due_ms, delivery.waiting_for = "calling", call.lease_ms, None
    delivery.needs_mark = call.needs_mark
    delivery.attempt += 1
    delivery.attempts += 1
    delivery.provider, delivery.receipt_expected = outlet.name, outlet.provider.sends_receipts
    delivery.possible_duplicate = bool(delivery.doubted)
    return delivery


def _release(calls: dict[Outlet, list[Call]]) -> None:
    for outlet, own in calls.items():
        outlet.release(own)
