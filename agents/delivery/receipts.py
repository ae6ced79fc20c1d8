"""Applies each call's outcome to its delivery, and settles the calls whose lease ends with none.

A lease is judged only once every receipt and start mark written before its end has been read.
Otherwise a call that succeeded could be made again.
"""

from functools import cache, partial
from random import random

from msgspec.structs import replace

from agents.channels import get_channel
from agents.delivery import letters, lifecycle, receipt_rules, retry, states, token_rules, tracking
from agents.delivery.address_reports import change_for
from agents.delivery.storage import store_until
from agents.providers.base import AddressEvent, AddressReport
from agents.routing import dispatch, steps
from agents.runtime.agent import Lane
from agents.runtime.batch import Batch
from agents.unit_of_work import DeliveryAgent, Dependencies, UnitOfWork
from agents.users import devices, endpoints, profiles, updates
from schemas.deliveries import Delivery, Outcome, Receipt, Rejection, StartMark
from schemas.ids import id_key
from schemas.status import Why
from schemas.stored import unpacker
from schemas.times import DAY_MS, HOUR_MS, SECOND_MS
from schemas.topics import ADDRESS_CHANGES, DELIVERY_RECEIPTS
from tables.addresses import address_hash
from tables.notifications import (
    DELIVERIES,
    MARKS,
    PENDING,
    RECEIPT_TIMERS,
    START_MARKS,
    start_mark_key,
    start_mark_prefix,
)
from tables.users import USERS

# How long a call in doubt waits for the provider's webhook.
URGENT_TIMEOUT_MS, BULK_TIMEOUT_MS = 3 * SECOND_MS, 15 * SECOND_MS
# How long an accepted message can still be marked delivered, and an unknown one sent.
FINAL_RECEIPT_MS, LATE_RECEIPT_MS = DAY_MS, HOUR_MS
MAX_RETRIES_AFTER_CALLBACK = 3
"""Each of these calls is accepted, and so may be billed."""
# A start mark that is older may have expired, so its absence says nothing.
_MARKS_TRUSTED_MS = DAY_MS
_ERRORS_KEPT = 20
_LONGEST_SETUP_BACK_OFF_MS = 15 * SECOND_MS
_EVENTS: dict[Outcome, AddressEvent] = {"opted_out": "stop", "unsubscribed": "unsubscribe"}
_RETRIES: dict[Outcome, Why] = {
    "retry": "provider_error",
    "throttled": "throttled",
    "bad_credentials": "bad_credentials",
}


class Receipts(DeliveryAgent[Receipt | StartMark]):
    source = DELIVERY_RECEIPTS
    tables = (USERS, PENDING, DELIVERIES, MARKS, START_MARKS)
    timers = RECEIPT_TIMERS
    lane = Lane.URGENT
    linger_s = 0.15  # They never stop coming, and nobody is waiting for this commit.
    batch_size = 1000
    decode_all = staticmethod(unpacker(Receipt, StartMark))

    def __init__(self, dependencies: Dependencies) -> None:
        super().__init__(dependencies)
        self.waits_for = (self,)  # So that `batch.informed_ms` says how far it has read.

    def on_records(self, batch: Batch, items: list[Receipt | StartMark]) -> None:
        if marks := {start_mark_key(each): each for each in items if type(each) is StartMark}:
            batch.put_all(START_MARKS, marks)
        outcomes = [each for each in items if type(each) is Receipt]
        keys = [id_key(receipt.delivery_id) for receipt in outcomes]
        loaded, seen = batch.load(DELIVERIES, keys), set()
        with UnitOfWork(self.dependencies, batch) as uow:
            for key, receipt in zip(keys, outcomes, strict=True):
                delivery = batch.get(DELIVERIES, key) if key in seen else loaded.get(key)
                seen.add(key)
                if receipt.outcome in tracking.OUTCOMES:
                    tracking.note(batch, receipt)
                    receipt = replace(receipt, outcome="delivered")
                if delivery and receipt_rules.counts(delivery, receipt):
                    self._apply(uow, delivery, receipt)

    def on_timers(self, batch: Batch, keys: list[bytes]) -> None:
        informed_ms = (
            0 if self.dependencies.provider_router.runner.reporting_late else batch.informed_ms
        )
        started = cache(partial(_started, batch))
        with UnitOfWork(self.dependencies, batch) as uow:
            for key in keys:
                if key.endswith(tracking.TIMER_SUFFIX):
                    tracking.on_timer(uow, key)
            for key, delivery in batch.load(DELIVERIES, keys).items():
                if delivery.state == "waiting" or delivery.due_ms > uow.now_ms:
                    continue
                if delivery.due_ms > informed_ms:  # Its receipt or its mark may still be unread.
                    batch.wake(RECEIPT_TIMERS, uow.now_ms + SECOND_MS // 2, key)
                elif (
                    delivery.state == "calling"
                    and delivery.needs_mark
                    and uow.now_ms < delivery.due_ms + _MARKS_TRUSTED_MS
                    and delivery.id not in started(delivery.due_ms)
                ):
                    never = Receipt(delivery.id, delivery.attempt, "", "not_called")
                    self._apply(uow, delivery, never)
                elif delivery.state in ("calling", "doubt"):
                    self._doubt(uow, delivery, "no_outcome")
                elif (
                    (delivery.content or delivery.render_args)
                    and delivery.has_ttl
                    and delivery.state == "sent"
                ):
                    # Too late to retry, but not to be delivered.
                    delivery.content = delivery.render_args = None
                    store_until(uow, delivery, uow.now_ms + FINAL_RECEIPT_MS)
                else:
                    lifecycle.close(uow, delivery)

    def _apply(self, uow: UnitOfWork, delivery: Delivery, receipt: Receipt) -> None:
        outcome, by_callback = receipt.outcome, receipt.by_callback or delivery.state == "sent"
        if by_callback and (
            dispatcher := self.dependencies.provider_router.dispatchers.get(receipt.provider)
        ):
            uow.batch.after_commit(partial(dispatcher.note_callback, receipt))
        if outcome in ("sent", "delivered"):
            return self._succeed(uow, delivery, receipt)
        if outcome == "in_doubt":
            return self._doubt(uow, delivery, receipt.code or outcome)
        if delivery.attempt in delivery.doubted:  # So it was not accepted after all.
            delivery.doubted.remove(delivery.attempt)
        if delivery.state in ("sent", "unknown") and not delivery.doubted:
            dispatch.note_not_reached(uow, delivery)
        delivery.attempts -= not by_callback and outcome in ("not_called", "bad_credentials")
        if outcome == "not_called":
            return lifecycle.defer(uow, delivery, uow.now_ms, None, event="retry")
        _note_error(uow, delivery, receipt.code or outcome)
        if outcome in _RETRIES:
            delivery.callback_failures += by_callback
            if delivery.callback_failures > MAX_RETRIES_AFTER_CALLBACK:
                return lifecycle.dead_letter(uow, delivery, "failed", "attempts_spent")
            return self._retry(uow, delivery, _RETRIES[outcome], receipt.after_ms)
        if not get_channel(delivery.channel).has_profile_address:
            return self._reject(uow, delivery, receipt)
        if outcome == "refused":
            return lifecycle.dead_letter(uow, delivery, "failed", "refused_by_provider")
        _suppress_address(uow, delivery, receipt)
        if outcome == "unsubscribed":
            return lifecycle.end(uow, delivery, "suppressed", "address_unsubscribed", receipt.code)
        if outcome == "opted_out":
            return lifecycle.end(uow, delivery, "suppressed", "address_suppressed", receipt.code)
        return lifecycle.end(uow, delivery, "bounced", "dead_address", receipt.code)

    def _reject(self, uow: UnitOfWork, delivery: Delivery, receipt: Receipt) -> None:
        """A provider has refused a delivery to a device, which may be another provider's."""
        kind = "message" if receipt.outcome == "refused" else receipt.rejection
        since_ms = min(receipt.dead_since_ms or uow.now_ms, uow.now_ms)
        delivery.rejections += (Rejection(receipt.provider, kind, since_ms),)
        providers = self.dependencies.provider_router.names_for(delivery)
        match token_rules.verdict(providers, delivery.rejections, delivery.providers):
            case "try_next":
                delivery.attempts -= 1
                lifecycle.defer(uow, delivery, uow.now_ms, None, event="retry")
            case "retry":
                delivery.attempts -= 1
                self._retry(uow, delivery, "bad_credentials", None)
            case "other_brand":  # The token stays, as it may belong to that brand's app.
                lifecycle.end(uow, delivery, "suppressed", "no_address", receipt.code)
            case "fail":
                lifecycle.dead_letter(uow, delivery, "failed", "refused_by_provider")
            case "drop_token" if receipt.outcome == "opted_out":
                _remove_address(uow, delivery)
                lifecycle.end(uow, delivery, "suppressed", "address_suppressed", receipt.code)
            case "drop_token":
                _remove_address(uow, delivery)
                lifecycle.end(uow, delivery, "failed", "dead_address", receipt.code)

    def _succeed(self, uow: UnitOfWork, delivery: Delivery, receipt: Receipt) -> None:
        delivery.provider_message_id = receipt.provider_message_id or delivery.provider_message_id
        if delivery.state != "sent":
            dispatcher = self.dependencies.provider_router.dispatchers.get(receipt.provider)
            states.advance(delivery, "accept")
            delivery.provider, delivery.accepted = receipt.provider, receipt.attempt
            delivery.receipt_expected = bool(dispatcher and dispatcher.provider.sends_receipts)
            uow.report_delivery(delivery, "sent", "accepted_by_provider")
            dispatch.note_reached(uow, delivery)
            if delivery.rejections:
                _note_owner(uow, delivery)
        if receipt.outcome == "delivered":
            lifecycle.end(uow, delivery, "delivered", "receipt")
        elif delivery.receipt_expected:  # It may yet fail, and be tried again.
            store_until(uow, delivery, delivery.deadline_ms)
        else:
            lifecycle.close(uow, delivery)

    def _retry(self, uow: UnitOfWork, delivery: Delivery, why: Why, after_ms: int | None) -> None:
        limit, delay_ms = uow.settings.max_attempts, retry.back_off_ms(delivery.attempts, random())
        if limit and delivery.attempts >= limit and delivery.callback_failures:
            return lifecycle.dead_letter(uow, delivery, "failed", "attempts_spent")
        if why == "bad_credentials":  # It must go soon after someone puts them right.
            delay_ms = min(
                retry.back_off_ms(len(delivery.errors), random()), _LONGEST_SETUP_BACK_OFF_MS
            )
        elif why == "throttled" and after_ms:
            delay_ms = 0
        elif why != "throttled" and limit and delivery.attempts >= limit:
            return lifecycle.dead_letter(uow, delivery, "failed", "attempts_spent")
        if uow.now_ms >= delivery.deadline_ms:
            return lifecycle.expire(uow, delivery)
        delivery.provider_message_id, delivery.waiting_for = None, None
        # A provider that was set up wrongly may have been put right by then.
        delivery.rejections = tuple(each for each in delivery.rejections if each.kind != "doubtful")
        due_ms = uow.now_ms + max(delay_ms, after_ms or 0)
        return lifecycle.defer(uow, delivery, due_ms, why, delivery.errors[-1][1], "retry")

    def _doubt(self, uow: UnitOfWork, delivery: Delivery, code: str) -> None:
        if delivery.state == "calling":
            _note_error(uow, delivery, code)
            delivery.doubted = [*delivery.doubted, delivery.attempt][-_ERRORS_KEPT:]
        dispatcher = self.dependencies.provider_router.dispatchers.get(delivery.provider or "")
        step = receipt_rules.after_doubt(
            delivery, collapses=bool(dispatcher and dispatcher.provider.collapses)
        )
        if step == "await":
            is_urgent = delivery.about.priority == "transactional"
            states.advance(delivery, "doubt")
            store_until(
                uow,
                delivery,
                uow.now_ms + (URGENT_TIMEOUT_MS if is_urgent else BULK_TIMEOUT_MS),
            )
        elif step == "repeat" and uow.now_ms < delivery.deadline_ms:
            self._retry(uow, delivery, "in_doubt", None)
        else:
            uow.report_delivery(delivery, "unknown", "in_doubt", delivery.errors[-1][1])
            dispatch.note_reached(uow, delivery)
            if delivery.has_fallback:
                steps.note_end(uow, delivery, "unknown", "in_doubt")
            states.advance(delivery, "abandon")
            letters.for_delivery(uow, delivery, "in_doubt")
            store_until(uow, delivery, uow.now_ms + LATE_RECEIPT_MS)


def _started(batch: Batch, lease_ms: int) -> set[str]:
    """The ids of the deliveries with this lease that a start mark names."""
    marks = batch.scan(START_MARKS, start_mark_prefix(lease_ms))
    return {delivery_id for _, mark in marks for delivery_id in mark.delivery_ids}


def _note_error(uow: UnitOfWork, delivery: Delivery, code: str) -> None:
    # Keep the first error, which is often the cause, and the latest ones.
    del delivery.errors[1 : 2 - _ERRORS_KEPT]
    delivery.errors.append((uow.now_ms, code))


def _suppress_address(uow: UnitOfWork, delivery: Delivery, receipt: Receipt) -> None:
    report = AddressReport(delivery.address, _EVENTS.get(receipt.outcome, "bounce"))
    change = change_for(report, receipt.provider, uow.now_ms)
    uow.batch.post(ADDRESS_CHANGES, address_hash(change.fingerprint), change)


def _remove_address(uow: UnitOfWork, delivery: Delivery) -> None:
    user_id = delivery.about.user_id
    if user := uow.user(user_id):
        since_ms = min(each.since_ms for each in delivery.rejections)
        if get_channel(delivery.channel).dead_address == "remove_endpoint":
            endpoints.remove(user, delivery.address, since_ms)
        else:
            released = profiles.remove_device(user, delivery.address, since_ms)
            updates.tell_addresses(uow, user_id, released, uow.now_ms)
        uow.save_user(user_id, user)


def _note_owner(uow: UnitOfWork, delivery: Delivery) -> None:
    """Remember which provider took the token, so that the next push goes straight to it."""
    if user := uow.user(delivery.about.user_id):
        for device in user.devices:
            if devices.has_token(device, delivery.address):
                device.owner = delivery.provider
                uow.save_user(delivery.about.user_id, user)
