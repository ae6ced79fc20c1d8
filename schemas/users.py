"""A user's profile, preferences and devices, and the updates that change them."""

import re
from typing import Annotated, Any, Literal, get_args

from msgspec import UNSET, Meta, Struct, UnsetType, field, json, msgpack

from schemas.addresses import clean_email, clean_locale, clean_phone, clean_token, clean_zone
from schemas.audiences import EVERYONE
from schemas.consent import PastChange
from schemas.content import ChannelName, Platform
from schemas.endpoints import EndpointChannel, PushKeys, clean_keys, clean_secret, clean_url
from schemas.errors import Invalid, TooLarge
from schemas.inputs import InputDecoder
from schemas.preferences import CategoryName, Choice, Muted, check_muted, clean_categories
from schemas.preferences import category_name as category_name
from schemas.times import Time, check_recent, epoch_ms
from schemas.wire import Id, check_nesting

MAX_UPDATE_BYTES = 64 * 1024
MAX_DATA_BYTES, MAX_DATA_KEYS = 16 * 1024, 200

Token = Annotated[str, Meta(pattern=r"^[!-~]+$", max_length=4096)]
Categories = dict[CategoryName, Choice]
Data = dict[Annotated[str, Meta(min_length=1, max_length=128)], Any]
ProviderName = Annotated[str, Meta(min_length=1, max_length=128)]
Clearable = Literal["email", "phone", "locale", "timezone", "quietHours", "data"]
UpdateType = Literal[
    "profile", "preferences", "device", "device_removed", "endpoint", "endpoint_removed",
    "subscribe", "unsubscribe", "erase",
]  # fmt: skip

_CLOCK = re.compile(r"\s*([01]?\d|2[0-4]):([0-5]\d)(?::00)?\s*(?:([ap])m)?\s*", re.IGNORECASE)


class QuietHours(Struct, frozen=True, omit_defaults=True):
    """From `start` until `end`, as HH:MM. Without `tz`, in the profile's zone."""

    start: str
    end: str
    tz: str | None = None


class Profile(Struct):
    email: str | None = None
    phone: str | None = None
    locale: str | None = None
    timezone: str | None = None
    data: Data = field(default_factory=dict)


class Preferences(Struct, rename="camel"):
    """What is not listed is at its default. The category `marketing` covers all marketing."""

    channels: dict[ChannelName, bool] = field(default_factory=dict)
    categories: Categories = field(default_factory=dict)
    quiet_hours: QuietHours | None = None
    muted: Muted | UnsetType = UNSET


class Device(Struct, omit_defaults=True):
    platform: Platform
    token: Token
    provider: ProviderName | None = None
    keys: PushKeys | None = None
    """For the platform `web`. No reply has them."""


class NewEndpoint(Struct):
    channel: EndpointChannel
    url: str
    secret: str | None = None
    provider: ProviderName | None = None


class UserUpdate(Struct, gc=False, omit_defaults=True, rename="camel"):
    """Changes the fields that it gives, and those that it lists in `clear`. Others stay."""

    type: UpdateType
    user_id: Id
    email: str | None = None
    phone: str | None = None
    locale: str | None = None
    timezone: str | None = None
    channels: dict[ChannelName, bool] | None = None
    categories: Categories | None = None
    quiet_hours: QuietHours | None = None
    platform: Platform | None = None
    token: Token | None = None
    clear: list[Clearable] | None = None
    updated_at: Time | None = None
    """When the change was made. The latest wins. By default, when it reached Kafka."""
    source: Annotated[Any, Meta(description="Text that says where the change was made.")] = None
    """For the record of consent. What is not text is ignored, as other tools use this name."""
    data: Data | None = None
    muted: Muted | None = None
    provider: ProviderName | None = None
    """The device's or the endpoint's."""
    keys: PushKeys | None = None
    channel: str | None = None
    """The endpoint's: `webhook` or `chat`. With `url` and `secret`, other types ignore it."""
    url: str | None = None
    secret: str | None = None
    endpoint_id: Annotated[str, Meta(pattern="^[0-9a-f]{16}$")] | None = None
    """In place of `url`, the endpoint to remove."""
    via: Annotated[Any, Meta(description="`belfry publish` sets it to `file`.")] = None
    audience: Id | None = None
    """To `subscribe` to, or `unsubscribe` from."""
    consent_history: list[PastChange] | None = None
    """`belfry publish` sets it, when it restores an export."""

    def __repr__(self) -> str:
        return f"UserUpdate({self.type}, ***)"

    @property
    def updated_ms(self) -> int:
        """Zero if it has no time. Some languages write an unset one as the year 1 or as 1970."""
        return max(0, epoch_ms(self.updated_at)) if self.updated_at else 0


_decoder = InputDecoder(UserUpdate, MAX_UPDATE_BYTES)


def decode_update(raw: bytes) -> UserUpdate:
    """The one check of an update, whether it comes by Kafka, by HTTP or in a file."""
    (update,) = _decoder.plain([_decoder.decode(raw)])
    if update.updated_at:
        check_recent(update.updated_at, "updatedAt")
    update.email = clean_email(update.email) if update.email else None
    update.phone = clean_phone(update.phone) if update.phone else None
    update.locale = clean_locale(update.locale) if update.locale else None
    update.timezone = clean_zone(update.timezone) if update.timezone else None
    if update.categories:
        update.categories = clean_categories(update.categories)
    if update.muted:
        check_muted(update.muted)
    if update.data:
        _check_data(update.data, raw)
    if hours := update.quiet_hours:
        update.quiet_hours = QuietHours(
            clean_clock(hours.start, "quietHours.start"),
            clean_clock(hours.end, "quietHours.end"),
            clean_zone(hours.tz, "quietHours.tz") if hours.tz else None,
        )
    if update.token or update.type in ("device", "device_removed"):
        _clean_device(update)
    if update.type in ("endpoint", "endpoint_removed"):
        _clean_endpoint(update)
    if update.type in ("subscribe", "unsubscribe") and update.audience in (None, EVERYONE):
        problem = "is built in, and has every user" if update.audience else "is required"
        raise Invalid(problem, "audience")
    return update


def _check_data(data: dict[str, Any], raw: bytes) -> None:
    check_nesting(data, "data", raw)
    if len(raw) > MAX_DATA_BYTES and (size := len(json.encode(data))) > MAX_DATA_BYTES:
        raise TooLarge(f"{size:,} bytes is over the limit of {MAX_DATA_BYTES:,}", "data")
    try:
        msgpack.encode(data)
    except OverflowError:
        raise Invalid("holds an integer of over 64 bits; write it as a string", "data") from None


def _clean_device(update: UserUpdate) -> None:
    if not update.token:
        raise Invalid("is required", "token")
    update.token = clean_token(update.token)
    if update.type == "device_removed":
        return
    if not update.platform:
        raise Invalid("is required", "platform")
    if update.platform != "web":
        update.keys = None
    elif update.keys:
        update.token, update.keys = clean_url(update.token, "token"), clean_keys(update.keys)
    else:
        raise Invalid("is required for the platform web, with p256dh and auth", "keys")


def _clean_endpoint(update: UserUpdate) -> None:
    if update.url:
        update.url = clean_url(update.url)
    elif not (update.type == "endpoint_removed" and update.endpoint_id):
        raise Invalid("is required", "url")
    if update.type == "endpoint_removed":
        return
    if update.channel not in get_args(EndpointChannel):
        raise Invalid(f"must be {' or '.join(get_args(EndpointChannel))}", "channel")
    if update.channel == "chat":
        update.secret = None
        if not update.provider:
            raise Invalid("is required for chat, since each service has its own format", "provider")
    elif update.secret:
        update.secret = clean_secret(update.secret)
    else:
        raise Invalid("is required, to sign what is sent", "secret")


def clean_clock(text: str, field: str) -> str:
    """A time of day, such as `8:00` or `10:30 PM`, as HH:MM."""
    match = _CLOCK.fullmatch(text)
    if not match or (match[3] and int(match[1]) > 12) or (match[1] == "24" and match[2] != "00"):
        raise Invalid("must be a time of day, as in 22:00", field)
    hour = int(match[1]) % 12 + 12 * (match[3].lower() == "p") if match[3] else int(match[1]) % 24
    return f"{hour:02}:{match[2]}"
