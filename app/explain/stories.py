"""Turns one notification's status events into a timeline in plain words, with advice."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from agents.routing.step_rules import DELIVERIES_PER_STEP
from agents.status.current import current_status, latest_by_delivery
from app.explain.reasons import REPLAY, RESEND, meaning
from schemas.ids import ID_LENGTH
from schemas.status import ChannelStatus, NotificationStatus, StatusEvent

# Their due time is only when Belfry looks again.
_OPEN_ENDED = ("paused", "provider_unavailable")
_BY_RULE = ("channel_opt_out", "category_opt_out", "marketing_opt_out", "not_opted_in")


class Fact(NamedTuple):
    name: str
    value: str
    is_obstacle: bool = False


class Step(NamedTuple):
    """A transition, or where one delivery stands."""

    at: datetime
    channel: str
    status: str
    reason: str
    sentence: str
    notes: list[str]
    advice: str


@dataclass
class Story:
    """One notification."""

    summary: NotificationStatus
    outcomes: list[Step]
    """Where each delivery stands, or the notification as a whole."""
    timeline: list[Step] = field(default_factory=list)
    facts: list[Fact] = field(default_factory=list)
    template_version: str | None = None
    is_sensitive: bool = False
    """Then its dead letter has no payload."""

    @property
    def may_be_replayed(self) -> bool:
        return not self.is_sensitive and any(REPLAY in step.advice for step in self.outcomes)

    @property
    def advice(self) -> list[str]:
        found = (step.advice for step in self.outcomes if step.advice)
        if self.is_sensitive:
            found = (each.replace(REPLAY, RESEND) for each in found)
        own = (each.replace("ID", self.summary.notification_id) for each in found)
        return list(dict.fromkeys(own))


def moment(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M:%S} UTC"


def story_of(events: list[StatusEvent]) -> Story:
    summary, last = current_status(events), events[-1]
    latest = latest_by_delivery(events)
    outcomes = [latest[each.delivery_id] for each in summary.per_channel]
    if not any(_decides(each, summary) for each in summary.per_channel):
        outcomes.append(latest[None])
    facts = {
        "User": last.user_id,
        "Template": last.template_id,
        "Priority": last.priority,
        "Category": last.category,
        "Caller": last.caller,
        "Campaign": last.campaign_id,
        "Idempotency key": last.idempotency_key,
        "Trace id": last.trace_id,
        "Submitted": last.submitted_at and moment(last.submitted_at),
    }
    return Story(
        summary,
        list(map(_step, outcomes)),
        list(map(_step, events)),
        [Fact(name, value) for name, value in facts.items() if value],
        last.template_version,
    )


def _decides(delivery: ChannelStatus, summary: NotificationStatus) -> bool:
    return (delivery.status, delivery.reason) == (summary.status, summary.reason)


def _step(event: StatusEvent) -> Step:
    sentence, advice = meaning(event.status, event.reason)
    # The second device of a user is "push 2".
    number = (
        int(event.delivery_id[ID_LENGTH + 2 :]) % DELIVERIES_PER_STEP if event.delivery_id else 0
    )
    channel = f"{event.channel} {number + 1}" if number else event.channel or ""
    return Step(
        event.at, channel, event.status, event.reason, sentence, list(_notes(event)), advice
    )


def _notes(event: StatusEvent) -> Iterator[str]:
    if event.detail and event.reason in _BY_RULE:
        yield f"decided by {event.detail}"
    elif event.detail:
        yield f"see {event.detail}" if event.reason == "digested" else event.detail
    if event.due_at and event.reason not in _OPEN_ENDED:
        yield f"until {moment(event.due_at)}"
    if event.provider:
        yield f"provider {event.provider}"
    if event.provider_message_id:
        yield f"its id there is {event.provider_message_id}"
    if event.attempts > 1:
        yield f"{event.attempts} attempts"
    if event.status == "sent" and event.channel:
        yield "a receipt is expected" if event.receipt_expected else "it sends no receipts"
    if event.silent:
        yield "a silent update, with no alert"
    if event.possible_duplicate:
        yield "may have arrived twice"
