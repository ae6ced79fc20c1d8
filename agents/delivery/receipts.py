"""Applies what became of each call, and settles the calls of which nothing was heard."""

from functools import cache, partial
from random import random

from agents.delivery import letters, lifecycle, receipt_rules, retry
from agents.routing import dispatch, fallback
from agents.runtime.agent import Lane
from agents.runtime.batch import Batch
from agents.unit_of_work import DeliveryAgent, Desk
from agents.users import profiles, updates
from schemas.addresses import SuppressionReason, fingerprint
from schemas.deliveries import Delivery, Outcome, Receipt, StartMark
from schemas.ids import id_key
from schemas.messages import AddressChange
from schemas.status import Status, Why
from schemas.stored import unpacker
from schemas.times import DAY_MS, HOUR_MS, SECOND_MS
from schemas.topics import ADDRESS_CHANGES, DELIVERY_RECEIPTS
from tables.addresses import address_hash
from tables.notifications import (
    DELIVERIES,
    RECEIPT_TIMERS,
    START_MARKS,
    start_mark_key,
    start_mark_prefix,
)

# How long a call in doubt waits for the provider's webhook.
URGENT_PATIENCE_MS, BULK_PATIENCE_MS = 3 * SECOND_MS, 15 * SECOND_MS
# How long an accepted message can still be marked delivered, and an unknown one sent.
FINAL_RECEIPT_MS, LATE_WORD_MS = DAY_MS, HOUR_MS
MAX_RETRIES_AFTER_CALLBACK = 3
"""Each of these calls is accepted, and so may be billed."""
# A start mark that is older may have expired, so its absence says nothing.
_MARKS_TRUSTED_MS = DAY_MS
_ERRORS_KEPT = 20
_LONGEST_SETUP_BACK_OFF_MS = 15 * SECOND_MS
_RETRIES: dict[Outcome, Why] = {
    "retry": "provider_error",
    "throttled": "throttled",
    "bad_credentials": "bad_credentials",
}


class Receipts(DeliveryAgent[Receipt | StartMark]):
    source = DELIVERY_RECEIPTS
    tables = (*DeliveryAgent.tables, START_MARKS)
    timers = RECEIPT_TIMERS
    lane = Lane.URGENT
    linger_s = 0.15  # They never stop coming, and nobody is waiting for this commit.
    batch_size = 1000
    decode_all = staticmethod(unpacker(Receipt, StartMark))

    def on_records(self, batch: Batch, items: list[Receipt | StartMark]) -> None:
        if marks := {start_mark_key(each): each for each in items if type(each) is StartMark}:
            batch.put_all(START_MARKS, marks)
        outcomes = [each for each in items if type(each) is Receipt]
        keys = [id_key(receipt.delivery_id) for receipt in outcomes]
        loaded, seen = batch.load(DELIVERIES, keys), set()
        with Desk(self.context, batch) as desk:
            for key, receipt in zip(keys, outcomes, strict=True):
                delivery = batch.get(DELIVERIES, key) if key in seen else loaded.get(key)
                seen.add(key)
                if delivery and receipt_rules.counts(delivery, receipt):
                    self._apply(desk, delivery, receipt)

    def on_timers(self, batch: Batch, keys: list[bytes]) -> None:
        informed_ms = 0 if self.context.gateway.host.reporting_late else batch.informed_ms
        started = cache(partial(_started, batch))
        with Desk(self.context, batch) as desk:
            for key, delivery in batch.load(DELIVERIES, keys).items():
                if delivery.state == "waiting" or delivery.due_ms > desk.now_ms:
                    continue
                if delivery.due_ms > informed_ms:  # Its receipt or its mark may still be unread.
                    batch.wake(RECEIPT_TIMERS, desk.now_ms + SECOND_MS // 2, key)
                elif (
                    delivery.state == "calling"
                    and delivery.needs_mark
                    and desk.now_ms < delivery.due_ms + _MARKS_TRUSTED_MS
                    and delivery.id not in started(delivery.due_ms)
                ):
                    never = Receipt(delivery.id, delivery.attempt, "", "not_called")
                    self._apply(desk, delivery, never)
                elif delivery.state in ("calling", "doubt"):
                    self._doubt(desk, delivery, "no_outcome")
                elif delivery.content and delivery.has_ttl and delivery.state == "sent":
                    delivery.content = None  # Too late to retry, but not to be delivered.
                    _keep(desk, delivery, desk.now_ms + FINAL_RECEIPT_MS)
                else:
                    lifecycle.close(desk, delivery)

    def _apply(self, desk: Desk, delivery: Delivery, receipt: Receipt) -> None:
        outcome, by_callback = receipt.outcome, receipt.by_callback or delivery.state == "sent"
        if by_callback and (outlet := self.context.gateway.outlets.get(receipt.provider)):
            desk.batch.after_commit(partial(outlet.note_callback, receipt))
        if outcome in ("sent", "delivered"):
            return self._succeed(desk, delivery, receipt)
        if outcome == "in_doubt":
            return self._doubt(desk, delivery, receipt.code or outcome)
        if delivery.attempt in delivery.doubted:  # So it was not accepted after all.
            delivery.doubted.remove(delivery.attempt)
        if delivery.state in ("sent", "unknown") and not delivery.doubted:
            dispatch.note_not_reached(desk, delivery)
        delivery.attempts -= not by_callback and outcome in ("not_called", "bad_credentials")
        if outcome == "not_called":
            return lifecycle.wait(desk, delivery, desk.now_ms, None)
        _note_error(desk, delivery, receipt.code or outcome)
        if outcome in _RETRIES:
            delivery.callback_failures += by_callback
            if delivery.callback_failures > MAX_RETRIES_AFTER_CALLBACK:
                return lifecycle.give_up(desk, delivery, "failed", "attempts_spent")
            return self._retry(desk, delivery, _RETRIES[outcome], receipt.after_ms)
        if outcome == "refused":
            return lifecycle.give_up(desk, delivery, "failed", "refused_by_provider")
        _retire_address(desk, delivery, receipt)
        if outcome == "opted_out":
            return lifecycle.conclude(
                desk, delivery, "suppressed", "address_suppressed", receipt.code
            )
        status: Status = "failed" if delivery.channel == "push" else "bounced"
        return lifecycle.conclude(desk, delivery, status, "dead_address", receipt.code)

    def _succeed(self, desk: Desk, delivery: Delivery, receipt: Receipt) -> None:
        delivery.provider_message_id = receipt.provider_message_id or delivery.provider_message_id
        if delivery.state != "sent":
            outlet = self.context.gateway.outlets.get(receipt.provider)
            delivery.provider, delivery.accepted = receipt.provider, receipt.attempt
            delivery.receipt_expected = bool(outlet and outlet.provider.sends_receipts)
            desk.report_delivery(delivery, "sent", "accepted_by_provider")
            dispatch.note_reached(desk, delivery)
        if receipt.outcome == "delivered":
            lifecycle.conclude(desk, delivery, "delivered", "receipt")
        elif delivery.receipt_expected:  # It may yet fail, and be tried again.
            delivery.state = "sent"
            _keep(desk, delivery, delivery.deadline_ms)
        else:
            lifecycle.close(desk, delivery)

    def _retry(self, desk: Desk, delivery: Delivery, why: Why, after_ms: int | None) -> None:
        limit, delay_ms = desk.settings.max_attempts, retry.back_off_ms(delivery.attempts, random())
        if limit and delivery.attempts >= limit and delivery.callback_failures:
            return lifecycle.give_up(desk, delivery, "failed", "attempts_spent")
        if why == "bad_credentials":  # It must go soon after someone puts them right.
            delay_ms = min(
                retry.back_off_ms(len(delivery.errors), random()), _LONGEST_SETUP_BACK_OFF_MS
            )
        elif why == "throttled" and after_ms:
            delay_ms = 0
        elif why != "throttled" and limit and delivery.attempts >= limit:
            return lifecycle.give_up(desk, delivery, "failed", "attempts_spent")
        if desk.now_ms >= delivery.deadline_ms:
            return lifecycle.run_out(desk, delivery)
        delivery.provider_message_id, delivery.waiting_for = None, None
        due_ms = desk.now_ms + max(delay_ms, after_ms or 0)
        return lifecycle.wait(desk, delivery, due_ms, why, delivery.errors[-1][1])

    def _doubt(self, desk: Desk, delivery: Delivery, code: str) -> None:
        if delivery.state == "calling":
            _note_error(desk, delivery, code)
            delivery.doubted = [*delivery.doubted, delivery.attempt][-_ERRORS_KEPT:]
        outlet = self.context.gateway.outlets.get(delivery.provider or "")
        step = receipt_rules.after_doubt(
            delivery, collapses=bool(outlet and outlet.provider.collapses)
        )
        if step == "await":
            is_urgent = delivery.about.priority == "transactional"
            delivery.state = "doubt"
            _keep(
                desk,
                delivery,
                desk.now_ms + (URGENT_PATIENCE_MS if is_urgent else BULK_PATIENCE_MS),
            )
        elif step == "repeat" and desk.now_ms < delivery.deadline_ms:
            self._retry(desk, delivery, "in_doubt", None)
        else:
            desk.report_delivery(delivery, "unknown", "in_doubt", delivery.errors[-1][1])
            dispatch.note_reached(desk, delivery)
            if delivery.has_fallback:
                fallback.note_end(desk, delivery, has_failed=False)
            delivery.state, delivery.has_fallback = "unknown", False
            letters.for_delivery(desk, delivery, "in_doubt")
            _keep(desk, delivery, desk.now_ms + LATE_WORD_MS)


def _started(batch: Batch, lease_ms: int) -> set[str]:
    marks = batch.scan(START_MARKS, start_mark_prefix(lease_ms))
    return {delivery_id for _, mark in marks for delivery_id in mark.delivery_ids}


def _keep(desk: Desk, delivery: Delivery, until_ms: int) -> None:
    key, delivery.due_ms = id_key(delivery.id), until_ms
    desk.batch.put(DELIVERIES, key, delivery)
    desk.batch.wake(RECEIPT_TIMERS, until_ms, key)


def _note_error(desk: Desk, delivery: Delivery, code: str) -> None:
    # The first error and the latest ones tell the story.
    del delivery.errors[1 : 2 - _ERRORS_KEPT]
    delivery.errors.append((desk.now_ms, code))


def _retire_address(desk: Desk, delivery: Delivery, receipt: Receipt) -> None:
    user_id = delivery.about.user_id
    if delivery.channel != "push":
        kind: SuppressionReason = "stop" if receipt.outcome == "opted_out" else "bounce"
        change = AddressChange(kind, fingerprint(delivery.address), desk.now_ms)
        desk.batch.post(ADDRESS_CHANGES, address_hash(change.fingerprint), change)
    elif user := desk.user(user_id):
        since_ms = min(receipt.dead_since_ms or desk.now_ms, desk.now_ms)
        released = profiles.remove_device(user, delivery.address, since_ms)
        updates.tell_addresses(desk, user_id, released, desk.now_ms)
        desk.save_user(user_id, user)
