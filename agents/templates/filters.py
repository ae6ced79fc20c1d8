"""The filters and tests that a template may use. Each counts its work against the limit."""

from collections.abc import Callable
from typing import Any

from jinja2 import StrictUndefined

from agents.templates import formats, links
from agents.templates.characters import grapheme_at, isolated, shorten
from agents.templates.operations import concat, count_size, loop_over, text
from agents.templates.scope import (
    ABSENT,
    Scope,
    as_list,
    as_number,
    as_text,
    is_absent,
    wrong_type,
)
from agents.templates.sms import is_gsm


def default(scope: Scope, value: object, fallback: object = "", boolean: object = False) -> object:
    return fallback if is_absent(value) or (boolean and not value) else value


def truncate(scope: Scope, value: object, length: object) -> str:
    written, limit = text(scope, value), int(as_number(length))
    if not written or len(written) <= limit:
        return written
    ellipsis = "..."[: max(limit, 1)] if scope.prefers_gsm else "…"
    return shorten(written, max(limit - len(ellipsis), 0), ellipsis)


def replace(scope: Scope, value: object, old: object, new: object) -> str:
    written, before, after = text(scope, value), as_text(old), as_text(new)
    scope.spend(0, written.count(before) * len(after))
    return written.replace(before, after)


def isolate(scope: Scope, value: object) -> str:
    """Keeps a name's direction of writing from disturbing the sentence around it."""
    written = text(scope, value)
    return written if scope.prefers_gsm and is_gsm(written) else isolated(written)


def join(scope: Scope, value: object, separator: object = "", attribute: object = None) -> str:
    entries = loop_over(scope, value, 2)
    if attribute is not None:
        entries = [look_up(entry, attribute) for entry in entries]
    return concat(scope, *[part for entry in entries for part in (separator, entry)][1:])


def length(scope: Scope, value: object) -> int:
    return len(value if isinstance(value, str | dict) else as_list(value))


def first(scope: Scope, value: object) -> object:
    return look_up(value, 0)


def last(scope: Scope, value: object) -> object:
    return look_up(value, -1)


def without(scope: Scope, value: object, unwanted: object) -> list[object]:
    return [entry for entry in as_list(count_size(scope, value)) if entry != unwanted]


def items(scope: Scope, value: object) -> object:
    if value is ABSENT:
        return []
    if type(value) is not dict:
        raise wrong_type(value, "an object")
    return loop_over(scope, list(value.items()), 1)


def look_up(value: Any, key: object) -> object:
    """An object's key, a list's entry or a text's character, but never a Python attribute."""
    if type(key) is not str and type(key) is not int and key is not ABSENT:
        raise wrong_type(key, "a key or an index")
    if type(value) is dict and key in value:
        return value[key]
    if type(value) in (list, tuple, str) and type(key) is int and -len(value) <= key < len(value):
        return grapheme_at(value, key) if type(value) is str and not value.isascii() else value[key]
    # The key may be a variable's value, so it is not named.
    return StrictUndefined("a key or an index is missing")


def _on_text(change: Callable[[str], str]) -> Callable[[Scope, object], str]:
    return lambda scope, value: change(text(scope, value))


FORMATS: dict[str, Callable[..., object]] = {
    "money": formats.money,
    "number": formats.number,
    "date": formats.date,
    "time": formats.time,
}

FILTERS: dict[str, Callable[..., object]] = FORMATS | {
    "default": default,
    "upper": _on_text(str.upper),
    "lower": _on_text(str.lower),
    "capitalize": _on_text(str.capitalize),
    "title": _on_text(str.title),
    "trim": _on_text(str.strip),
    "truncate": truncate,
    "replace": replace,
    "isolate": isolate,
    "multiline": text,  # Only a mark for `line_breaks` to find.
    "urlencode": links.link_part,
    "join": join,
    "length": length,
    "first": first,
    "last": last,
    "without": without,
    "items": items,
}

TESTS: dict[str, Callable[[object], bool]] = {
    "defined": lambda value: not is_absent(value),
    "undefined": is_absent,
    "none": is_absent,
}
