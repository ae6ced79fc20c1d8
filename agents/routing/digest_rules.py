"""Decides which notifications share a digest, when it goes, and what its summary is given."""

from collections.abc import Sequence
from datetime import datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from msgspec.structs import replace
from xxhash import xxh3_128_digest

from schemas.deliveries import NotificationMeta
from schemas.requests import Recipient
from schemas.steps import CALENDAR_PERIODS, Period
from schemas.stored import pack
from schemas.templates import Template
from schemas.times import Duration, epoch_ms

Variables = dict[str, Any]

# A summary counts every message, and can show this many.
MAX_ITEMS = 50
_MAX_ITEM_BYTES = 256 * 1024


def key(
    user_key: bytes, about: NotificationMeta, template: Template, to: Recipient | None
) -> bytes:
    """Notifications with the same key share a digest.

    A summary is written by its newest member's template, and goes to that one's address and under
    its rules. So these must agree, unless a `digest_key` says that the templates go together.
    """
    subject = ("key", template.digest_key) if template.digest_key else ("id", about.template_id)
    return _key(user_key, subject, about, template, to)


def key_by_category(
    user_key: bytes, about: NotificationMeta, template: Template, to: Recipient | None
) -> bytes:
    """Where format 1 stored a digest. One may wait for a year, and may mix several templates."""
    as_stored = replace(template, stated_sensitive=bool(template.stated_sensitive))
    return _key(user_key, about.category, about, as_stored, to)


def _key(
    user_key: bytes,
    subject: object,
    about: NotificationMeta,
    template: Template,
    to: Recipient | None,
) -> bytes:
    addresses = (to.email, to.phone) if to else (None, None)
    kind = (about.priority, subject, template.required, template.sensitive, addresses)
    return user_key + xxh3_128_digest(pack((*kind, about.brand) if about.brand else kind))


def due_ms(period: Period, now_ms: int, zone_name: str, clock: str) -> int:
    """When a digest that opens now goes. Those by the day and the week go at `clock`, as HH:MM."""
    if period not in CALENDAR_PERIODS:
        return now_ms + Duration.parse(period)
    zone, days = ZoneInfo(zone_name), 7 if period == "weekly" else 1
    day = datetime.fromtimestamp(now_ms / 1000, zone).date()
    day -= timedelta(days=day.weekday() % days)
    while (at_ms := epoch_ms(datetime.combine(day, time.fromisoformat(clock), zone))) <= now_ms:
        day += timedelta(days=days)
    return at_ms


def summary(members: Sequence[tuple[Variables, int]], count: int) -> Variables:
    """The newest member's variables, with `digest.count` and as many `digest.items` as fit.

    `members` are each one's variables and size in bytes, oldest first.
    """
    items, total = [], 0
    for variables, size in reversed(members):
        if (total := total + size) <= _MAX_ITEM_BYTES:
            items.append(variables)
    return members[-1][0] | {"digest": {"count": count, "items": items[::-1]}}
