"""Keeps content within its channel's limit."""

import unicodedata
from bisect import bisect_right

import msgspec

from agents.channels import Channel
from agents.templates.scope import RenderError
from schemas.content import Content

_JOINER = "\u200d"


def excess(channel: Channel, content: Content) -> str | None:
    """Says how the content passes the channel's limit, if it does."""
    if (size := channel.size(content)) <= channel.max_size:
        return None
    return f"{size:,} {channel.size_unit} is over the {channel.name} limit of {channel.max_size:,}"


def fit(channel: Channel, content: Content) -> Content:
    """Cut a body that is too long, if the channel allows that. Otherwise raise `RenderError`."""
    problem = excess(channel, content)
    if not problem:
        return content
    if not channel.may_shorten:
        raise RenderError(problem)

    def size_with(length: int) -> int:
        return channel.size(msgspec.structs.replace(content, body=content.body[:length] + "…"))

    limit = channel.max_size
    longest = bisect_right(range(1, min(len(content.body), limit)), limit, key=size_with)
    if not longest:
        raise RenderError(f"{problem}, and a shorter body would not help")
    return msgspec.structs.replace(content, body=shorten(content.body, longest))


def shorten(text: str, length: int) -> str:
    """At most `length` characters and an ellipsis, with no accent or joined emoji cut in two."""
    while length and (_continues(text[length]) or text[length - 1] == _JOINER):
        length -= 1
    return text[:length].rstrip() + "…"


def _continues(character: str) -> bool:
    is_skin_tone = "\U0001f3fb" <= character <= "\U0001f3ff"
    return character == _JOINER or is_skin_tone or unicodedata.category(character)[0] == "M"
