"""When a message may go out: a user's quiet hours, and the legal hours of marketing SMS."""

from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from schemas.times import DAY_MS, MINUTE_MS
from tables.users import Quiet

Week = tuple[str | None, ...]
"""For Monday to Sunday, the allowed hours as HH:MM-HH:MM. They may run past midnight."""

_LOOK_AHEAD_MS = 15 * DAY_MS
_LONGEST_SPREAD_MS = 10 * MINUTE_MS


@lru_cache(1024)
def _week(daily: str, sunday: str | None = "same") -> Week:
    return (daily,) * 6 + (daily if sunday == "same" else sunday,)


# Not legal advice: `docs/routing.md` gives the sources. Public holidays are not modelled.
_ANYWHERE = _week("08:00-21:00")
_COUNTRIES = {"FR": _week("08:00-20:00", None), "IN": _week("10:00-21:00")}
_US_STATES = {
    # Alabama, Louisiana and Mississippi.
    "205 251 256 334 659 938 225 318 337 504 985 228 601 662 769": _week("08:00-20:00", None),
    # Florida; then Maryland, Oklahoma and Washington.
    "239 305 321 324 352 386 407 448 561 645 656 689 727 728 754 772 786 813 850 863 904 941 954 "
    "227 240 301 410 443 667 405 539 572 580 918 206 253 360 425 509 564": _week("08:00-20:00"),
    # Connecticut.
    "203 475 860 959": _week("09:00-20:00"),
    # Texas.
    "210 214 254 281 325 346 361 409 430 432 469 512 682 713 726 737 806 817 830 832 903 915 936 "
    "940 945 956 972 979": _week("09:00-21:00", "12:00-21:00"),
}
_US_PREFIXES = {f"+1{code}": week for codes, week in _US_STATES.items() for code in codes.split()}


class Rule(NamedTuple):
    week: Week
    zones: tuple[str, ...]
    """It must hold in every one of them."""


class Opening(NamedTuple):
    from_ms: int
    until_ms: int


@lru_cache(1024)
def outside_quiet_hours(quiet: Quiet, zone: str) -> Rule:
    return Rule(_week(f"{quiet.end}-{quiet.start}"), (quiet.zone or zone,))


def legal_hours(
    phone: str, country: str, zones: tuple[str, ...], overrides: Mapping[str, str]
) -> Rule:
    if country in overrides:
        return Rule(_week(overrides[country]), zones)
    return Rule(_US_PREFIXES.get(phone[:5]) or _COUNTRIES.get(country, _ANYWHERE), zones)


def next_opening(rules: tuple[Rule, ...], now_ms: int) -> Opening | None:
    """The current or the next period that all the rules allow. None if they never agree."""
    return _next_opening(rules, now_ms - now_ms % MINUTE_MS)


def allows(rule: Rule, now_ms: int) -> bool:
    opening = next_opening((rule,), now_ms)
    return bool(opening and opening.from_ms <= now_ms)


def spread(release_ms: int, now_ms: int, chance: float) -> int:
    """A night's messages are not all released in the same second. `chance` is from 0 to 1."""
    return release_ms + int(chance * min((release_ms - now_ms) // 60, _LONGEST_SPREAD_MS))


@lru_cache(8192)
def _next_opening(rules: tuple[Rule, ...], start_ms: int) -> Opening | None:
    at_ms = start_ms
    while at_ms < start_ms + _LOOK_AHEAD_MS:
        openings = [_first_opening(rule.week, zone, at_ms) for rule in rules for zone in rule.zones]
        latest_ms = max(each.from_ms for each in openings)
        if latest_ms <= at_ms:
            return Opening(at_ms, min(each.until_ms for each in openings))
        at_ms = latest_ms
    return None


def _first_opening(week: Week, zone_name: str, at_ms: int) -> Opening:
    """The first of the week's openings that is not over by `at_ms`."""
    zone = ZoneInfo(zone_name)
    day = datetime.fromtimestamp(at_ms / 1000, zone).date() - timedelta(days=1)
    while True:
        if hours := week[day.weekday()]:
            opens, closes = hours.replace("24:00", "00:00").split("-")
            if opens == closes and len(set(week)) == 1:  # Each day runs into the next.
                return Opening(at_ms, at_ms + _LOOK_AHEAD_MS)
            until_ms = _instant(day + timedelta(days=closes <= opens), closes, zone)
            if until_ms > at_ms:
                return Opening(_instant(day, opens, zone), until_ms)
        day += timedelta(days=1)


def _instant(day: date, clock: str, zone: ZoneInfo) -> int:
    return int(datetime.combine(day, time.fromisoformat(clock), zone).timestamp()) * 1000
