"""Works out what an update did to a user's consent, and keeps their latest changes with them."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from schemas.consent import MAX_SOURCE_CHARS, Change, ConsentEvent, Via
from schemas.content import ChannelName
from schemas.ids import key_for
from schemas.messages import AddressNews
from schemas.times import as_datetime
from tables.users import ConsentChange, User

CHANGES_KEPT = 50

Choices = dict[tuple[str | None, ChannelName | None], bool]
"""By category and channel. None stands for all."""

OF_ADDRESSES: dict[Change, tuple[Via, bool]] = {
    "stop": ("provider", False),
    "start": ("provider", True),
    "complaint": ("provider", False),
    "lift": ("operator", True),
    "unsubscribe": ("link", False),
    "resubscribe": ("link", True),
}
"""How each change to an address comes, and whether it allows messages. A bounce is not one."""

_ADDRESS = re.compile(
    r"(?<![^\s@=&?<>()])[^\s@=&?<>()]+(?:@|%40)[\w.-]+\.[^\W\d]{2,}"
    r"|(?:\+|%2[bB])\d[\d ().-]{5,}\d"
)
_CHANGES: dict[bool | None, Change] = {True: "opt_in", False: "opt_out", None: "reset"}
_unpack = msgspec.msgpack.Decoder(list[ConsentChange]).decode


class Origin(NamedTuple):
    """How a change reached us."""

    via: Via
    caller: str | None = None


def choices(user: User, categories: Iterable[str]) -> Choices:
    """What the user has chosen for whole channels, and within these categories."""
    found: Choices = {(None, channel): allowed for channel, allowed in user.channels.items()}
    for name in categories:
        if name in user.categories:
            found[name, None] = user.categories[name]
        if own := user.choices.get(name):
            found |= {(name, channel): allowed for channel, allowed in own.channels.items()}
    return found


def differences(
    before: Choices, after: Choices, made_ms: int, origin: Origin, source: object
) -> list[ConsentChange]:
    text = without_addresses(source[: 2 * MAX_SOURCE_CHARS]) if isinstance(source, str) else ""
    return [
        ConsentChange(
            _CHANGES[allowed],
            made_ms,
            *origin,
            text[:MAX_SOURCE_CHARS] or None,
            category and without_addresses(category),
            channel,
            allowed,
            previous,
        )
        for category, channel in after | before
        if (allowed := after.get((category, channel)))
        != (previous := before.get((category, channel)))
    ]


def of_address(change: Change, news: AddressNews, channel: ChannelName | None) -> ConsentChange:
    usual, allowed = OF_ADDRESSES[change]
    via = "operator" if news.by_operator else "provider" if news.by_provider else usual
    category = "marketing" if change in ("unsubscribe", "resubscribe") else None
    return ConsentChange(change, news.at_ms, via, None, None, category, channel, allowed)


def read(user: User) -> list[ConsentChange]:
    """Oldest first."""
    return _unpack(user.consent_log) if user.consent_log else []


def write(user: User, changes: list[ConsentChange]) -> None:
    user.consent_log = msgspec.msgpack.encode(changes[-CHANGES_KEPT:]) if changes else b""


def append(
    user_id: str, user: User, changes: list[ConsentChange], now_ms: int
) -> list[ConsentEvent]:
    """Number the changes, add them to the user's own record, and return their events."""
    kept = read(user)
    for number, change in enumerate(changes, kept[-1].number + 1 if kept else 0):
        change.number, change.at_ms = number, now_ms
    write(user, kept + changes)
    return events(user_id, changes)


def latest(user_id: str, user: User) -> list[ConsentEvent]:
    """The user's last `CHANGES_KEPT` changes, newest first."""
    return events(user_id, reversed(read(user)))


def events(user_id: str, changes: Iterable[ConsentChange]) -> list[ConsentEvent]:
    stem = key_for(user_id).hex()
    return [
        ConsentEvent(
            f"{stem}.{each.at_ms}.{each.number}.{each.change}",
            user_id,
            each.change,
            as_datetime(each.at_ms),
            as_datetime(each.made_ms),
            each.via,
            each.source,
            each.caller,
            each.category,
            each.channel,
            each.allowed,
            each.previous,
        )
        for each in changes
    ]


def without_addresses(text: str) -> str:
    """Callers write the source, and may put in it the URL of a form, with its query."""
    return _ADDRESS.sub("[address]", text)
