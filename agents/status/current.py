"""Works out a notification's current status from its status events."""

from schemas.deliveries import EVENTS_PER_RUN
from schemas.status import IN_PROGRESS, ChannelStatus, NotificationStatus, Status, StatusEvent

_PRECEDENCE: list[Status] = [
    "queued", "deferred", "read", "clicked", "opened", "delivered", "sent", "unknown",
    "failed", "bounced", "expired", "cancelled", "rejected", "suppressed",
]  # fmt: skip
_ERRORS = {"provider_error", "throttled", "bad_credentials", "in_doubt"}


def current_status(events: list[StatusEvent]) -> NotificationStatus:
    """`events` are all of one notification's, in order."""
    latest = latest_by_delivery(events)
    whole = latest.get(None)
    if whole and whole.status in IN_PROGRESS and _has_been_routed_since(whole, events):
        del latest[None]
    decisive = min(latest.values(), key=lambda event: _PRECEDENCE.index(event.status))
    errors = {event.delivery_id: event.detail or event.reason for event in events if _erred(event)}
    per_channel = [
        ChannelStatus(
            event.channel,
            event.status,
            event.reason,
            delivery_id,
            event.provider,
            event.provider_message_id,
            event.attempts,
            errors.get(delivery_id),
            event.receipt_expected,
            event.possible_duplicate,
            event.at,
        )
        for delivery_id, event in latest.items()
        if delivery_id and event.channel
    ]
    last = events[-1]
    return NotificationStatus(
        last.notification_id or "",
        decisive.status,
        decisive.reason,
        decisive.detail,
        per_channel,
        last.user_id,
        last.idempotency_key,
        last.caller,
        last.campaign_id,
        last.template_id,
        last.priority,
        last.submitted_at,
        decisive.due_at,
        last.at,
    )


def latest_by_delivery(events: list[StatusEvent]) -> dict[str | None, StatusEvent]:
    """The event that says where each stands. The notification as a whole is under None."""
    # An open may be reported after the click that it led to.
    clicks = (event for event in events if event.status == "clicked")
    return {event.delivery_id: event for event in (*events, *clicks)}


def _has_been_routed_since(whole: StatusEvent, events: list[StatusEvent]) -> bool:
    # A delivery's first event is numbered 0, or for a replay a multiple of `EVENTS_PER_RUN`.
    numbers = (event.event_id.rpartition(".")[2] for event in events[events.index(whole) + 1 :])
    return any(number.isdigit() and int(number) % EVENTS_PER_RUN == 0 for number in numbers)


def _erred(event: StatusEvent) -> bool:
    return event.status in ("failed", "bounced", "unknown") or event.reason in _ERRORS
