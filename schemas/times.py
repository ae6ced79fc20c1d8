"""Instants and durations. Inside Belfry both are integer milliseconds."""

import re
import time
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Annotated

from msgspec import Meta, to_builtins

SECOND_MS = 1000
MINUTE_MS = 60 * SECOND_MS
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS

_UNITS_MS = {"d": DAY_MS, "h": HOUR_MS, "m": MINUTE_MS, "s": SECOND_MS, "ms": 1}
_DURATION = re.compile(r"\s*(\d{1,12}(?:\.\d+)?)\s*(ms|s|m|h|d)\s*", re.IGNORECASE)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
# As seconds this is the year 5138, and as milliseconds 1973, so no real time is ambiguous.
_FIRST_EPOCH_MS = 100_000_000_000
_LAST_EPOCH_MS = 253_402_300_799_999  # The end of the year 9999.

Time = (
    datetime
    | Annotated[int, Meta(ge=0, le=_LAST_EPOCH_MS)]
    | Annotated[float, Meta(ge=0, le=_LAST_EPOCH_MS)]
)
"""An instant as producers write it: RFC 3339 (UTC if no zone), epoch seconds or milliseconds."""


# Unlike Linux's usual monotonic clock, this one runs on while the machine is suspended.
_STEADY_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_monotonic_epoch_ns: int | None = None


def now_ms() -> int:
    if _monotonic_epoch_ns is None:
        return time.time_ns() // 1_000_000
    return (_monotonic_epoch_ns + time.clock_gettime_ns(_STEADY_CLOCK)) // 1_000_000


def monotonic_ms() -> int:
    return time.clock_gettime_ns(_STEADY_CLOCK) // 1_000_000


def follow_system_clock() -> None:
    """Set `now_ms` by the system's clock. Until the next call, it ignores that clock's steps."""
    global _monotonic_epoch_ns
    _monotonic_epoch_ns = time.time_ns() - time.clock_gettime_ns(_STEADY_CLOCK)


def system_clock_lead_ms() -> int:
    return time.time_ns() // 1_000_000 - now_ms()


def epoch_ms(at: Time) -> int:
    if isinstance(at, datetime):
        since = (at if at.tzinfo else at.replace(tzinfo=UTC)) - _EPOCH
        return since.days * DAY_MS + since.seconds * 1000 + since.microseconds // 1000
    return round(at if at >= _FIRST_EPOCH_MS else at * 1000)


@lru_cache(256)
def as_datetime(at_ms: int) -> datetime:
    return _EPOCH + _MILLISECOND * at_ms


def rfc3339(at_ms: int) -> str:
    text: str = to_builtins(as_datetime(at_ms))
    return f"{text[:23]}Z" if at_ms % 1000 else text


class Duration(int):
    """A positive length of time in milliseconds, written `500ms`, `2s`, `15m`, `24h` or `30d`."""

    @classmethod
    def parse(cls, text: object) -> Duration:
        match = _DURATION.fullmatch(text) if isinstance(text, str) else None
        length_ms = round(float(match[1]) * _UNITS_MS[match[2].lower()]) if match else 0
        if not length_ms:
            raise ValueError(f"{text!r} is not a duration such as 500ms, 2s, 15m, 24h or 30d")
        return cls(length_ms)

    def __str__(self) -> str:
        unit = next(unit for unit, size in _UNITS_MS.items() if self % size == 0)
        return f"{self // _UNITS_MS[unit]}{unit}"


def duration_schema(kind: type) -> dict[str, str]:
    """msgspec's `schema_hook`, for the one custom type that public messages have."""
    if kind is not Duration:
        raise NotImplementedError
    return {"type": "string", "pattern": r"^\d{1,12}(\.\d+)?(ms|s|m|h|d)$"}
