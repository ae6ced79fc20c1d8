"""Moves a notification from step to step, as time passes and as its messages get on.

Invariant: `pending.step` is the next step to run, and `awaited` lists the deliveries of the latest
one that have not ended. A step with `unless = "sent"` goes only once every earlier delivery has
failed or been withdrawn, so that it never reaches a user who has been reached already.
"""

from collections.abc import Iterable, Sequence

from agents.channels import get_channel
from agents.controls import TemplateUnreadable
from agents.delivery import letters
from agents.routing import branding, digests, dispatch, groups, step_rules
from agents.routing.notification import Notification, close, defer, reopen, steps_of, store
from agents.routing.recipients import unaddressed
from agents.routing.step_rules import Skip, Wait
from agents.templates import RenderError
from agents.unit_of_work import UnitOfWork
from schemas.deliveries import EVENTS_PER_RUN, Delivery
from schemas.ids import ID_LENGTH, id_key
from schemas.status import Status, Why
from schemas.steps import Step
from tables.inbox import Row
from tables.notifications import DELIVERIES, MARKS, PENDING, Mark, PendingNotification
from tables.users import User

_CALL_TIMEOUT_MS = 500
# The event number for a delivery that is still in a topic, where its own count cannot be read.
_LAST_EVENT = 999_999


def hold_back(
    uow: UnitOfWork, notification: Notification, steps: Sequence[Step], user: User
) -> Skip | Wait | None:
    """Why the next step cannot go now. Otherwise it has taken over from the earlier ones."""
    pending = notification.pending
    if pending.start_ms > uow.now_ms:
        return None  # It is scheduled, and its steps begin then.
    step, pending.step_ms = steps[pending.step], pending.step_ms or pending.start_ms
    decision = step_rules.decide(step, pending, uow.now_ms)
    if 0 < pending.expires_ms <= uow.now_ms and not isinstance(decision, Skip):
        # Deliveries that are still out will report their own ends.
        return Wait(0) if step.unless == "sent" and pending.awaited else None
    if decision or (step.digest and pending.digested):
        return decision
    if step.condition and (unmet := _unmet(uow, notification, step.condition, user)):
        return unmet
    if step.unless == "sent" and (held := _withdraw(uow, notification, steps)):
        return held
    if pending.stage == "fallback":
        pending.stage = "route"
        uow.report(pending, "queued", "falling_back")
    return None


def wait(uow: UnitOfWork, notification: Notification, step: Step, due_ms: int) -> None:
    """A step that only a failure would bring on is not reported: the message counts as sent."""
    pending, request = notification.pending, notification.request
    if step.unless == "sent":
        pending.waiting_for = None
        defer(uow, pending, request, "fallback", due_ms)
    else:
        defer(uow, pending, request, "route", due_ms, "next_step", f"step {pending.step + 1}")


def skip(
    uow: UnitOfWork,
    pending: PendingNotification,
    steps: Sequence[Step],
    why: Why,
    problem: str | None = None,
) -> None:
    step, name = steps[pending.step], f"step {pending.step + 1}"
    for channel in step.channels if step.reports_skip else ():
        delivery = unaddressed(pending.about, get_channel(channel))
        uses = step_rules.uses_of(channel, steps[: pending.step])
        delivery.id = step_rules.delivery_id(delivery.id, uses)
        delivery.events = pending.replays * EVENTS_PER_RUN
        status: Status = "failed" if why == "render_failed" else "suppressed"
        uow.report_delivery(delivery, status, why, f"{name}, {problem}" if problem else name)
        if status == "failed" and not pending.group:
            pending.failed += ((channel, why),)
    # The following step is still due when it would have been.
    pending.step, pending.step_ms = pending.step + 1, pending.step_ms + (step.after or 0)
    pending.stage, pending.waiting_for = "route", None


def finish(uow: UnitOfWork, notification: Notification) -> None:
    """No step is left. Its channels that failed before they were queued share one dead letter."""
    pending = notification.pending
    close(uow, pending)
    if failed := dict(pending.failed):
        pending.step, pending.awaited, pending.got_out = 0, [], False
        why = next(iter(failed.values()))
        letters.for_request(uow, pending, notification.request, why, list(failed))


def note_end(uow: UnitOfWork, delivery: Delivery, status: Status, why: Why) -> None:
    """A delivery on which later steps depend has had its last status."""
    if not (pending := uow.batch.get(PENDING, id_key(delivery.about.id))):
        return
    if status in ("cancelled", "expired") and pending.stage == "fallback":
        close(uow, pending)  # Its other steps would end in the same way.
        return
    if progress := step_rules.progress_of(status, why):
        step_rules.note_progress(pending, progress)
    if delivery.id in pending.awaited:
        pending.awaited.remove(delivery.id)
        pending.got_out |= bool(progress) or status in ("cancelled", "expired")
    if pending.stage == "digest":  # Its digest will look at the facts when it is due.
        uow.batch.put(PENDING, id_key(pending.about.id), pending)
    else:
        _review(uow, pending)


def note_read(uow: UnitOfWork, user_id: str, rows: Iterable[Row]) -> None:
    """End the steps that reading these rows makes needless, and take them out of digests."""
    keys = [id_key(row.pending_id or row.id) for row in rows]
    for pending in uow.batch.load(PENDING, keys).values():
        pending.reached = "read"
        _review(uow, pending)


def is_last_resort(uow: UnitOfWork, delivery: Delivery) -> bool:
    """Whether no later step is sure to take over if this delivery fails."""
    if not delivery.has_fallback:
        return True
    if not (pending := uow.batch.get(PENDING, id_key(delivery.about.id))):
        return False
    try:
        notification = reopen(uow, pending)
    except TemplateUnreadable:
        return False  # The router will wait for it.
    later = steps_of(notification)[pending.step :]
    return not _can_reach(uow, notification, (s for s in later if s.unless and not s.condition))


def _review(uow: UnitOfWork, pending: PendingNotification) -> None:
    """Apply new facts: skip what they make needless, and have the router look at what is left."""
    try:
        notification = reopen(uow, pending)
    except TemplateUnreadable:
        pending.due_ms = pending.due_ms or uow.now_ms  # The router will wait for it.
        return store(uow, pending)
    steps, was_at = steps_of(notification), pending.step
    while isinstance(decision := step_rules.decide(steps[pending.step], pending, uow.now_ms), Skip):
        if pending.stage == "digest":
            digests.leave(uow, pending)
        skip(uow, pending, steps, decision.why)
        if pending.step == len(steps):
            return finish(uow, notification)
    is_waiting = pending.stage == "fallback" or pending.waiting_for == "next_step"
    if pending.step != was_at or (is_waiting and not decision and not pending.awaited):
        pending.due_ms = uow.now_ms
        return store(uow, pending)
    return uow.batch.put(PENDING, id_key(pending.about.id), pending)


def _unmet(uow: UnitOfWork, notification: Notification, condition: str, user: User) -> Skip | None:
    """Why a step's `if` stops it."""
    pending = notification.pending
    variables = groups.variables(uow, pending) if pending.group else notification.request.variables
    template = notification.template
    context = branding.context_for_user(uow.controls, pending.about, template, user)
    try:
        is_met = variables is not None and template.holds(condition, variables, context)
    except RenderError as error:
        return Skip("render_failed", str(error))
    return None if is_met else Skip("condition_not_met")


def _withdraw(
    uow: UnitOfWork, notification: Notification, steps: Sequence[Step]
) -> Skip | Wait | None:
    """Take back what earlier steps have left unsent, or else say how long to wait for it."""
    batch, pending = uow.batch, notification.pending
    stored = {each.id: each for _, each in batch.scan(DELIVERIES, id_key(pending.about.id))}
    step, *later = steps[pending.step :]
    if any(each.state == "sent" for each in stored.values()):
        # `note_end` will hear how it ends, but that can take a day, which other steps cannot wait.
        return Skip("already_sent") if any(s.unless != "sent" for s in later) else Wait(0)
    if not pending.awaited:
        return None
    if not _can_reach(uow, notification, [step, *(s for s in later if not s.condition)]):
        return Wait(0)  # A slow channel is better than none.
    if any(stored[each].state != "waiting" for each in pending.awaited if each in stored):
        return Wait(uow.now_ms + _CALL_TIMEOUT_MS)  # A call is in flight, and its outcome decides.
    channels = {get_channel(c).letter: c for each in steps for c in each.channels}
    for delivery_id in pending.awaited:
        if delivery := stored.get(delivery_id):
            batch.delete(DELIVERIES, id_key(delivery_id))
        else:  # Still in a topic, where its sender will drop it.
            channel = channels[delivery_id[ID_LENGTH + 1]]
            delivery = Delivery(delivery_id, pending.about, channel, "", None, 0, _LAST_EVENT)
            batch.put(MARKS, id_key(delivery_id), Mark("fell_back"))
        uow.report_delivery(delivery, "cancelled", "fell_back")
    pending.awaited = []
    return None


def _can_reach(uow: UnitOfWork, notification: Notification, steps: Iterable[Step]) -> bool:
    channels = (get_channel(channel) for step in steps for channel in step.channels)
    return any(dispatch.can_reach(uow, notification, each) for each in channels)
