"""How much each channel can carry, and what happens to content that is longer."""

import unicodedata
from bisect import bisect_right

import msgspec

from agents.templates.scope import RenderError
from schemas.content import ChannelName, Content

MAX_SMS_CHARACTERS = 1600
# APNs and FCM take 4,096 bytes. The rest is for the token, the ids and the badge.
MAX_PUSH_BYTES = 4096 - 700
_MAX_BYTES = {"push": MAX_PUSH_BYTES, "inbox": 16 * 1024, "email": 512 * 1024}

_JOINER = "\u200d"
_encode = msgspec.json.Encoder().encode


def content_bytes(content: Content) -> int:
    """The size as JSON, since that is how it travels: a quote or a line break takes two bytes."""
    return len(_encode(content))


def excess(channel: ChannelName, content: Content) -> str | None:
    """Says how the content passes the channel's limit, if it does."""
    if channel == "sms":
        size, limit, unit = len(content.body), MAX_SMS_CHARACTERS, "characters"
    else:
        size, limit, unit = content_bytes(content), _MAX_BYTES[channel], "bytes"
    return f"{size:,} {unit} is over the {channel} limit of {limit:,}" if size > limit else None


def fit(channel: ChannelName, content: Content) -> Content:
    """A push or a row is a summary and can be cut. An SMS or an email may end with its point."""
    problem = excess(channel, content)
    if not problem:
        return content
    if channel in ("sms", "email"):
        raise RenderError(problem)

    def size_with(length: int) -> int:
        return content_bytes(msgspec.structs.replace(content, body=content.body[:length] + "…"))

    limit = _MAX_BYTES[channel]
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
