"""Decides whether a notification's next step goes, waits or is skipped."""

from collections.abc import Sequence
from typing import NamedTuple

from schemas.content import ChannelName
from schemas.ids import ID_LENGTH
from schemas.status import Status, Why
from schemas.steps import Progress, Step
from tables.notifications import PendingNotification

DELIVERIES_PER_STEP = 100
"""When a later step uses a channel again, its deliveries' numbers start at a multiple of this."""

_RANKS: dict[Progress | None, int] = {None: 0, "sent": 1, "delivered": 2, "read": 3}
_SKIPS: dict[Progress | None, Why] = {
    "sent": "already_sent",
    "delivered": "already_delivered",
    "read": "already_read",
}


class Skip(NamedTuple):
    why: Why
    detail: str | None = None


class Wait(NamedTuple):
    due_ms: int
    """Zero if only the end of an earlier delivery can end the wait."""


def decide(step: Step, pending: PendingNotification, now_ms: int) -> Skip | Wait | None:
    """None lets the step go on, to its `if` and to the rules that every step must pass."""
    if step.digest and pending.digested:
        return None  # It now speaks for others too.
    unless = step.unless or ("read" if step.digest else None)
    if unless and _RANKS[pending.reached] >= _RANKS[unless]:
        return Skip(_SKIPS[unless])
    if step.unless and has_failed(pending):
        return None
    if step.after:
        due_ms = pending.step_ms + step.after
        return Wait(due_ms) if now_ms < due_ms else None
    needs_outcome = step.unless == "sent" or (step.unless and not step.digest)
    return Wait(0) if needs_outcome and pending.awaited else None


def has_failed(pending: PendingNotification) -> bool:
    """Whether nothing has come of the latest step that ran, and nothing still can."""
    return not (pending.awaited or pending.got_out)


def note_run(
    pending: PendingNotification,
    step: Step,
    outcomes: Sequence[list[str] | None],
    failed: Sequence[tuple[ChannelName, Why]],
    now_ms: int,
) -> None:
    """Move past a step that has gone, given what `dispatch.to_channel` said of each channel."""
    takes_over = step.unless and has_failed(pending)
    pending.awaited = [each for queued in outcomes if queued for each in queued]
    pending.got_out = [] in outcomes  # It is in the inbox or in a rollup, and needs no provider.
    if pending.got_out:
        note_progress(pending, "delivered")
    earlier = () if takes_over and not has_failed(pending) else pending.failed
    pending.failed = (*earlier, *failed)
    pending.step, pending.step_ms, pending.waiting_for = pending.step + 1, now_ms, None


def note_progress(pending: PendingNotification, progress: Progress) -> None:
    if _RANKS[progress] > _RANKS[pending.reached]:
        pending.reached = progress


def progress_of(status: Status, why: Why) -> Progress | None:
    """How far a delivery that ended so has got. One that may have gone out counts as sent."""
    if why == "already_read":
        return "read"
    if status == "delivered":
        return "delivered"
    return "sent" if status in ("sent", "unknown") or why == "superseded" else None


def uses_of(channel: ChannelName, steps: Sequence[Step]) -> int:
    return sum(channel in step.channels for step in steps)


def delivery_id(first_use_id: str, earlier_uses: int) -> str:
    """A delivery's id, on a channel that this many earlier steps have named."""
    stem, number = first_use_id[: ID_LENGTH + 2], int(first_use_id[ID_LENGTH + 2 :])
    return f"{stem}{earlier_uses * DELIVERIES_PER_STEP + number}"
