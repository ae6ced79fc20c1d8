"""Holds a notification for later, or ends it with a status, without sending it.

Invariant: a notification is in `PENDING` only while the router has more to do for it, and a timer
is set whenever its `due_ms` is. Timers cannot be cancelled, so one that finds a later `due_ms`, or
no notification, is ignored.
"""

from collections.abc import Sequence

import msgspec

from agents.templates import CompiledTemplate
from agents.unit_of_work import UnitOfWork
from schemas.ids import id_key
from schemas.requests import Request
from schemas.status import IN_PROGRESS, Status, Why
from schemas.steps import Step, expand
from tables.campaigns import WHOLE
from tables.inbox import Row
from tables.notifications import PENDING, ROUTE_TIMERS, PendingNotification, Stage

read_request = msgspec.json.Decoder(Request).decode


class Notification(msgspec.Struct, gc=False):
    """An admitted request or a group's update, with its progress and its template's version."""

    pending: PendingNotification
    request: Request
    template: CompiledTemplate
    row: Row | None = None
    """Its group's, if that has just been written."""


def reopen(uow: UnitOfWork, pending: PendingNotification) -> Notification:
    """Take up a notification that was admitted earlier, with the template that it had then.

    Raises:
        TemplateUnreadable
    """
    about = pending.about
    template = uow.controls.template(about.template_id or "", about.template_version)
    assert template, "Versions of templates are never deleted"
    request = read_request(pending.request)
    if pending.channel:  # Format 1 left it falling back. Its wait, if any, is its timer's.
        request.channels = [pending.channel, *(request.channels or ())]
        pending.request = msgspec.json.encode(request)
        pending.channel, pending.step, pending.step_ms = None, 1, 1
    return Notification(pending, request, template)


def steps_of(notification: Notification) -> Sequence[Step]:
    template, channels = notification.template, notification.request.channels
    if notification.request.audience:  # It waits only for its time. Each member has the steps.
        return (Step([]),)
    steps = expand(template.template, channels) if channels else template.steps
    if (update := notification.pending.group) and update.kind != "alert":
        return () if steps[0].after or steps[0].digest else steps[:1]
    return steps


def defer(
    uow: UnitOfWork,
    pending: PendingNotification,
    request: Request,
    stage: Stage,
    due_ms: int,
    why: Why | None = None,
    detail: str | None = None,
    *,
    keeps_deadline: bool = False,
) -> None:
    """Look at it again at `due_ms`, or when it expires. Each new reason is reported.

    A wait that someone chose, such as quiet hours, starts the deadline afresh. Others keep it.
    """
    pending.start_ms = pending.start_ms if keeps_deadline else 0
    pending.stage, pending.request = stage, msgspec.json.encode(request)
    pending.due_ms = min(due_ms, pending.expires_ms or due_ms)
    if why and why != pending.waiting_for:
        pending.waiting_for = why
        uow.report(pending, "deferred", why, detail)
    store(uow, pending)


def store(uow: UnitOfWork, pending: PendingNotification) -> None:
    about, key = pending.about, id_key(pending.about.id)
    if about.campaign_id and about.template_version and not pending.status:
        pending.status = uow.campaign_counts.move(about.campaign_id, WHOLE, None, "queued")
    uow.batch.put(PENDING, key, pending)
    if pending.due_ms:
        uow.batch.wake(ROUTE_TIMERS[pending.about.priority], pending.due_ms, key)


def end(
    uow: UnitOfWork,
    pending: PendingNotification,
    status: Status,
    why: Why,
    detail: str | None = None,
) -> None:
    """Report its final status, and close it."""
    uow.report(pending, status, why, detail)
    close(uow, pending)


def close(uow: UnitOfWork, pending: PendingNotification) -> None:
    """Remove it with no status of its own, as when its deliveries have taken over."""
    if pending.status in IN_PROGRESS:
        uow.campaign_counts.remove(pending.about.campaign_id, WHOLE, pending.status)
        pending.status = None
    if pending.request:  # Otherwise it was never stored.
        uow.batch.delete(PENDING, id_key(pending.about.id))
