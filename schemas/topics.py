"""Belfry's topics, and the names that they take in one deployment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

from schemas.moves import (
    RecordRule,
    by_posted_hash,
    discard_record,
    move_address_news,
    move_receipt,
    to_any_partition,
)
from schemas.settings import Settings
from schemas.times import DAY_MS, HOUR_MS

QUEUE_RETENTION_MS = 7 * DAY_MS


@dataclass(frozen=True, eq=False)
class Topic:
    name: str
    public: bool = False
    """Other teams use it and may own it, so its records may be on any partition."""
    config: Mapping[str, str] = field(default_factory=dict)
    """What Belfry sets when it creates the topic."""
    size: int | None = None
    """Its partition count, if that is not the one that Belfry's topics share."""
    any_size: bool = False
    """Whether it works with whatever partition count it already has."""
    compressed: bool = True
    """Whether transactions write it with zstd. Not where that would be much of the work."""
    moves: RecordRule | None = None
    """For an internal input, where `belfry repartition` puts its unread records."""

    @property
    def has_generations(self) -> bool:
        """Whether `belfry repartition` replaces it with a topic of another name."""
        return not (self.public or self.size)

    def name_in(self, settings: Settings, generation: int = 0) -> str:
        if not self.public:
            suffix = f"-g{generation}" if generation and self.has_generations else ""
            return f"{settings.topics.prefix}{settings.kafka.group}-{self.name}{suffix}"
        chosen: str = getattr(settings.topics, self.name.replace("-", "_"))
        return chosen or settings.topics.prefix + self.name


def kept_for(retention_ms: int) -> dict[str, str]:
    # A record goes only with its whole segment, so a quiet topic must start new ones too.
    limits = {"retention.ms": str(retention_ms), "segment.ms": str(DAY_MS)}
    return {"cleanup.policy": "delete"} | limits


@cache
def internal(name: str, moves: RecordRule | None = None) -> Topic:
    """Topics are compared by identity, so one name always gives the same object."""
    return Topic(name, config=kept_for(QUEUE_RETENTION_MS), moves=moves)


def repartition_topic_of(public: Topic) -> Topic:
    """Carries a public topic's misplaced records to the partition that they belong to."""
    return internal(f"{public.name}-placed")


@cache
def past_of(public: Topic) -> Topic:
    """What a derived table's topic held before a repartition, placed for the new count."""
    return Topic(f"{public.name}-past", config=public.config)


# Deadlines and the order of updates go by a record's time, so one clock should stamp them all.
BROKER_TIME = {"message.timestamp.type": "LogAppendTime"}


def _public(name: str, retention_days: int, *, compressed: bool = True) -> Topic:
    config = kept_for(retention_days * DAY_MS)
    return Topic(name, True, config, any_size=True, compressed=compressed)


def _input(name: str) -> Topic:
    return Topic(name, public=True, any_size=True, config=kept_for(7 * DAY_MS) | BROKER_TIME)


ENGAGEMENT_EVENTS = _input("engagement-events")
NOTIFICATIONS_TRANSACTIONAL = _input("notifications-transactional")
NOTIFICATIONS_MARKETING = _input("notifications-marketing")
USER_UPDATES = _input("user-updates")
AGGREGATED_NOTIFICATIONS = _public("aggregated-notifications", 7, compressed=False)
DEAD_LETTERS = _public("dead-letters", 30)
CONSENT_EVENTS = _public("consent-events", 30)
# Each partition's history is rebuilt from its own part of this topic, so the counts must agree.
STATUS_RETENTION_MS = 30 * DAY_MS
NOTIFICATION_STATUS = Topic("notification-status", True, kept_for(STATUS_RETENTION_MS))

# Each channel has a topic for each priority too: see `agents/channels/base.py`.
DELIVERY_RECEIPTS = internal("delivery-receipts", move_receipt)
ADDRESS_CHANGES = internal("address-changes", by_posted_hash)
ADDRESS_NEWS = internal("address-news", move_address_news)
ERASURES = internal("erasures", discard_record)  # The rule of `AWAITED` asks again.
REPLAYS = internal("replays", by_posted_hash)
CONTROLS = Topic("controls", config={"cleanup.policy": "compact"}, size=1)
LAYOUTS = Topic("layouts", config={"cleanup.policy": "compact"}, size=1)
HELD_LETTERS = Topic("held-letters", config=kept_for(30 * DAY_MS), moves=to_any_partition)
REPORT_RETENTION_MS = HOUR_MS
WORKER_REPORTS = Topic("worker-reports", config=kept_for(REPORT_RETENTION_MS), size=1)
CHECKPOINTS = Topic(
    "checkpoints",
    # The open segment is never compacted, and a reader has to read all of it.
    config={"cleanup.policy": "compact", "segment.bytes": str(16 << 20)} | BROKER_TIME,
    size=1,
    compressed=False,
)
