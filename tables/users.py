"""Users, by `key_for` their id. Nothing here expires."""

from typing import Any, Literal

from msgspec import Struct, field

from schemas.addresses import SuppressionReason
from schemas.consent import Change, Via
from schemas.content import ChannelName, Platform
from schemas.endpoints import EndpointChannel, PushKeys
from schemas.stored import Part, Stored
from tables.table import Table


class Registration(Part):
    platform: Platform
    token: str
    at_ms: int
    owner: str | None = None
    """The provider that accepted its token after another had refused it."""
    provider: str | None = None
    """The app or environment that it was registered for. No other provider may be given it."""
    keys: PushKeys | None = None
    """For web push."""


class Endpoint(Part):
    channel: EndpointChannel
    url: str
    at_ms: int
    secret: str | None = None
    provider: str | None = None

    def __repr__(self) -> str:
        return f"Endpoint({self.channel}, ***)"


class CategoryChoice(Part):
    """What a user has chosen within one category. Its boolean is in `User.categories`."""

    channels: dict[ChannelName, bool] = field(default_factory=dict)
    digest: str | None = None
    """`daily`, `weekly`, `off` or a duration."""
    stamps: dict[str, int] = field(default_factory=dict)
    """When each channel, or `digest`, was last set or reset."""


class ConsentChange(Part):
    """A `ConsentEvent`, as it is kept with its user."""

    change: Change
    made_ms: int
    via: Via
    caller: str | None = None
    source: str | None = None
    category: str | None = None
    channel: ChannelName | None = None
    allowed: bool | None = None
    previous: bool | None = None
    at_ms: int = 0
    number: int = 0


class Replaced(Part):
    """A user's choices for one category, before an unsubscribe link turned it off."""

    enabled: bool | None
    channels: dict[ChannelName, bool]


class Undo(Part):
    at_ms: int
    before: dict[str, Replaced]
    """By category."""


class Quiet(Struct, array_like=True, frozen=True, gc=False):
    start: str
    end: str
    zone: str | None = None


class User(Stored):
    stamps: dict[str, int] = field(default_factory=dict)
    """By field, when its latest update was made, or else first reached Kafka."""
    email: str | None = None
    phone: str | None = None
    country: str = ""
    phone_zones: tuple[str, ...] = ()
    locale: str | None = None
    timezone: str | None = None
    devices: list[Registration] = field(default_factory=list)
    channels: dict[ChannelName, bool] = field(default_factory=dict)
    categories: dict[str, bool] = field(default_factory=dict)
    quiet: Quiet | None = None
    suppressions: dict[ChannelName, Literal["unchecked"] | SuppressionReason] = field(
        default_factory=dict
    )
    """What the address table has said, or has yet to say, of the email and the phone."""
    erased: bool = False
    """Then it holds only `erased_ms` and later opt-outs, so that late records recreate nothing."""
    erased_ms: int = 0
    """When the id's last erasure came, if that is known. It stays when the id is used again."""
    unsubscribed: tuple[ChannelName, ...] = ()
    """Where someone who has this user's address has unsubscribed it from marketing."""
    data: dict[str, Any] = field(default_factory=dict)
    choices: dict[str, CategoryChoice] = field(default_factory=dict)
    """By category."""
    muted_actors: dict[str, int] = field(default_factory=dict)
    """By id, since when."""
    muted_entities: dict[str, int] = field(default_factory=dict)
    """By `TYPE:ID`, since when."""
    endpoints: list[Endpoint] = field(default_factory=list)
    consent_log: bytes = b""
    """The latest `ConsentChange`s, packed, so that sending a message need not decode them."""
    undos: dict[str, Undo] | None = None
    """By the category that a link turned off."""
    id: str = ""
    """Empty once erased, and for a user of format 1 until `id_backfill.py` has found it."""
    created_ms: int = 0
    audiences: int = 0
    """How many they are in."""
    awaits_profile: bool = False
    """Another kind of update created them, and no profile or address has come since."""

    def is_suppressed(self, channel: ChannelName) -> bool:
        return self.suppressions.get(channel, "unchecked") != "unchecked"

    def known_suppressions(self) -> dict[ChannelName, str]:
        return {channel: why for channel, why in self.suppressions.items() if why != "unchecked"}

    def was_erased_since(self, at_ms: int) -> bool:
        return self.erased or at_ms <= self.erased_ms


USERS = Table("users", User)
NOBODY = User()
"""Stands in for a user who has no profile. Never change it."""
