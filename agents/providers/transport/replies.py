"""Turns an HTTP reply into a message id or an error class."""

import re
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

import msgspec
from msgspec import Struct

from agents.providers.base import (
    BadCredentials,
    DeliveryError,
    InDoubt,
    RetryLater,
    Throttled,
    Undeliverable,
)
from schemas.times import HOUR_MS, SECOND_MS, epoch_ms, now_ms

ErrorClasses = Mapping[str, type[DeliveryError]]

# One wrong header must not stop a provider for days.
_LONGEST_WAIT_MS = HOUR_MS
_REASON = re.compile(r"[A-Za-z][\w.]{0,47}|\d{1,6}", re.ASCII)
_BY_STATUS: dict[int, type[DeliveryError]] = {
    401: BadCredentials,
    403: BadCredentials,
    404: BadCredentials,  # A wrong account, project or `base_url`. Never a dead address.
    405: BadCredentials,
    407: BadCredentials,  # From our own proxy.
    408: RetryLater,
    429: Throttled,
    # A gateway may have passed the request on, and then heard nothing or nonsense. The last three
    # are what Cloudflare calls the same.
    **dict.fromkeys([502, 504, 520, 522, 524], InDoubt),
}


class Reply(Struct, gc=False):
    status: int
    headers: Mapping[str, str]
    """Looked up in lower case."""
    body: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def read[T](self, kind: type[T]) -> T | None:
        """The JSON body, or None if something else answered, such as a proxy's error page."""
        try:
            return msgspec.json.decode(self.body, type=kind)
        except ValueError:
            return None


def accepted_as(message_id: str | None) -> str:
    """The id in a successful reply. Raises InDoubt if it has none: a proxy may have answered."""
    if not message_id:
        raise InDoubt("unreadable_reply")
    return message_id


def code_for(reason: str | None, otherwise: str) -> str:
    """A provider's reason, unless it is free text, which could quote an address or a message."""
    return reason if reason and _REASON.fullmatch(reason) else otherwise


def refusal(reply: Reply, reason: str | None, classes: ErrorClasses) -> DeliveryError:
    """The error that `classes` lists for this reason, or else the one that the status implies."""
    code = code_for(reason, f"http_{reply.status}")
    kind = classes.get(code) or _BY_STATUS.get(reply.status) or _by_range(reply.status)
    if issubclass(kind, RetryLater):
        return kind(code, retry_after_ms(reply.headers.get("retry-after", ""), now_ms()))
    return kind(code)


def retry_after_ms(header: str, at_ms: int) -> int | None:
    """The wait that a `Retry-After` header asks for, in seconds or as a date, up to an hour."""
    try:
        if header.isdecimal():
            wait_ms = int(header) * SECOND_MS
        else:
            wait_ms = epoch_ms(parsedate_to_datetime(header)) - at_ms
    except ValueError, OverflowError:
        return None
    return min(max(wait_ms, 0), _LONGEST_WAIT_MS)


def _by_range(status: int) -> type[DeliveryError]:
    if status >= 500:
        return RetryLater
    # A redirect means that `base_url` is wrong.
    return Undeliverable if status >= 400 else BadCredentials
