"""Notifications and deliveries that have not ended, and what guards against repeats."""

from collections.abc import Mapping
from functools import cache
from typing import Literal

from msgspec import field
from xxhash import xxh3_64_digest, xxh3_64_hexdigest

from schemas.attachments import StoredFile
from schemas.content import ChannelName, Priority
from schemas.deliveries import Delivery, GroupDigest, NotificationMeta, StartMark
from schemas.ids import ID_LENGTH, hash_in_key, id_key
from schemas.moves import split_mark
from schemas.status import Status, Why
from schemas.steps import Progress
from schemas.stored import Part, Stored
from schemas.times import DAY_MS
from schemas.topics import QUEUE_RETENTION_MS, Topic
from tables.moves import Entries, Move, merged, timer_by_hash
from tables.placement import Unhashed, by_key_hash, on_own_partition
from tables.table import Table
from tables.timers import Timers, timer_table

IDEMPOTENCY_MS = DAY_MS


class IdempotencyRecord(Stored):
    """The first use of an idempotency key."""

    notification_id: str
    payload_hash: bytes
    submitted_ms: int
    campaign_id: str | None = None


Stage = Literal[
    "admit",  # Its template or user may yet turn up, or its key may yet be freed.
    "route",  # Scheduled or deferred.
    "digest",
    "fallback",  # Its next step goes only if the earlier ones stay unsent.
]


class Turn(Part):
    """A notification's place under its campaign's rate."""

    at_ms: int
    ordered_ms: int
    """When the operator set that rate. A later order gives out new turns."""


class GroupUpdate(Part):
    """What a notification about a group has in place of variables."""

    collapse_key: str
    kind: Literal["alert", "repeat", "silent"]
    """Only an `alert` has steps that wait. A `repeat` leaves those to an earlier alert."""
    row_only: Why | None = None
    """Why it goes to no provider."""
    digest: GroupDigest | None = None


class Answers(Part):
    """What the partitions have said so far of a request to an audience."""

    share: str = "0"
    """A fraction of the whole."""
    members: int = 0


class PendingNotification(Stored):
    """A notification that the router is to look at again."""

    about: NotificationMeta
    request: bytes = b""
    """JSON."""
    stage: Stage = "route"
    due_ms: int = 0
    expires_ms: int = 0
    events: int = 0
    waiting_for: Why | None = None
    turn: Turn | None = None
    digested: bool = False
    """It has had its time in a digest."""
    channel: ChannelName | None = None
    """Only from format 1: the one that it has gone out on, with those left in its request."""
    awaited: list[str] = field(default_factory=list)
    """The deliveries of its latest step that have not ended."""
    start_ms: int = 0
    """When its deadline began. Zero means `due_ms`: a wait that someone chose starts it afresh."""
    replays: int = 0
    step: int = 0
    """The index of the next to run."""
    step_ms: int = 0
    """When the step before it ran."""
    reached: Progress | None = None
    """The furthest that any of its steps is known to have got."""
    got_out: bool = False
    """A delivery of its latest step has ended without failing."""
    failed: tuple[tuple[ChannelName, Why], ...] = ()
    """The deliveries that could not be queued, and need a dead letter."""
    group: GroupUpdate | None = None
    status: Status | None = None
    """In a campaign, the one that its totals count it under."""
    answers: Answers | None = None
    """Set once it has been fanned out."""
    attachments: tuple[StoredFile, ...] = ()


class Digest(Stored):
    due_ms: int
    count: int
    members: list[str]
    """The newest of the held notifications, oldest first."""


class AlertWindow(Part):
    """A user's alerts of one type in one window. See `agents/routing/rollup_rules.py`."""

    ends_ms: int
    entity_type: str
    """Empty once they have been about several."""
    alerts: int = 0
    entities: int = 0
    groups: list[int] = field(default_factory=list)
    """Hashes, as are `people`."""
    people: list[int] = field(default_factory=list)
    pushes: int = 0
    """How many its rollup has booked."""
    push_ms: int = 0
    """When the latest of those goes."""


class FrequencyCounters(Stored):
    """What a user has had lately, for the frequency caps."""

    marketing: dict[ChannelName, dict[str, int]] = field(default_factory=dict)
    """By the end of each notification's id, when it went out."""
    silent_ms: list[int] = field(default_factory=list)
    alert_windows: dict[str, AlertWindow] = field(default_factory=dict)


class Mark(Stored):
    """A fact for a delivery that may still be in a topic, and so cannot be changed in place."""

    kind: Literal["cancelled", "fell_back", "reached", "suppressed", "unsubscribed"]
    """Under a notification's key, a delivery's, a `reached_key` or an address's fingerprint."""


class Pace(Stored):
    """The next free turn in one partition's share of a throttled campaign."""

    next_ms: float
    ordered_ms: int


class Line(Part):
    """Deliveries that wait for the same providers. See `agents/delivery/backlog.py`."""

    route: list[str]
    """Their providers, best first."""
    from_ms: int
    """None of them joined before this."""
    size: int = 0


class Lines(Stored):
    by_name: dict[str, Line]


def _place_mark(key: bytes, mark: Mark) -> int | Unhashed:
    """Marketing that was addressed by `to` may wait on any partition."""
    is_of_address = mark.kind in ("suppressed", "unsubscribed")
    return Unhashed.EVERY_PARTITION if is_of_address else by_key_hash(key, mark)


def _latest_pace(paces: list[Pace]) -> Pace:
    return max(paces, key=lambda pace: (pace.ordered_ms, pace.next_ms))


def _move_lines(key: bytes, copies: Mapping[int, Lines], move: Move) -> Entries[Lines]:
    """Each new partition's lines, counted from the keys that it gets of their queues."""
    found: dict[int, Lines] = {}
    for partition, lines in copies.items():
        for name, old in lines.by_name.items():
            for _, due in move.scan(TIMERS, partition, line_queue(key.decode(), name).prefix):
                for waiting in due.keys:
                    own = found.setdefault(hash_in_key(waiting) % move.new_count, Lines({})).by_name
                    line = own.setdefault(name, Line(old.route, old.from_ms))
                    line.size, line.from_ms = line.size + 1, min(line.from_ms, old.from_ms)
    return ((number, key, lines) for number, lines in found.items())


def _move_marks(key: bytes, copies: Mapping[int, StartMark], move: Move) -> Entries[StartMark]:
    for mark in copies.values():
        for number, part in split_mark(mark, move.new_count).items():
            yield number, start_mark_key(part), part


IDEMPOTENCY_RECORDS = Table("idempotency-keys", IdempotencyRecord, 2 * IDEMPOTENCY_MS)
PENDING = Table("pending", PendingNotification)
DIGESTS = Table("digests", Digest)
DELIVERIES = Table("deliveries", Delivery)
FREQUENCY_COUNTERS = Table("allowances", FrequencyCounters, 2 * DAY_MS)
MARKS = Table("marks", Mark, QUEUE_RETENTION_MS + DAY_MS, placement=_place_mark)
PACES = Table("campaign-paces", Pace, 30 * DAY_MS, on_own_partition, moves=merged(_latest_pace))
BACKLOGS = Table("backlogs", Lines, placement=on_own_partition, moves=_move_lines)
START_MARKS = Table("start-marks", StartMark, 2 * DAY_MS, on_own_partition, moves=_move_marks)

TIMERS = timer_table("delivery-timers")
ROUTE_TIMERS: dict[Priority | None, Timers] = {
    "transactional": Timers(TIMERS, "route-transactional", timer_by_hash),
    "marketing": Timers(TIMERS, "route-marketing", timer_by_hash),
    "social": Timers(TIMERS, "route-social", timer_by_hash),
}
RECEIPT_TIMERS = Timers(TIMERS, "receipts", timer_by_hash)


@cache
def send_timers(queue: Topic) -> Timers:
    """The timers of the sender that reads this topic."""
    return Timers(TIMERS, queue.name, timer_by_hash, is_polled=True)


def line_queue(topic: str, line: str) -> Timers:
    """Ordered keys, as timers are, by when they joined the line. No agent is woken for them."""
    return Timers(TIMERS, f"{topic}/{xxh3_64_hexdigest(line.encode())}")


def reached_key(an_id: str) -> bytes:
    """The key of a delivery's `reached` mark. For a notification's id, the prefix of them all."""
    return id_key(an_id[:ID_LENGTH]) + b"+" + an_id[ID_LENGTH:].encode()


def start_mark_prefix(lease_ms: int) -> bytes:
    """Marks are found by their lease. Each belongs to the partition that it was written on."""
    return lease_ms.to_bytes(8)


def start_mark_key(mark: StartMark) -> bytes:
    return start_mark_prefix(mark.lease_ms) + xxh3_64_digest(mark.delivery_ids[0].encode())
