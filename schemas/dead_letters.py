"""The record on `dead-letters`: input or a message that failed for good, with the cause."""

from base64 import b64encode
from typing import Literal

from msgspec import Struct

# Even if every byte needs a six-character escape, the letter stays under Kafka's 1 MB.
MAX_PAYLOAD_BYTES = 128 * 1024

Code = Literal["not_json", "too_large", "invalid", "agent_failed", "undelivered"]


class Failure(Struct):
    at: str
    error: str


class DeadLetter(Struct, kw_only=True):
    code: Code
    reason: str
    topic: str
    partition: int
    offset: int | None
    """None when the work did not come straight from a record of that topic."""
    at: str
    payload: str
    encoding: Literal["utf-8", "base64"]
    truncated: bool
    """Part of the payload is missing, for its size or its secrets, so it cannot be replayed."""
    errors: list[Failure]
    notification_id: str | None = None
    user_id: str | None = None
    template_id: str | None = None
    campaign_id: str | None = None
    channel: str | None = None
    provider: str | None = None
    source: str | None = None
    """The source that could not map it. A replay reads the record again from its topic."""
    record_timestamp: int | None = None
    """With `source`: the record's own time, in epoch milliseconds."""


def printable(raw: bytes) -> tuple[str, Literal["utf-8", "base64"]]:
    """The start of `raw` in a form that JSON can hold and that gives the same bytes back."""
    kept = raw[:MAX_PAYLOAD_BYTES]
    try:
        return kept.decode(), "utf-8"
    except UnicodeDecodeError:
        return b64encode(kept).decode(), "base64"
