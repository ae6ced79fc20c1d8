"""Requests in, deliveries out."""

from collections.abc import Sequence
from random import random

from agents.delivery import letters, lifecycle, retry
from agents.inbox.rows import Inbox
from agents.routing import admission, digests, fallback, policy
from agents.routing.admission import Refusal, Verdict
from agents.routing.notification import Notice, end, forget, hold, read_request, reopen
from agents.runtime.agent import Lane
from agents.runtime.batch import Batch
from agents.unit_of_work import BULK_TABLES, Context, DeliveryAgent, Desk
from agents.users.erasure import erasure_marker
from schemas.content import Priority
from schemas.errors import AgentFailed, Invalid, Unavailable
from schemas.ids import id_key
from schemas.requests import Request, decode_requests, request_topic, salvage
from schemas.status import Why
from schemas.times import MINUTE_MS, SECOND_MS
from tables.history import HISTORY
from tables.notifications import DELIVERIES, MARKS, PENDING, ROUTE_TIMERS, Mark, Pending

# A user and their first message often come from two services, in either order.
NEWCOMER_GRACE_MS = MINUTE_MS
# A shorter wait is not reported, so that a repeated request has no status of its own.
_UNREPORTED_WAIT_MS = 5 * SECOND_MS


class Route(DeliveryAgent[Request]):
    views = (HISTORY,)
    decode_all = staticmethod(decode_requests)

    def __init__(self, context: Context, priority: Priority) -> None:
        super().__init__(context)
        self.source, self.timers = request_topic(priority), ROUTE_TIMERS[priority]
        self.lane = Lane.URGENT if priority == "transactional" else Lane.BULK
        if self.lane is Lane.BULK:
            self.tables = (*self.tables, *BULK_TABLES)
        self._priority = priority

    def keys_of(self, items: list[Request]) -> list[str]:
        return [request.user_id for request in items]

    def on_records(self, batch: Batch, items: list[Request]) -> None:
        with Desk(self.context, batch) as desk:
            desk.fetch_users(self.keys_of(items))
            pendings = [
                admission.describe(desk, request, at_ms, self._priority)
                for request, at_ms in zip(items, batch.arrivals_ms(), strict=True)
            ]
            self._take_in(desk, pendings, items)

    def on_timers(self, batch: Batch, keys: list[bytes]) -> None:
        with Desk(self.context, batch) as desk:
            due = {
                k: p for k, p in batch.load(PENDING, keys).items() if 0 < p.due_ms <= desk.now_ms
            }
            desk.fetch_users(pending.about.user_id for pending in due.values())
            waiting = sorted((p for p in due.values() if p.stage == "admit"), key=_submission)
            held = {key: pending for key, pending in due.items() if pending.stage != "admit"}
            self._take_in(desk, waiting, [read_request(pending.request) for pending in waiting])
            for key, pending in held.items():
                self._resume(desk, key, pending)

    def submit(self, batch: Batch, requests: Sequence[Request]) -> list[Verdict]:
        """For HTTP, where a refusal is the reply and needs no status.

        Bulk requests are only admitted here. Their timer routes them, in their lane's own time.
        """
        with Desk(self.context, batch) as desk:
            desk.fetch_users(request.user_id for request in requests)
            pendings = [admission.describe(desk, each, desk.now_ms, None) for each in requests]
            verdicts = admission.admit(desk, pendings, requests)
            for notice in (each for each in verdicts if isinstance(each, Notice)):
                if notice.pending.about.priority == "transactional":
                    policy.route(desk, notice)
                else:
                    hold(
                        desk,
                        notice.pending,
                        notice.request,
                        "route",
                        desk.now_ms,
                        keeps_deadline=True,
                    )
            return verdicts

    def cancel(self, batch: Batch, notification_id: str) -> None:
        """Stop whatever has not been handed to a provider."""
        key = id_key(notification_id)
        with Desk(self.context, batch) as desk:
            batch.put(MARKS, key, Mark("cancelled"))  # For what is in a topic, or will be retried.
            if pending := batch.get(PENDING, key):
                if pending.stage == "digest":
                    digests.leave(desk, pending)
                if pending.stage != "fallback":
                    desk.report(pending, "cancelled", "cancelled_by_caller")
                forget(desk, pending)
            for _, delivery in batch.scan(DELIVERIES, key):
                if delivery.state == "waiting":
                    lifecycle.conclude(desk, delivery, "cancelled", "cancelled_by_caller")

    def mark_read(self, batch: Batch, marks: Sequence[tuple[str, set[str] | None]]) -> list[int]:
        """For each user, mark these inbox rows, or all, and say how many are still unread."""
        with Desk(self.context, batch) as desk:
            return [Inbox(desk, user_id).mark_read(ids) for user_id, ids in marks]

    def on_invalid(self, batch: Batch, raw: bytes, error: Invalid) -> bytes:
        request, without_variables = salvage(raw)
        with Desk(self.context, batch) as desk:
            pending = admission.describe(desk, request, desk.now_ms, self._priority)
            why: Why = "internal_error" if isinstance(error, AgentFailed) else "invalid_request"
            # This may not be the user's partition, so their profile cannot be asked.
            is_erased = erasure_marker(request.user_id) in desk.controls.erased
            desk.report(pending, "rejected", "erased" if is_erased else why, str(error))
        may_keep = self.context.controls.may_keep_variables(request.template_id)
        return raw if may_keep else without_variables

    def _take_in(self, desk: Desk, pendings: list[Pending], requests: list[Request]) -> None:
        verdicts = admission.admit(desk, pendings, requests)
        for pending, request, verdict in zip(pendings, requests, verdicts, strict=True):
            if isinstance(verdict, Notice):
                policy.route(desk, verdict)
            elif isinstance(verdict, Refusal):
                self._refuse(desk, pending, request, verdict)
            elif pending.events:  # It had a status before it was known to be a repeat.
                end(desk, pending, "suppressed", "superseded", verdict)
            else:  # The first request's status stands for both.
                forget(desk, pending)

    def _refuse(self, desk: Desk, pending: Pending, request: Request, refusal: Refusal) -> None:
        """Reject the request, unless what it lacks may yet come."""
        why, start_ms = refusal.why, max(pending.about.submitted_ms, pending.start_ms)
        life_ms = request.ttl_seconds * SECOND_MS if request.ttl_seconds else refusal.ttl_ms
        grace_ends_ms = start_ms + min(NEWCOMER_GRACE_MS, life_ms or NEWCOMER_GRACE_MS)
        waited_ms = desk.now_ms - start_ms
        if refusal.may_be_early:
            # A backlog may hold what it lacks, however old both are.
            has_settled = self.context.outlook.has_settled
            may_come = desk.now_ms < grace_ends_ms or not has_settled(grace_ends_ms)
        else:
            may_come = isinstance(refusal.error, Unavailable) and (
                waited_ms < (life_ms or desk.settings.deadline)
            )
        if may_come:
            due_ms = desk.now_ms + retry.recheck_ms(self._priority, waited_ms, random()) // 2
            shown = why if waited_ms > _UNREPORTED_WAIT_MS and why != "in_doubt" else None
            hold(desk, pending, request, "admit", due_ms, shown, keeps_deadline=True)
            return
        end(desk, pending, "rejected", why, str(refusal.error))
        if refusal.may_be_early or isinstance(refusal.error, Unavailable):
            letters.for_request(desk, pending, request, why)

    def _resume(self, desk: Desk, key: bytes, pending: Pending) -> None:
        if pending.stage == "route":
            policy.route(desk, reopen(desk, pending))
        elif pending.stage == "fallback":
            fallback.run_out_of_patience(desk, pending)
        elif desk.batch.get(PENDING, key) == pending:  # Or another member has closed the digest.
            for notice in digests.close(desk, pending):
                policy.route(desk, notice)


def _submission(pending: Pending) -> int:
    return pending.about.submitted_ms
