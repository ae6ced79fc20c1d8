"""The record of consent: one event for each change. `docs/preferences.md` describes the fields."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from schemas.content import ChannelName

MAX_SOURCE_CHARS = 256

Via = Literal["http", "user_token", "kafka", "file", "link", "provider", "operator"]
Change = Literal[
    # A user's choice for a channel, a category or both. `reset` returns it to the default.
    "opt_in", "opt_out", "reset",
    # What is said of an address, which holds for everyone who has it.
    "stop", "start", "complaint", "lift", "unsubscribe", "resubscribe",
    # All of the user's choices have gone.
    "erase",
]  # fmt: skip


class ConsentEvent(Struct, gc=False, rename="camel"):
    """One change of consent. It holds no address."""

    event_id: str
    user_id: str
    """For an address that no profile has, `to-` and its hash, as in status events."""
    change: Change
    at: datetime
    """When it took effect."""
    updated_at: datetime
    """When it was made: the update's `updatedAt`, or else its arrival."""
    via: Via
    source: str | None = None
    """The update's own word for where it was made."""
    caller: str | None = None
    category: str | None = None
    channel: ChannelName | None = None
    allowed: bool | None = None
    """Null if it is now left to the default."""
    previous: bool | None = None


_Text = Annotated[str, Meta(max_length=256)]


class PastChange(Struct, omit_defaults=True, rename="camel"):
    """A `ConsentEvent` as an export holds it, within its user's record."""

    change: Change
    at: datetime
    updated_at: datetime
    via: Via
    source: _Text | None = None
    caller: _Text | None = None
    category: _Text | None = None
    channel: ChannelName | None = None
    allowed: bool | None = None
    previous: bool | None = None
    number: Annotated[int, Meta(ge=0, le=2**53)] = 0
