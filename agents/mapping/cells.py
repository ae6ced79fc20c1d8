"""Converts a CSV cell or a JSON value to its field's type. The decoder then validates it."""

import re
import unicodedata
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect

from agents.mapping.dates import TimeReader
from agents.mapping.names import fold, shown
from schemas.coercion import coercion_for
from schemas.errors import Invalid
from schemas.wire import Id, parse_json

# What databases and spreadsheets write where there is no value.
ABSENT = frozenset({"", "\\N", "NULL", "#N/A"})

_ID = inspect.type_info(Id)
_WITH_POINT = re.compile(r"(\d+)[.,]00?")
_WITH_EXPONENT = re.compile(r"(\d)(?:[.,](\d+))?[eE]\+(\d{1,3})")
# Three groups at most after a point, since four may be an IP address.
_WITH_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:(?:[,\s]\d{3})+|(?:\.\d{3}){1,2})")
_POINT_OF_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
_EXACT_DIGITS = 15  # A float holds no more.
_FIRST_ROUNDED_ID = 1e11  # From here on, spreadsheets round a number to 1.2E+11.
_LIST_SEPARATOR = re.compile(r"[,;|]")
_YES_NO = {"yes": "true", "no": "false"}
_SCALARS = {bool: "true or false", int: "a whole number", float: "a number"}


def as_it_is(value: Any) -> Any:
    return value


class Readers(NamedTuple):
    """One field's converters: for a CSV cell, which is always text, and for a JSON value."""

    from_text: Callable[[str], Any]
    from_json: Callable[[Any], Any] = as_it_is


def readers_for(kind: inspect.Type, keywords: Collection[str], day_first: bool | None) -> Readers:
    if keywords:
        by_fold = {fold(word): word for word in keywords}
        read, from_json = _for_any_text(lambda t: t if t in keywords else _keyword(t, by_fold))
        return Readers(read, lambda v: v if type(v) is str and v in keywords else from_json(v))
    match kind:
        case inspect.LiteralType():
            return readers_for(kind, [str(value) for value in kind.values], day_first)
        case inspect.StrType() if kind == _ID:
            return Readers(_id_from_text, _id_from_json)
        case inspect.DateTimeType():
            return _for_any_text(TimeReader(day_first).read)
        case inspect.BoolType():
            return _for_any_text(partial(_scalar, bool))
        case inspect.IntType():
            return Readers(_whole, _whole_from_json)
        case inspect.FloatType():
            return _for_any_text(partial(_scalar, float))
        case inspect.CollectionType():
            return Readers(partial(_list, readers_for(kind.item_type, (), day_first).from_text))
        case inspect.DictType():
            coerce = coercion_for(kind)
            return Readers(lambda text: coerce(parse_json(text.encode())), coerce)
        case inspect.StructType():
            return Readers(lambda text: parse_json(text.encode()))
    return Readers(_composed)


def _for_any_text(read: Callable[[str], Any]) -> Readers:
    return Readers(read, lambda value: read(value.strip()) if isinstance(value, str) else value)


def _keyword(text: str, by_fold: dict[str, str]) -> str:
    if fold(text) not in by_fold:
        raise Invalid(f"{shown(text)} is not one of {', '.join(sorted(by_fold.values()))}")
    return by_fold[fold(text)]


_composed = partial(unicodedata.normalize, "NFC")


def _id_from_text(text: str) -> str:
    """Undo what a spreadsheet does to an id that it takes for a number, if no digit was lost."""
    if text.isalnum() or not text[0].isdigit():
        return _composed(text)
    if number := _WITH_POINT.fullmatch(text):
        digits, is_whole = number[1], True
    elif number := _WITH_EXPONENT.fullmatch(text):
        digits = number[1] + (number[2] or "")
        is_whole = len(digits) == int(number[3]) + 1
    elif _WITH_THOUSANDS.fullmatch(text):
        raise _reformatted(text)
    else:
        return _composed(text)
    if not is_whole or len(digits) > _EXACT_DIGITS:
        raise _reformatted(text)
    return digits


def _id_from_json(value: Any) -> Any:
    if type(value) is str:
        return value.strip() if value.isascii() else _composed(value.strip())
    if type(value) is float and value.is_integer():
        if value >= _FIRST_ROUNDED_ID:
            raise _reformatted(str(value))
        value = int(value)
    return str(value) if type(value) is int else value


def _reformatted(text: str) -> Invalid:
    return Invalid(
        f"{shown(text)} looks like an id that was formatted as a number; export the column again "
        "as text (if the id is right, write it as a string in JSON Lines)"
    )


def refuse_point_of_thousands(text: str, field: str = "") -> None:
    if _POINT_OF_THOUSANDS.fullmatch(text):
        readings = f"write {text.replace('.', '')} or {text}0"
        raise Invalid(f"the point in {shown(text)} may mark thousands; {readings}", field)


def _whole(text: str) -> Any:
    refuse_point_of_thousands(text)
    return _scalar(int, text)


def _whole_from_json(value: Any) -> Any:
    if type(value) is float and value.is_integer():
        return int(value)
    return _whole(value.strip()) if type(value) is str else value


def _scalar(kind: type, text: str) -> Any:
    try:
        return msgspec.convert(_YES_NO.get(text.lower(), text), kind, strict=False)
    except msgspec.ValidationError:
        raise Invalid(f"{shown(text)} is not {_SCALARS[kind]}") from None


def _list(read_item: Callable[[str], Any], text: str) -> Any:
    if text.startswith("["):
        return parse_json(text.encode())
    return [read_item(item) for part in _LIST_SEPARATOR.split(text) if (item := part.strip())]
