"""Replacements for Jinja2's printing and operators, which count their work against the limit."""

import html
import operator
from collections.abc import Callable
from typing import Any

from agents.templates.characters import one_line, slice_bound, without_controls
from agents.templates.scope import (
    CHARACTERS_PER_STEP,
    RenderError,
    Scope,
    as_list,
    as_number,
    as_text,
)

ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
}


def text(scope: Scope, value: object) -> str:
    written = value if type(value) is str else as_text(value)
    if len(written) >= CHARACTERS_PER_STEP:  # Most values are shorter, and cost nothing.
        scope.spend(0, len(written))
    return written


def inline_text(scope: Scope, value: object) -> str:
    """Print a value inside a line. It repeats `text`, to save a call on the busiest path."""
    written = value if type(value) is str else as_text(value)
    if len(written) >= CHARACTERS_PER_STEP:
        scope.spend(0, len(written))
    return written if written.isprintable() else one_line(written)


def multiline_text(scope: Scope, value: object) -> str:
    written = text(scope, value)
    return written if written.isprintable() else without_controls(written)


def html_text(scope: Scope, value: object) -> str:
    """Print a value into HTML. Nothing else escapes, so each value is escaped exactly once."""
    written = text(scope, html.escape(as_text(value)))
    return written if written.isprintable() else without_controls(written)


def concat(scope: Scope, *values: object) -> str:
    parts = [value if type(value) is str else as_text(value) for value in values]
    scope.spend(0, sum(map(len, parts)))
    return "".join(parts)


def calculate(scope: Scope, left: object, symbol: str, right: object) -> int | float:
    """Do arithmetic, on numbers only: Python's `*` and `%` could build text of any size."""
    if type(left) is str and type(right) is str and symbol == "+":
        raise RenderError("+ adds numbers; join text with ~")
    try:
        return as_number(ARITHMETIC[symbol](as_number(left), as_number(right)))
    except ZeroDivisionError:
        raise RenderError("divides by zero") from None


def loop_over(scope: Scope, value: object, steps_each: int) -> Any:
    """The items of a loop. The whole loop counts against the limit before it starts."""
    items = list(value) if type(value) is dict else as_list(value)
    scope.spend(len(items) * steps_each)
    return items


def cut(scope: Scope, value: object, start: Any, stop: Any, step: Any) -> Any:
    if type(value) is str:
        if step is None and not value.isascii():
            start, stop = (each and slice_bound(value, each) for each in (start, stop))
        return text(scope, value[start:stop:step])
    return loop_over(scope, as_list(value)[start:stop:step], 1)


def count_size(scope: Scope, value: object) -> object:
    """Count a value's whole size against the limit, because a comparison may read all of it."""
    if type(value) is str:
        scope.spend(0, len(value))
    elif isinstance(value, list | tuple | dict):
        scope.spend(len(value))
        for item in value.items() if isinstance(value, dict) else value:
            count_size(scope, item)
    return value
