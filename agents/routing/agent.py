"""The router: admits requests from Kafka and HTTP, and queues a delivery for each address."""

from collections.abc import Sequence
from random import random
from typing import Any

from agents.delivery import letters, lifecycle, retry
from agents.routing import admission, digests
from agents.routing.admission import Verdict
from agents.routing.admission_rules import Refusal
from agents.routing.notification import Notification, close, defer, end, read_request
from agents.routing.route import due, resume, route
from agents.runtime.agent import Agent, Lane
from agents.runtime.batch import Batch
from agents.unit_of_work import BULK_TABLES, DeliveryAgent, Dependencies, UnitOfWork
from agents.users.erasure import erasure_marker
from agents.users.newcomers import NEWCOMER_GRACE_MS
from schemas.audiences import FAN_OUT
from schemas.content import Priority
from schemas.errors import AgentFailed, Conflict, Invalid, Unavailable
from schemas.ids import id_key
from schemas.requests import (
    Request,
    adopt_traceparent,
    decode_requests,
    has_attachments,
    request_topic,
    salvage,
)
from schemas.status import Why
from schemas.times import SECOND_MS
from tables.history import HISTORY
from tables.limits import RECENT_SENDS
from tables.notifications import (
    DELIVERIES,
    DIGESTS,
    IDEMPOTENCY_RECORDS,
    MARKS,
    PACES,
    PENDING,
    ROUTE_TIMERS,
    Mark,
    PendingNotification,
)
from tables.users import USERS

# A shorter wait is not reported, so that a repeated request has no status of its own.
_UNREPORTED_WAIT_MS = 5 * SECOND_MS


class Router(DeliveryAgent[Request]):
    views = (HISTORY,)
    decode_all = staticmethod(decode_requests)
    on_traceparent = staticmethod(adopt_traceparent)

    def __init__(
        self, dependencies: Dependencies, priority: Priority, waits_for: Sequence[Agent[Any]] = ()
    ) -> None:
        super().__init__(dependencies, waits_for)
        self.source, self.timers = request_topic(priority), ROUTE_TIMERS[priority]
        self.lane = Lane.URGENT if priority == "transactional" else Lane.BULK
        self.tables = (USERS, IDEMPOTENCY_RECORDS, PENDING, DIGESTS, DELIVERIES, MARKS, PACES)
        self.tables = (*self.tables, RECENT_SENDS)
        self.outputs = (*self.outputs, FAN_OUT)
        if self.lane is Lane.BULK:
            self.tables = (*self.tables, *BULK_TABLES)
        self._priority = priority

    def keys_of(self, items: list[Request]) -> list[str]:
        return [request.user_id for request in items]

    def on_records(self, batch: Batch, items: list[Request]) -> None:
        with UnitOfWork(self.dependencies, batch) as uow:
            uow.fetch_users(self.keys_of(items))
            pendings = [
                admission.describe(uow, request, at_ms, self._priority)
                for request, at_ms in zip(items, batch.arrivals_ms(), strict=True)
            ]
            self.admit(uow, pendings, items)

    def on_timers(self, batch: Batch, keys: list[bytes]) -> None:
        with UnitOfWork(self.dependencies, batch) as uow:
            found = due(uow, keys)
            waiting = sorted((p for p in found.values() if p.stage == "admit"), key=_submission)
            held = {key: pending for key, pending in found.items() if pending.stage != "admit"}
            self.admit(uow, waiting, [read_request(pending.request) for pending in waiting])
            for key, pending in held.items():
                resume(uow, key, pending)

    def submit(self, batch: Batch, requests: Sequence[Request]) -> list[Verdict]:
        """For HTTP, where a refusal is the reply and needs no status.

        Bulk requests are only admitted here. Their timer routes them, in their lane's own time.
        """
        with UnitOfWork(self.dependencies, batch) as uow:
            uow.fetch_users(request.user_id for request in requests)
            pendings = [admission.describe(uow, each, uow.now_ms, None) for each in requests]
            verdicts = admission.admit(uow, pendings, requests)
            for notification in (each for each in verdicts if isinstance(each, Notification)):
                if notification.pending.about.priority == "transactional":
                    route(uow, notification)
                else:
                    defer(
                        uow,
                        notification.pending,
                        notification.request,
                        "route",
                        uow.now_ms,
                        keeps_deadline=True,
                    )
            return verdicts

    def cancel(self, batch: Batch, notification_id: str) -> None:
        """Stop whatever has not been handed to a provider."""
        key = id_key(notification_id)
        with UnitOfWork(self.dependencies, batch) as uow:
            batch.put(MARKS, key, Mark("cancelled"))  # For what is in a topic, or will be retried.
            if pending := batch.get(PENDING, key):
                if pending.answers:
                    advice = f"cancel the campaign {pending.about.campaign_id}"
                    raise Conflict(f"is on its way to its audience; {advice}", "id")
                if pending.stage == "digest":
                    digests.leave(uow, pending)
                if pending.stage != "fallback":
                    uow.report(pending, "cancelled", "cancelled_by_caller")
                close(uow, pending)
            for _, delivery in batch.scan(DELIVERIES, key):
                if delivery.state == "waiting":
                    lifecycle.end(uow, delivery, "cancelled", "cancelled_by_caller")

    def on_invalid(self, batch: Batch, raw: bytes, error: Invalid) -> bytes:
        request, without_variables = salvage(raw)
        with UnitOfWork(self.dependencies, batch) as uow:
            pending = admission.describe(uow, request, uow.now_ms, self._priority)
            why: Why = "internal_error" if isinstance(error, AgentFailed) else "invalid_request"
            # This may not be the user's partition, so their profile cannot be asked.
            is_erased = erasure_marker(request.user_id) in uow.controls.erased
            uow.report(pending, "rejected", "erased" if is_erased else why, str(error))
        if has_attachments(raw):
            return b""  # A replay without them would send the wrong mail.
        may_keep = self.dependencies.controls.may_keep_variables(request.template_id)
        return raw if may_keep else without_variables

    def admit(
        self, uow: UnitOfWork, pendings: list[PendingNotification], requests: list[Request]
    ) -> None:
        """Route each request, or end it with the reason."""
        verdicts = admission.admit(uow, pendings, requests)
        for pending, request, verdict in zip(pendings, requests, verdicts, strict=True):
            if isinstance(verdict, Notification):
                route(uow, verdict)
            elif isinstance(verdict, Refusal):
                self._refuse(uow, pending, request, verdict)
            elif pending.events:  # It had a status before it was known to be a repeat.
                end(uow, pending, "suppressed", "superseded", verdict)
            else:  # The first request's status stands for both.
                close(uow, pending)

    def _refuse(
        self, uow: UnitOfWork, pending: PendingNotification, request: Request, refusal: Refusal
    ) -> None:
        """Reject the request, unless what it lacks may yet come."""
        why, start_ms = refusal.why, max(pending.about.submitted_ms, pending.start_ms)
        life_ms = request.ttl_seconds * SECOND_MS if request.ttl_seconds else refusal.ttl_ms
        grace_ends_ms = start_ms + min(NEWCOMER_GRACE_MS, life_ms or NEWCOMER_GRACE_MS)
        waited_ms = uow.now_ms - start_ms
        if refusal.may_be_early:
            # A backlog may hold what it lacks, however old both are.
            has_settled = self.dependencies.group.has_settled
            may_come = uow.now_ms < grace_ends_ms or not has_settled(grace_ends_ms)
        else:
            may_come = isinstance(refusal.error, Unavailable) and (
                waited_ms < (life_ms or uow.settings.deadline)
            )
        if may_come:
            due_ms = uow.now_ms + retry.recheck_ms(self._priority, waited_ms, random()) // 2
            shown = why if waited_ms > _UNREPORTED_WAIT_MS and why != "in_doubt" else None
            defer(uow, pending, request, "admit", due_ms, shown, keeps_deadline=True)
            return
        end(uow, pending, "rejected", why, str(refusal.error))
        if refusal.may_be_early or isinstance(refusal.error, Unavailable):
            letters.for_request(uow, pending, request, why)


def _submission(pending: PendingNotification) -> int:
    return pending.about.submitted_ms
