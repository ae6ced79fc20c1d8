"""The in-app inbox, as its reader sees it."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

from schemas.wire import Id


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


class Feed(Struct):
    items: list[FeedRow]
    unread: int
    next: str | None


class MarkRead(Struct):
    """A group's row answers to its own id, and to that of any of its updates."""

    ids: Annotated[list[Id], Meta(max_length=1000)] = field(default_factory=list)
    collapse_keys: Annotated[list[str], Meta(max_length=1000)] = field(default_factory=list)
    all: bool = False


class Unread(Struct):
    unread: int


class Removed(Struct):
    notification_id: str
    collapse_key: str | None
