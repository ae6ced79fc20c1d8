"""Keeps content within its channel's limit."""

from bisect import bisect_right

import msgspec

from agents.channels import Channel
from agents.templates.characters import shorten
from agents.templates.scope import RenderError
from schemas.content import Content


def excess(channel: Channel, content: Content) -> str | None:
    """Says how the content passes the channel's limit, if it does."""
    if (size := channel.size(content)) <= channel.max_size:
        return None
    return f"{size:,} {channel.size_unit} is over the {channel.name} limit of {channel.max_size:,}"


def fit(channel: Channel, content: Content) -> Content:
    """Cut a body that is too long, if the channel allows that. Otherwise raise `RenderError`."""
    if channel.size(content) <= channel.max_size:
        return content
    problem = excess(channel, content)
    if not channel.may_shorten:
        raise RenderError(problem)

    def size_with(length: int) -> int:
        return channel.size(msgspec.structs.replace(content, body=content.body[:length] + "…"))

    limit = channel.max_size
    longest = bisect_right(range(1, min(len(content.body), limit)), limit, key=size_with)
    if not longest:
        raise RenderError(f"{problem}, and a shorter body would not help")
    return msgspec.structs.replace(content, body=shorten(content.body, longest))
