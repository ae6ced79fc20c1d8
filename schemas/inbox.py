"""The in-app inbox, as its reader sees it."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from schemas.wire import Id

Action = Literal["seen", "read", "unread", "archive", "unarchive"]


class Actor(Struct):
    id: str
    name: str
    data: dict[str, Any] | None
    """The `data` of their latest event in this group. Nothing comes from their profile."""


class FeedRow(Struct):
    """Its id stays the same while it is updated in place."""

    notification_id: str
    target_user_id: str
    collapse_key: str | None
    template_id: str
    params: dict[str, Any]
    rendered_text: str
    title: str | None
    url: str | None
    data: dict[str, str] | None
    updated_at: str
    read: bool
    seen: bool
    archived: bool
    category: str | None
    brand: str | None
    image: str | None
    actors: list[Actor]
    """The people whom a group names, newest first."""
    position: int
    """Rows are listed from the highest. News raises it, and a correction does not."""


class Filter(Struct, frozen=True):
    """Which rows to list. None takes any."""

    category: str | None = None
    brand: str | None = None
    read: bool | None = None
    archived: bool = False


class Feed(Struct):
    items: list[FeedRow]
    unread: int
    unseen: int
    next: str | None


class Selection(Struct):
    """A group's row answers to its own id, and to that of any of its updates."""

    ids: Annotated[list[Id], Meta(max_length=1000)] = field(default_factory=list)
    collapse_keys: Annotated[list[str], Meta(max_length=1000)] = field(default_factory=list)
    all: bool = False


class Counts(Struct):
    """Of the whole inbox."""

    unread: int
    unseen: int


class Removed(Struct):
    notification_id: str
    collapse_key: str | None
