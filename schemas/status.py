"""What happened to a notification, and why. `docs/status.md` describes each reason."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from schemas.content import ChannelName, Priority

Status = Literal[
    "queued", "deferred",
    "sent", "delivered", "read", "opened", "clicked",
    "failed", "bounced", "suppressed", "rejected", "expired", "cancelled", "unknown",
    "erasing", "erased",
]  # fmt: skip
"""The last two are about a user, and have no notification."""

IN_PROGRESS: frozenset[Status] = frozenset({"queued", "deferred"})

Why = Literal[
    # queued, sent, delivered
    "accepted", "routed", "replayed", "falling_back", "accepted_by_provider", "receipt", "in_inbox",
    # read
    "marked_read",
    "fanning_out", "fanned_out",
    # deferred
    "scheduled", "quiet_hours", "legal_hours", "digest", "paused", "campaign_rate",
    "provider_unavailable", "provider_error", "throttled", "bad_credentials", "in_doubt",
    "template_unreadable", "no_public_url", "inbox_restoring", "next_step", "attachments_waiting",
    # rejected
    "invalid_request", "unknown_template", "invalid_variables", "wrong_priority", "unknown_user",
    "idempotency_conflict", "over_quota", "template_not_allowed", "unknown_brand",
    # suppressed
    "channel_opt_out", "category_opt_out", "marketing_opt_out", "frequency_cap", "silent_limit",
    "no_address", "address_suppressed", "address_changed", "digested", "superseded",
    "address_unsubscribed", "not_opted_in", "late", "already_read",
    "not_allowed", "country_not_allowed", "recipient_limit",
    "already_sent", "already_delivered", "condition_not_met", "muted", "rolled_up",
    "empty_audience",
    # failed, bounced, expired
    "no_provider", "render_failed", "refused_by_provider", "deadline_passed", "attempts_spent",
    "internal_error", "dead_address", "ttl_passed", "attachment_expired",
    # cancelled
    "cancelled_by_caller", "cancelled_by_operator", "fell_back", "withdrawn", "erased",
]  # fmt: skip


class StatusEvent(Struct, gc=False, rename="camel"):
    """One transition. It holds no message text, variable or address.

    With no `deliveryId` it is about the notification as a whole.
    """

    event_id: str
    notification_id: str | None
    user_id: str | None
    status: Status
    reason: Why
    at: datetime
    submitted_at: datetime | None = None
    idempotency_key: str | None = None
    caller: str | None = None
    campaign_id: str | None = None
    template_id: str | None = None
    template_version: str | None = None
    category: str | None = None
    priority: Priority | None = None
    trace_id: str | None = None
    due_at: datetime | None = None
    detail: str | None = None
    """The provider's error code, the field at fault, or the id of the digest that replaced it."""
    delivery_id: str | None = None
    channel: ChannelName | None = None
    provider: str | None = None
    provider_message_id: str | None = None
    attempts: int = 0
    silent: bool = False
    receipt_expected: bool = False
    possible_duplicate: bool = False
    country: str | None = None
    """An SMS recipient's, by ISO 3166 code."""
    segments: int | None = None
    """With `sent`, how many an SMS is billed as."""
    price: float | None = None
    """With `sent`, from the provider's `prices`, times the segments."""
    brand: str | None = None


class ChannelStatus(Struct, rename="camel"):
    """One delivery: a channel has one for each address."""

    channel: ChannelName
    status: Status
    reason: Why
    delivery_id: str
    provider: str | None
    provider_message_id: str | None
    attempts: int
    last_error: str | None
    receipt_expected: bool
    possible_duplicate: bool
    updated_at: datetime


class NotificationStatus(Struct, rename="camel"):
    """In progress while any delivery is. Then the best that any delivery achieved."""

    notification_id: str
    status: Status
    reason: Why
    detail: str | None
    per_channel: list[ChannelStatus]
    user_id: str | None
    idempotency_key: str | None
    caller: str | None
    campaign_id: str | None
    template_id: str | None
    priority: Priority | None
    submitted_at: datetime | None
    due_at: datetime | None
    updated_at: datetime
