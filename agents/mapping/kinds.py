"""The types of message that rows can be mapped to."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from agents.mapping.fields import Fields
from agents.mapping.rows import Binding, Document
from schemas.engagement import Engagement, EngagementDecoder, record_key
from schemas.errors import Invalid
from schemas.settings import Settings
from schemas.topics import ENGAGEMENT_EVENTS, USER_UPDATES, Topic
from schemas.users import UserUpdate, decode_update
from schemas.withdrawals import with_withdrawals_of

# What mailing lists, shops and address books call these columns, best first.
_USER_COLUMNS = {
    "email": ("Email Address", "Primary Email", "E-mail 1 - Value", "Contact Email"),
    "phone": (
        "SMS Phone Number",
        "Mobile Phone Number",
        "Mobile Phone",
        "Mobile Number",
        "Cell Phone",
        "Phone Number",
        "Phone 1 - Value",
        "Mobile",
        "Telephone",
    ),
    "token": ("Device Token", "Push Token"),
}


@dataclass(frozen=True)
class MessageKind[T: msgspec.Struct]:
    """All that mapping needs to know about a type of message."""

    struct: type[T]
    decode: Callable[[bytes], T]
    topic: Callable[[T], Topic]
    key: Callable[[T], str]
    keywords: Mapping[str, Collection[str]] = field(default_factory=dict)
    """By field, words that a file may write in any letter case. A `Literal` needs no entry."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Other names for a field's column. Of several columns, the earliest listed is used."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Values for required fields that a row may leave out."""
    alternatives: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Fields that need a column, unless one of these other fields has one."""
    complete: Callable[[Document, Binding, list[Any]], Document] | None = None
    """Fills in what depends on the row's own values."""
    unused: Callable[[list[str]], list[str]] = list
    """Given the columns that fill no field, what `complete` had no use for either."""
    salvage: Callable[[Invalid, Document], Invalid] = lambda error, document: error
    """Gives a bad row's error a `remainder`, if part of the row must be published all the same."""
    decode_all: Callable[[list[bytes]], list[T]] | None = None
    """If many can be checked faster together, and all have one topic."""

    def fields(self, day_first: bool | None) -> Fields:
        required = dict.fromkeys(self.defaults, False) | dict.fromkeys(self.alternatives, True)
        return Fields(self.struct, self.keywords, day_first, self.aliases, required)


def engagement_kind(settings: Settings) -> MessageKind[Engagement]:
    event_types = settings.aggregation.event_types
    decoder = EngagementDecoder(event_types)
    return MessageKind(
        struct=Engagement,
        decode=decoder.decode,
        decode_all=decoder.decode_all,
        topic=lambda event: ENGAGEMENT_EVENTS,
        key=record_key,
        keywords={"event_type": frozenset(event_types)},
        alternatives={"target_user_id": ("target_audience",)},
    )


def user_kind() -> MessageKind[UserUpdate]:
    """Rows of user updates. One row can hold a profile, a device and preferences together."""
    return MessageKind(
        struct=UserUpdate,
        decode=decode_update,
        topic=lambda update: USER_UPDATES,
        key=lambda update: update.user_id,
        defaults={"type": "profile"},
        aliases={column: name for name, columns in _USER_COLUMNS.items() for column in columns},
        salvage=with_withdrawals_of,
    )
