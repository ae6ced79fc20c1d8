"""Reads a time as spreadsheets, databases and people write it, and refuses to guess."""

import re
from datetime import UTC, datetime, timedelta, timezone

from dateutil import parser

from agents.mapping.names import shown
from schemas.errors import Invalid
from schemas.times import DIGIT_DATE, parse_iso

_EXAMPLE = "2024-03-14T09:30:00Z"
_MAX_CHARS = 100
_NUMBER = re.compile(r"[0-9]{1,20}(\.[0-9]+)?")
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:\d\d)", re.ASCII)
# A spreadsheet keeps a date as days since 1900. These are the years 2009 to 2036.
_SPREADSHEET_DAYS = range(40_000, 50_000)
_YEAR_FIRST = re.compile(r"\d{4}")
_DOTTED = re.compile(r"\d\d?\.\s?\d\d?\.\s?\d{4}")
# dateutil would read GMT+0100 as an hour behind, and cannot read "(Central European Time)".
_AROUND_OFFSET = re.compile(r"(?:GMT|UTC)(?=[+-]\d)|\(.*\)$")
# dateutil would take the last part for the time of day: an offset after a date, or with no sign.
_STRAY_OFFSET = re.compile(r"\d{4}-\d\d-\d\d[+-]\d\d(:?\d\d)?$|:\d\d(\.\d+)? \d\d:\d\d$")
NO_ZONE = timezone(timedelta(0), "unstated")
"""UTC, for a time that gave no zone."""
_FILLERS = datetime(2000, 1, 1), datetime(2004, 3, 2)


class TimeReader:
    """Reads one column: an epoch number as it stands, anything else as an instant in UTC."""

    def __init__(self, day_first: bool | None) -> None:
        self._day_first = day_first
        self._counts_from_zero = False

    def read(self, text: str) -> datetime | int | float:
        if number := _NUMBER.fullmatch(text):
            return self._epoch(float(text) if number[1] else int(text), text)
        try:
            if _RFC_3339.fullmatch(text):  # As nearly all are, and a third of the cost.
                return datetime.fromisoformat(text).astimezone(UTC)
            at = _parse(text, self._day_first)
            return at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=NO_ZONE)
        except ValueError, ArithmeticError:
            raise Invalid(
                f"{shown(text)} is not a time; write it like {_EXAMPLE}, "
                "or as an epoch time with every digit"
            ) from None

    def _epoch(self, number: int | float, text: str) -> int | float:
        looks_like_a_date = int(number) in _SPREADSHEET_DAYS or DIGIT_DATE.fullmatch(text)
        if looks_like_a_date and not self._counts_from_zero:
            raise Invalid(f"{shown(text)} may be a date or an epoch time; write it like {_EXAMPLE}")
        # A made-up log may start its clock at 0, and then passes through those numbers.
        self._counts_from_zero |= number < _SPREADSHEET_DAYS.start
        return number


def _parse(text: str, day_first: bool | None) -> datetime:
    if len(text) > _MAX_CHARS or _STRAY_OFFSET.search(text):
        raise ValueError
    return parse_iso(text) or _parse_spelled(text, day_first)


def _parse_spelled(text: str, day_first: bool | None) -> datetime:
    plain = _AROUND_OFFSET.sub(" ", " ".join(text.split()))

    def reading(day: bool, year: bool = False, filler: datetime = _FILLERS[0]) -> datetime:
        return parser.parse(plain, default=filler, dayfirst=day, yearfirst=year, tzinfos=_zone)

    if _YEAR_FIRST.match(text):
        day_first = False
    elif day_first is None and _DOTTED.match(text):
        day_first = True
    at = reading(bool(day_first))
    if at != reading(bool(day_first), filler=_FILLERS[1]):
        raise Invalid(f"{shown(text)} lacks a year, month or day; write it like {_EXAMPLE}")
    if day_first is None:
        other = reading(True)
        if other == at:
            other = reading(False, year=True)
        if other != at:
            raise Invalid(
                f"{shown(text)} could be {at:%d %B %Y} or {other:%d %B %Y}; "
                f"add --day-first or --month-first, or write it like {_EXAMPLE}"
            )
    return at


def _zone(name: str | None, offset_s: int | None) -> timezone | None:
    if name and offset_s is None:
        raise Invalid(f"the zone {shown(name)} is ambiguous; write an offset such as -05:00")
    return None if offset_s is None else timezone(timedelta(seconds=offset_s))
