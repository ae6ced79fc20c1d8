"""Numbers, money and dates, as the user's locale writes them."""

import datetime as dt
import decimal
import re
from copy import copy
from functools import cache, lru_cache
from zoneinfo import ZoneInfo

from babel import dates, numbers

from agents.templates.locales import babel_locale
from agents.templates.scope import ABSENT, RenderError, Scope, as_number, as_text, wrong_type
from agents.templates.sms import is_gsm, to_gsm
from schemas.times import as_datetime, epoch_ms

# One call to Babel costs about as much as this many plain steps.
FORMAT_STEPS = 50
_STYLES = ("short", "medium", "long", "full")
_MAX_PATTERN_LENGTH = 64
_MAX_DECIMALS = 9
# Babel rounds by the current context, whose default would turn 0.125 into 0.12.
_HALF_UP = decimal.Context(rounding=decimal.ROUND_HALF_UP)
_BETWEEN_CODE_AND_DIGIT = re.compile(r"(?<=[A-Z])(?=\d)|(?<=\d)(?=[A-Z])")


@lru_cache(maxsize=4096)
def format_number(value: int | float, locale: str, decimals: int | None = None) -> str:
    conventions = babel_locale(locale)
    pattern = copy(conventions.decimal_formats[None])
    if decimals is not None:
        pattern.frac_prec = (decimals, decimals)
    with decimal.localcontext(_HALF_UP):
        return numbers.format_decimal(value, pattern, conventions)


def number(scope: Scope, value: object, decimals: object = None) -> str:
    if value is ABSENT:
        return ""
    if not (decimals is None or (type(decimals) is int and 0 <= decimals <= _MAX_DECIMALS)):
        raise RenderError(f"number takes 0 to {_MAX_DECIMALS} decimals")
    scope.spend(FORMAT_STEPS)
    written = format_number(as_number(value), scope.audience.user, decimals)
    return to_gsm(written) if scope.prefers_gsm else written


def money(scope: Scope, value: object, currency: object) -> str:
    if value is ABSENT:
        return ""
    code = as_text(currency).upper()
    if code not in _currencies():
        raise RenderError("money needs an ISO 4217 currency code, such as USD")
    scope.spend(FORMAT_STEPS)
    formatter = _format_gsm_money if scope.prefers_gsm else _format_money
    return formatter(as_number(value), code, scope.audience.user)


def date(scope: Scope, value: object, format: object = "medium") -> str:
    return _format_moment(scope, value, format, "date")


def time(scope: Scope, value: object, format: object = "short") -> str:
    return _format_moment(scope, value, format, "time")


@lru_cache(maxsize=4096)
def _format_money(amount: int | float, code: str, locale: str) -> str:
    with decimal.localcontext(_HALF_UP):
        return numbers.format_currency(amount, code, locale=babel_locale(locale))


@lru_cache(maxsize=4096)
def _format_gsm_money(amount: int | float, code: str, locale: str) -> str:
    """Writes the currency's code in place of a symbol that GSM-7 lacks: INR 5.00 for ₹5.00."""
    written = _format_money(amount, code, locale)
    symbol = numbers.get_currency_symbol(code, babel_locale(locale))
    if not is_gsm(" ".join(symbol.split())):
        written = _BETWEEN_CODE_AND_DIGIT.sub(" ", written.replace(symbol, code))
    return to_gsm(written)


@cache
def _currencies() -> set[str]:
    return numbers.list_currencies()


def _format_moment(scope: Scope, value: object, format: object, part: str) -> str:
    if value is ABSENT:
        return ""
    scope.spend(FORMAT_STEPS)
    moment = _moment(value, scope.timezone)
    if part == "time" and not isinstance(moment, dt.datetime):
        raise RenderError("expected a time, but found a date alone")
    locale = babel_locale(scope.audience.user)
    pattern = as_text(format)
    if pattern in _STYLES:
        pattern = (locale.date_formats if part == "date" else locale.time_formats)[pattern].pattern
    elif "%" in pattern or len(pattern) > _MAX_PATTERN_LENGTH:
        raise _bad_format()
    try:
        written = dates.parse_pattern(pattern).apply(moment, locale)
    except ValueError, LookupError, AttributeError, NotImplementedError:
        # Babel has no error of its own for a field that is unknown, or that the value lacks.
        raise _bad_format() from None
    return to_gsm(written) if scope.prefers_gsm else written


def _bad_format() -> RenderError:
    return RenderError(f"the format must be {', '.join(_STYLES)} or a CLDR pattern like 'd MMM y'")


def _moment(value: object, timezone: str) -> dt.date:
    try:
        zone = ZoneInfo(timezone)
    except KeyError, ValueError, OSError:
        raise RenderError("the time zone is not known") from None
    if type(value) not in (str, int, float):
        raise wrong_type(value, "a date or a time")
    try:
        if not isinstance(value, str) or value.isdecimal():
            return as_datetime(epoch_ms(as_number(value))).astimezone(zone)
        if len(value) == len("2027-01-31"):
            # A day on the calendar is the same day in every zone.
            return dt.date.fromisoformat(value)
        return as_datetime(epoch_ms(dt.datetime.fromisoformat(value))).astimezone(zone)
    except ValueError, OverflowError:
        raise RenderError("expected an RFC 3339 date or time, or an epoch time") from None
