"""A user's profile, preferences and devices, and the updates that change them."""

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from schemas.addresses import clean_email, clean_locale, clean_phone, clean_token, clean_zone
from schemas.content import ChannelName, Platform
from schemas.errors import Invalid
from schemas.inputs import InputDecoder
from schemas.times import Time, check_recent, epoch_ms
from schemas.wire import Id

MAX_UPDATE_BYTES = 64 * 1024
MAX_CATEGORIES = 500

Token = Annotated[str, Meta(pattern=r"^[!-~]+$", max_length=4096)]
Category = Annotated[str, Meta(min_length=1, max_length=128)]
Categories = Annotated[dict[Category, bool], Meta(max_length=MAX_CATEGORIES)]
Clearable = Literal["email", "phone", "locale", "timezone", "quietHours"]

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


class Preferences(Struct, rename="camel"):
    """What is not listed is allowed. The category `marketing` covers all marketing."""

    channels: dict[ChannelName, bool] = field(default_factory=dict)
    categories: Categories = field(default_factory=dict)
    quiet_hours: QuietHours | None = None


class Device(Struct):
    platform: Platform
    token: Token


class UserUpdate(Struct, gc=False, omit_defaults=True, rename="camel"):
    """Changes the fields that it gives, and those that it lists in `clear`. Others stay."""

    type: Literal["profile", "preferences", "device", "device_removed", "erase"]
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
        update.categories = {category_name(name): on for name, on in update.categories.items()}
    if hours := update.quiet_hours:
        update.quiet_hours = QuietHours(
            clean_clock(hours.start, "quietHours.start"),
            clean_clock(hours.end, "quietHours.end"),
            clean_zone(hours.tz, "quietHours.tz") if hours.tz else None,
        )
    if update.token:
        update.token = clean_token(update.token)
    if update.type in ("device", "device_removed") and not update.token:
        raise Invalid("is required", "token")
    if update.token and not update.platform and update.type != "device_removed":
        raise Invalid("is required", "platform")
    return update


def category_name(written: str) -> str:
    """The name in lower case, so that an opt-out from `Offers` stops the category `offers`."""
    return written.strip().lower()


def clean_clock(text: str, field: str) -> str:
    """A time of day, such as `8:00` or `10:30 PM`, as HH:MM."""
    match = _CLOCK.fullmatch(text)
    if not match or (match[3] and int(match[1]) > 12) or (match[1] == "24" and match[2] != "00"):
        raise Invalid("must be a time of day, as in 22:00", field)
    hour = int(match[1]) % 12 + 12 * (match[3].lower() == "p") if match[3] else int(match[1]) % 24
    return f"{hour:02}:{match[2]}"
