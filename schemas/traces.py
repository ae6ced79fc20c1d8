"""W3C Trace Context, as producers send it in a `traceparent` header."""

import re
from collections.abc import Iterable

HEADER = "traceparent"

# A later version may add parts. Neither id may be all zeros.
_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-((?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2})(?:-|\Z)"
)


def clean_traceparent(text: str) -> str | None:
    """The header as version 00 writes it. None if it is malformed, since that is no error."""
    return f"00-{match[1]}" if (match := _TRACEPARENT.match(text.strip())) else None


def header_value(headers: Iterable[tuple[str, bytes | None]], name: str) -> bytes | None:
    """As in Kafka's clients, the last header of that name counts."""
    return dict(headers).get(name)
