"""What travels between the router, the senders and the providers."""

from typing import Literal

from msgspec import field

from schemas.attachments import StoredFile
from schemas.content import ChannelName, Content, Platform, Priority
from schemas.limits import Limit
from schemas.status import Status, Why
from schemas.stored import Part, Stored


class NotificationMeta(Part):
    """The facts of a notification that each of its status events repeats."""

    id: str
    user_id: str
    submitted_ms: int
    template_id: str | None = None
    template_version: str | None = None
    category: str | None = None
    priority: Priority | None = None
    idempotency_key: str | None = None
    caller: str | None = None
    campaign_id: str | None = None
    trace_id: str | None = None
    brand: str | None = None
    brand_version: str | None = None
    layout: str | None = None
    layout_version: str | None = None
    traceparent: str | None = None


EVENTS_PER_RUN = 1000
"""A replay numbers its status events from the next multiple of this, so that no id repeats."""

State = Literal["queued", "waiting", "calling", "doubt", "sent", "unknown"]
"""`agents/delivery/states.py` says what each means, and has every transition."""


RejectionKind = Literal[
    "gone",  # The token is dead.
    "unknown",  # It is not this provider's, or nobody's.
    "doubtful",  # The same, from a provider that may be set up wrongly, and so refuse them all.
    "message",  # It refused the message, and said nothing against the token.
]


class Rejection(Part):
    """One provider's refusal of a delivery to a device."""

    provider: str
    kind: RejectionKind
    since_ms: int
    """A device that has registered again since then is not dead."""


class RenderArgs(Part):
    """With the version of its template, all that is needed to render a message again."""

    variables: str
    """JSON."""
    locale: str
    zone: str
    default_locale: str
    user: str = ""
    """JSON: the part of the profile that its text reads."""


class GroupDigest(Part):
    """The groups that a summary is about. Their rows are read when it is sent."""

    collapse_keys: list[str]
    others: int
    """How many more it counts, but has no room to show."""


class Delivery(Stored):
    """One message to one address."""

    id: str
    about: NotificationMeta
    channel: ChannelName
    address: str
    content: Content | None
    """None if it is rendered when it is sent: from `render_args`, or if social, from its row."""
    deadline_ms: int
    events: int = 0
    """How many status events it has had. With its id, that names the next."""
    state: State = "queued"
    due_ms: int = 0
    attempt: int = 0
    """Rises with every intent, and is what receipts refer to."""
    attempts: int = 0
    """The calls that count: not those that were never made, or that our own setup spoiled."""
    provider: str | None = None
    country: str = ""
    platform: Platform | None = None
    receipt_expected: bool = False
    provider_message_id: str | None = None
    accepted: int = 0
    """The attempt that the provider took."""
    has_ttl: bool = False
    sensitive: bool = False
    required: bool = False
    has_fallback: bool = False
    """A later step depends on how it ends."""
    direct: bool = False
    """Addressed by the request's `to`, and not by a profile."""
    zones: tuple[str, ...] = ()
    """Where the recipient of a direct message may be."""
    suppressed: bool = False
    """The address table's verdict, if the delivery came by way of it."""
    unsubscribe_url: str | None = None
    collapse_key: str | None = None
    version: int = 0
    silent: bool = False
    waiting_for: Why | None = None
    """The last reason that was reported for a wait, so that the same one is not repeated."""
    doubted: list[int] = field(default_factory=list)
    """Attempts that may have been accepted."""
    possible_duplicate: bool = False
    errors: list[tuple[int, str]] = field(default_factory=list)
    needs_mark: bool = False
    """This attempt's call starts only after a `StartMark` names it."""
    callback_failures: int = 0
    """Calls that the provider accepted, and so may bill, and then reported as failed."""
    unsubscribed: bool = False
    """Part of the address table's verdict."""
    owner: str | None = None
    """The provider that is known to accept its device's token, and so is tried first."""
    rejections: tuple[Rejection, ...] = ()
    render_args: RenderArgs | None = None
    """In place of content that is long, and mostly the same for every reader."""
    address_provider: str | None = None
    """The provider that its device or endpoint was registered for. No other may be given it."""
    providers: tuple[str, ...] = ()
    """Those that its brand allows, best first. Empty for all."""
    limit: Limit | None = None
    """Its template's, which is charged to its address."""
    over_limit: bool = False
    """Part of the address table's verdict."""
    digest: GroupDigest | None = None
    status: Status | None = None
    """In a campaign, the one that its totals count it under."""
    segments: int | None = None
    price: float | None = None
    """With `segments`, for its latest attempt."""
    sender: str | None = None
    """Its brand's, in place of the provider's own."""
    reply_to: str | None = None
    attachments: tuple[StoredFile, ...] = ()


Outcome = Literal[
    "sent", "delivered",
    "refused", "dead_address", "opted_out",
    "retry", "throttled", "bad_credentials",
    "in_doubt", "not_called",
    "opened", "clicked", "unsubscribed",
]  # fmt: skip


class Receipt(Stored):
    """What became of one attempt, by our own call's outcome or by a provider's webhook."""

    delivery_id: str
    attempt: int
    provider: str
    outcome: Outcome
    provider_message_id: str | None = None
    code: str | None = None
    after_ms: int | None = None
    dead_since_ms: int | None = None
    by_callback: bool = False
    rejection: RejectionKind = "gone"
    """For `dead_address`, how much that says."""


class StartMark(Stored, tag=2):
    """These deliveries' calls are about to start. It shares a topic with the receipts."""

    lease_ms: int
    """When their lease ends, which tells this attempt from their others."""
    delivery_ids: list[str]
