"""The filters and tests that a template may use. None can build more than it pays for."""

import re
from collections.abc import Callable
from typing import Any

from jinja2 import StrictUndefined

from agents.templates import formats, links
from agents.templates.operations import concat, loop_over, text, weigh
from agents.templates.scope import (
    ABSENT,
    Scope,
    as_list,
    as_number,
    as_text,
    is_absent,
    wrong_type,
)
from agents.templates.sizes import shorten

_DIRECTION_CONTROLS = re.compile("[\u202a-\u202e\u2066-\u2069]")


def default(scope: Scope, value: object, fallback: object = "", boolean: object = False) -> object:
    return fallback if is_absent(value) or (boolean and not value) else value


def truncate(scope: Scope, value: object, length: object) -> str:
    written, limit = text(scope, value), int(as_number(length))
    return written if len(written) <= limit else shorten(written, max(limit - 1, 0))


def replace(scope: Scope, value: object, old: object, new: object) -> str:
    written, before, after = text(scope, value), as_text(old), as_text(new)
    scope.spend(0, written.count(before) * len(after))
    return written.replace(before, after)


def isolate(scope: Scope, value: object) -> str:
    """Keeps a name's direction of writing from disturbing the sentence around it."""
    written = _DIRECTION_CONTROLS.sub("", text(scope, value))
    return f"\u2068{written}\u2069" if written else ""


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
    return [entry for entry in as_list(weigh(scope, value)) if entry != unwanted]


def items(scope: Scope, value: object) -> object:
    if value is ABSENT:
        return []
    if type(value) is not dict:
        raise wrong_type(value, "an object")
    return loop_over(scope, list(value.items()), 1)


def look_up(value: Any, key: object) -> object:
    """An object's key or a list's entry, and never anything of Python's."""
    if type(key) is not str and type(key) is not int and key is not ABSENT:
        raise wrong_type(key, "a key or an index")
    if type(value) is dict and key in value:
        return value[key]
    if type(value) in (list, tuple, str) and type(key) is int and -len(value) <= key < len(value):
        return value[key]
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
