"""Asks the HTTP API about a notification, a user, an address or an idempotency key.

Addresses are masked here, so nothing that this module returns holds a whole one.
"""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode

import msgspec
from msgspec import Struct

from agents.users.devices import canonical
from app.explain.reasons import SUPPRESSIONS
from app.explain.stories import Fact, Story, moment, story_of
from schemas.addresses import clean_address, fingerprint, masked
from schemas.consent import ConsentEvent
from schemas.errors import Invalid
from schemas.ids import ID_LENGTH, is_id
from schemas.requests import user_id_for
from schemas.status import NotificationStatus, StatusEvent
from schemas.templates import is_sensitive
from schemas.users import Device, Preferences

Get = Callable[[str], Awaitable[Any]]
"""The parsed JSON at a path of the API, or None if that answers 404."""

_HOLDERS_SHOWN = 5
_MOST_SHOWN = 10
NO_TRACE = (
    "History is kept for 30 days. A request leaves none while it is still unread in Kafka, or if "
    "it was refused over HTTP, where the reply gave the reason."
)


@dataclass
class Finding:
    """A user, an address or an idempotency key, and the notifications that go with it."""

    kind: str
    name: str
    facts: list[Fact] = field(default_factory=list)
    stories: list[Story] = field(default_factory=list)
    remark: str = ""
    older: str | None = None
    """The cursor for a user's next page."""

    @property
    def is_known(self) -> bool:
        return bool(self.facts or self.stories)


class _Events(Struct):
    items: list[StatusEvent]


class _Page(Struct):
    items: list[NotificationStatus]
    next: str | None = None


class _Consent(Struct):
    items: list[ConsentEvent]


class _Profile(Struct):
    email: str | None
    phone: str | None
    locale: str | None
    timezone: str | None
    devices: list[Device]
    suppressed: dict[str, str]


class Address(Struct, rename="camel"):
    address: str
    reason: str | None
    since: datetime | None
    user_ids: list[str]
    unsubscribed: bool = False

    @property
    def is_blocked(self) -> bool:
        return bool(self.reason or self.unsubscribed)

    @property
    def state(self) -> str:
        if not (self.reason and self.since):
            return "unsubscribed from marketing" if self.unsubscribed else "not suppressed"
        return f"suppressed since {moment(self.since)}, because {SUPPRESSIONS[self.reason]}"


def as_id(text: str) -> str | None:
    """The notification that a pasted notification id or delivery id names."""
    spelt = text[:ID_LENGTH].upper() + text[ID_LENGTH:]
    return spelt[:ID_LENGTH] if is_id(spelt) else None


def api_path(collection: str, name: str) -> str:
    return f"/v1/{collection}/{quote(name, safe='')}"


def address_path(collection: str, text: str) -> str:
    """Digits with no + would pass for a device token, and be reported as not suppressed."""
    address = clean_address(text.strip())
    if not address.strip("0123456789 ()-./") and len(address) < 20:
        raise Invalid("must start with + and a country code, as in +442079460123", "address")
    return api_path(collection, address)


async def notification(get: Get, notification_id: str) -> Story | None:
    events = await _read(get, f"/v1/notifications/{notification_id}/events", _Events)
    if not events:
        return None
    story = story_of(events.items)
    if story.may_be_replayed and (template_id := story.summary.template_id):
        query = urlencode({"version": story.template_version or ""})
        stored = await get(f"{api_path('templates', template_id)}?{query}")
        story.is_sensitive = bool(
            stored and is_sensitive(stored["category"], stored.get("sensitive"))
        )
    return story


async def user(get: Get, user_id: str, limit: int, cursor: str = "", key: str = "") -> Finding:
    path, finding = api_path("users", user_id), Finding("User", user_id)
    if profile := await _read(get, path, _Profile):
        preferences = await _read(get, f"{path}/preferences", Preferences)
        finding.facts = [*_reach(profile), *_choices(preferences or Preferences())]
        record = await _read(get, f"{path}/consent", _Consent)
        finding.facts += map(_consent_fact, record.items[:_MOST_SHOWN] if record else ())
    query = urlencode({"limit": limit, "cursor": cursor, "idempotencyKey": key})
    if page := await _read(get, f"{path}/notifications?{query}", _Page):
        finding.stories, finding.older = await _stories(get, page), page.next
    remarks = [] if profile else ["Belfry has no profile with this id, or it has been erased."]
    remarks += [] if finding.stories else [f"No notification was found. {NO_TRACE}"]
    finding.remark = " ".join(remarks)
    return finding


async def key(get: Get, idempotency_key: str, limit: int) -> Finding:
    query = urlencode({"idempotencyKey": idempotency_key, "limit": limit})
    page = await _read(get, f"/v1/notifications?{query}", _Page)
    stories = await _stories(get, page) if page else []
    remark = "" if stories else f"No notification has this key. {NO_TRACE}"
    return Finding("Idempotency key", idempotency_key, stories=stories, remark=remark)


async def address(get: Get, text: str, limit: int) -> list[Finding]:
    """The address, and then each user who has it."""
    text = text.strip()
    found = await _read(get, address_path("addresses", text), Address)
    if not (found and found.user_ids) and (lower := canonical("ios", text)) != text:
        found = await _read(get, address_path("addresses", lower), Address)
    finding = Finding("Address", masked(cleaned := clean_address(text)))
    # A request that gives an address and no user is filed under an id made from the address.
    direct = await user(get, user_id_for(fingerprint(cleaned)), limit)
    finding.stories = direct.stories
    if not (found and (found.user_ids or found.is_blocked)):
        finding.remark = (
            "No profile has this address, and it is not suppressed. A message that gave it in `to` "
            "with a `userId` can be found by that user, or by its idempotency key."
        )
        return [finding]
    shown, more = found.user_ids[:_HOLDERS_SHOWN], len(found.user_ids) > _HOLDERS_SHOWN
    finding.name = found.address
    finding.facts = [
        Fact("State", found.state, is_obstacle=found.is_blocked),
        Fact("Held by", (", ".join(shown) or "nobody") + " and others" * more),
    ]
    if found.is_blocked:
        finding.remark = "`belfry suppressions lift ADDRESS` lets messages go to it again."
    return [finding, *[await user(get, user_id, limit) for user_id in shown]]


async def _stories(get: Get, page: _Page) -> list[Story]:
    stories = [await notification(get, each.notification_id) for each in page.items]
    return [story for story in stories if story]


async def _read[T](get: Get, path: str, kind: type[T]) -> T | None:
    document = await get(path)
    return None if document is None else msgspec.convert(document, kind)


def _reach(profile: _Profile) -> Iterator[Fact]:
    for name, channel, own in (("Email", "email", profile.email), ("Phone", "sms", profile.phone)):
        if own and (why := profile.suppressed.get(channel)):
            yield Fact(name, f"{masked(own)}, suppressed because {SUPPRESSIONS[why]}", True)
        else:
            yield Fact(name, masked(own) if own else "none")
    devices = ", ".join(f"{each.platform} {masked(each.token)}" for each in profile.devices)
    yield Fact("Devices", devices or "none")
    yield Fact("Locale", profile.locale or "the default")
    yield Fact("Time zone", profile.timezone or "not set")


def _choices(preferences: Preferences) -> Iterator[Fact]:
    off = [name for name, is_on in preferences.channels.items() if not is_on]
    for name, choice in preferences.categories.items():
        entries = choice if isinstance(choice, dict) else {"enabled": choice}
        refused = (key for key, value in entries.items() if value is False)
        off += (name if key == "enabled" else f"{name} by {key}" for key in refused)
    yield Fact("Turned off", ", ".join(off) or "nothing", is_obstacle=bool(off))
    if muted := preferences.muted:
        names = [*muted.actors, *muted.entities]
        yield Fact(
            "Muted", ", ".join(names[:_MOST_SHOWN]) + " and others" * bool(names[_MOST_SHOWN:])
        )
    if hours := preferences.quiet_hours:
        yield Fact("Quiet hours", f"{hours.start} to {hours.end} {hours.tz or ''}".strip())


def _consent_fact(event: ConsentEvent) -> Fact:
    subject = " by ".join(filter(None, (event.category, event.channel)))
    origin = ", ".join(filter(None, (event.via, event.caller, event.source)))
    change = f"{event.change.replace('_', '-')} {subject}".strip()
    return Fact("Consent", f"{moment(event.updated_at)}: {change} ({origin})")
