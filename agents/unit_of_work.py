"""Wraps one batch of a delivery agent: caches its users, and collects its status events."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from agents.channels import channel_topics
from agents.controls import Controls
from agents.delivery.provider_router import ProviderRouter
from agents.guards import Guards
from agents.inbox.streams import Streams
from agents.routing.quotas import Quotas
from agents.runtime.agent import Agent
from agents.runtime.batch import NO_HEADERS, Batch
from agents.runtime.group_view import GroupView
from agents.status.campaigns import CampaignCounts
from agents.status.metrics import Metrics
from schemas.deliveries import Delivery, NotificationMeta
from schemas.ids import key_for, keys_for
from schemas.settings import Settings
from schemas.status import Status, StatusEvent, Why
from schemas.times import as_datetime
from schemas.topics import ADDRESS_CHANGES, DEAD_LETTERS, NOTIFICATION_STATUS, Topic
from tables.attachments import ATTACHMENTS
from tables.audiences import MEMBERSHIPS
from tables.campaigns import WHOLE
from tables.inbox import INBOXES, ROWS
from tables.notifications import (
    FREQUENCY_COUNTERS,
    FrequencyCounters,
    PendingNotification,
)
from tables.table import Table
from tables.users import USERS, User

if TYPE_CHECKING:
    from agents.tracing import Tracer

_MAX_DETAIL = 300
BULK_TABLES: Sequence[Table[Any]] = (INBOXES, ROWS, FREQUENCY_COUNTERS, MEMBERSHIPS, ATTACHMENTS)
"""They grow with the number of users, and no OTP needs them, so urgent agents start without."""


@dataclass(frozen=True)
class Dependencies:
    """What all of a worker's delivery agents share."""

    settings: Settings
    controls: Controls
    group: GroupView
    provider_router: ProviderRouter
    quotas: Quotas
    guards: Guards
    metrics: Metrics
    public_url: str
    """Empty if nobody outside could reach this deployment."""
    streams: Streams = field(default_factory=Streams)
    tracer: Tracer | None = None


class DeliveryAgent[T](Agent[T]):
    """Works on the partition of the user concerned, whose state all such agents share."""

    outputs: Sequence[Topic] = (
        NOTIFICATION_STATUS,
        DEAD_LETTERS,
        ADDRESS_CHANGES,
        *channel_topics(),
    )
    batch_size = 500

    def __init__(self, dependencies: Dependencies, waits_for: Sequence[Agent[Any]] = ()) -> None:
        """With `waits_for`, it also waits for the whole group to read earlier user updates."""
        self.dependencies = dependencies
        self.waits_for, self.waits_for_group = waits_for, bool(waits_for)


class UnitOfWork:
    """Use it in a `with` block. Its end writes the changed users and counters, and the events."""

    def __init__(self, dependencies: Dependencies, batch: Batch) -> None:
        self.dependencies = dependencies
        self.batch = batch
        self.now_ms = batch.now_ms
        self.controls = dependencies.controls
        self.settings = dependencies.settings.delivery
        self._now = as_datetime(batch.now_ms)
        self.events: list[StatusEvent] = []
        self.campaign_counts = CampaignCounts()
        self.has_inbox = batch.has(ROWS) and batch.has(INBOXES)
        """False while its tables are being restored."""
        self.user_keys: dict[str, bytes] = {}
        """Of those that have been fetched."""
        self._users: dict[str, User | None] = {}
        self._changed_users: dict[bytes, User] = {}
        self._counters: dict[bytes, FrequencyCounters] = {}

    def __enter__(self) -> UnitOfWork:
        return self

    def __exit__(self, *fault: object) -> None:
        batch = self.batch
        if self._changed_users:
            batch.put_all(USERS, self._changed_users)
        if self._counters:
            batch.put_all(FREQUENCY_COUNTERS, self._counters)
        if not fault[0]:
            self.campaign_counts.save(batch)
        if self.events:
            keys = [event.user_id or "" for event in self.events]
            headers = [
                [("traceId", e.trace_id.encode())] if e.trace_id else NO_HEADERS
                for e in self.events
            ]
            batch.send_all(NOTIFICATION_STATUS, keys, self.events, headers)
            batch.after_commit(partial(self.dependencies.metrics.count_statuses, self.events))

    def fetch_users(self, user_ids: Iterable[str]) -> None:
        """Read these in one go. It only saves time: `user` works without it."""
        if names := [each for each in user_ids if each not in self._users]:
            keys = keys_for(names)
            self._users.update(zip(names, map(self.batch.load(USERS, keys).get, keys), strict=True))
            self.user_keys.update(zip(names, keys, strict=True))

    def user(self, user_id: str) -> User | None:
        if user_id not in self._users:
            self.fetch_users([user_id])
        return self._users[user_id]

    def user_key(self, user_id: str) -> bytes:
        return self.user_keys.get(user_id) or key_for(user_id)

    def save_user(self, user_id: str, user: User) -> None:
        key = self.user_keys[user_id] = self.user_key(user_id)
        user.id = "" if user.erased else user_id
        self._users[user_id] = self._changed_users[key] = user

    def fetch_counters(self, user_ids: Iterable[str]) -> None:
        if keys := [key for key in map(self.user_key, user_ids) if key not in self._counters]:
            stored = self.batch.load(FREQUENCY_COUNTERS, keys)
            self._counters |= {key: stored.get(key) or FrequencyCounters() for key in keys}

    def counters(self, user_id: str) -> FrequencyCounters:
        """Changes to it are kept."""
        if (key := self.user_key(user_id)) not in self._counters:
            self.fetch_counters([user_id])
        return self._counters[key]

    def report(
        self, pending: PendingNotification, status: Status, why: Why, detail: str | None = None
    ) -> None:
        """Emit a status of the notification as a whole."""
        pending.events += 1
        event_id = f"{pending.about.id}.{pending.events - 1}"
        self._emit(event_id, pending.about, status, why, detail, pending.due_ms)
        if campaign_id := pending.about.campaign_id:
            pending.status = self.campaign_counts.move(campaign_id, WHOLE, pending.status, status)

    def report_delivery(
        self, delivery: Delivery, status: Status, why: Why, detail: str | None = None
    ) -> None:
        event_id = f"{delivery.id}.{delivery.events}"
        delivery.events += 1
        event = self._emit(event_id, delivery.about, status, why, detail, delivery.due_ms)
        event.delivery_id, event.channel = delivery.id, delivery.channel
        event.silent, event.country = delivery.silent, delivery.country or None
        if campaign_id := delivery.about.campaign_id:
            move = self.campaign_counts.move
            delivery.status = move(campaign_id, delivery.channel, delivery.status, status)
        if delivery.attempt:
            if status == "sent":
                event.segments, event.price = delivery.segments, delivery.price
            event.provider, event.attempts = delivery.provider, delivery.attempts
            event.provider_message_id = delivery.provider_message_id
            event.receipt_expected = delivery.receipt_expected
            event.possible_duplicate = delivery.possible_duplicate

    def report_erasure(self, user_id: str, status: Status, detail: str | None = None) -> None:
        event_id = f"{key_for(user_id).hex()}.{self.now_ms}.{status}"
        event = StatusEvent(event_id, None, user_id, status, "erased", self._now, detail=detail)
        self.events.append(event)

    def _emit(
        self,
        event_id: str,
        about: NotificationMeta,
        status: Status,
        why: Why,
        detail: str | None,
        due_ms: int,
    ) -> StatusEvent:
        event = StatusEvent(
            event_id,
            about.id,
            about.user_id or None,
            status,
            why,
            self._now,
            as_datetime(about.submitted_ms),
            about.idempotency_key,
            about.caller,
            about.campaign_id,
            about.template_id,
            about.template_version,
            about.category,
            about.priority,
            about.trace_id,
            as_datetime(due_ms) if status == "deferred" and due_ms > self.now_ms else None,
            detail and detail[:_MAX_DETAIL],
        )
        event.brand = about.brand
        self.events.append(event)
        if tracer := self.dependencies.tracer:
            self.batch.after_commit(partial(tracer.status, about, event))
        return event
