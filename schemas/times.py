"""Instants and durations. Inside Belfry both are integer milliseconds."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Annotated
from zoneinfo import ZoneInfo

from msgspec import Meta, ValidationError, convert, to_builtins

from schemas.errors import Invalid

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
# The end of the year 9999. Larger numbers are microseconds, and then nanoseconds, from 1978 on.
_LAST_EPOCH_MS = 253_402_300_799_999
_LAST_EPOCH_US = _LAST_EPOCH_MS * 1000 + 999
_LAST_EPOCH_NS = 2**63 - 1
_YEAR_2001_MS = 978_307_200_000

_NUMBER = re.compile(r"[0-9]{1,20}(\.[0-9]+)?")
DIGIT_DATE = re.compile(
    r"(20\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01]))(\d{4}|\d{6})?(?:\.0+)?", re.ASCII
)
"""A date with no separators, as in 20270120 or 20270120093000."""
_ISO_TIME = re.compile(
    r"""
    (?P<date> \d{4} -? (?: \d\d -? \d\d | W\d\d (?: -?\d )? ) )
    (?: [T\ ] (?P<time> \d\d [\d:.,]* )
        \ ? (?: (?P<offset> [+-] \d\d [\d:]* ) (?: \ [A-Z]{3,5} )? | (?P<utc> Z | UTC | GMT ) )?
    )?
    (?: \[ !? (?P<zone> [\w/+:-]{1,64} ) \] )? (?: \[ [\w=!-]+ \] )?
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_EXPECTED = "expected an RFC 3339 time, as in 2027-01-20T09:30:00Z, or an epoch time"

Time = (
    datetime
    | Annotated[int, Meta(ge=0, le=_LAST_EPOCH_NS)]
    | Annotated[float, Meta(ge=0, le=_LAST_EPOCH_NS)]
)
"""An instant: RFC 3339 (UTC if no zone), or epoch seconds, milli-, micro- or nanoseconds."""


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
    """The instant in epoch milliseconds. A number's size tells its unit."""
    if isinstance(at, datetime):
        since = (at if at.tzinfo else at.replace(tzinfo=UTC)) - _EPOCH
        return since.days * DAY_MS + since.seconds * 1000 + since.microseconds // 1000
    if at <= _LAST_EPOCH_MS:
        return round(at if at >= _FIRST_EPOCH_MS else at * 1000)
    return int(at // (1000 if at <= _LAST_EPOCH_US else 1_000_000))


def parse_time(value: object) -> Time:
    """Read a JSON value as an instant: ISO 8601, or an epoch time as a number or as text."""
    if isinstance(value, str):
        try:
            return convert(value, datetime)
        except ValidationError:
            text = value.strip()
        if digits := DIGIT_DATE.fullmatch(text):
            value = parse_iso(f"{digits[1]}T{digits[2] or '00'}")
        elif number := _NUMBER.fullmatch(text):
            value = float(text) if number[1] else int(text)
        else:
            value = parse_iso(text)
    if isinstance(value, datetime):
        return value
    if (type(value) is int or type(value) is float) and 0 <= value <= _LAST_EPOCH_NS:
        return value
    raise Invalid(_EXPECTED)


def parse_iso(text: str) -> datetime | None:
    """Read ISO 8601, with the zone that Java, Go or Ruby puts after it. None if it is not that.

    `datetime.fromisoformat` alone would read the offset in 2027-01-20-05:00 as five o'clock.
    """
    if match := _ISO_TIME.fullmatch(text):
        offset = "Z" if match["utc"] else match["offset"] or ""
        with suppress(ValueError, KeyError, OSError):
            at = datetime.fromisoformat(f"{match['date'].upper()}T{match['time'] or '00'}{offset}")
            return (
                at.replace(tzinfo=ZoneInfo(match["zone"])) if match["zone"] and not offset else at
            )
    return None


def check_recent(at: Time, field: str) -> None:
    """Refuse a number that is too small to be the epoch time of anything that is happening now.

    It is a delay, a date such as 20270120, or a count from another epoch, as Swift, .NET and
    spreadsheets keep. Zero is allowed, since it means that the time is not set.
    """
    if not isinstance(at, datetime) and 0 < epoch_ms(at) < _YEAR_2001_MS:
        year = as_datetime(epoch_ms(at)).year
        raise Invalid(f"as an epoch time, this number is in {year}; {_EXPECTED}", field)


@lru_cache(256)  # A batch's status events share a few times.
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
