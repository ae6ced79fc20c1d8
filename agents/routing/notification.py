"""A notification in the router's hands, and the ways that it leaves them unsent."""

from dataclasses import dataclass

import msgspec

from agents.templates import CompiledTemplate
from agents.unit_of_work import Desk
from schemas.ids import id_key
from schemas.requests import Request
from schemas.status import Status, Why
from tables.notifications import PENDING, ROUTE_TIMERS, Pending, Stage

read_request = msgspec.json.Decoder(Request).decode


@dataclass(slots=True)
class Notice:
    pending: Pending
    request: Request
    template: CompiledTemplate


def reopen(desk: Desk, pending: Pending) -> Notice:
    """Take up a notification that was admitted earlier, with the template that it had then.

    Raises:
        TemplateUnreadable
    """
    about = pending.about
    template = desk.controls.template(about.template_id or "", about.template_version)
    assert template, "Versions of templates are never deleted"
    return Notice(pending, read_request(pending.request), template)


def hold(
    desk: Desk,
    pending: Pending,
    request: Request,
    stage: Stage,
    due_ms: int,
    why: Why | None = None,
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
        desk.report(pending, "deferred", why)
    store(desk, pending)


def store(desk: Desk, pending: Pending) -> None:
    key = id_key(pending.about.id)
    desk.batch.put(PENDING, key, pending)
    if pending.due_ms:
        desk.batch.wake(ROUTE_TIMERS[pending.about.priority], pending.due_ms, key)


def end(desk: Desk, pending: Pending, status: Status, why: Why, detail: str | None = None) -> None:
    desk.report(pending, status, why, detail)
    forget(desk, pending)


def forget(desk: Desk, pending: Pending) -> None:
    if pending.request:  # Otherwise it was never stored.
        desk.batch.delete(PENDING, id_key(pending.about.id))
