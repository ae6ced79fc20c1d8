"""What `rewrite` puts in place of Jinja2's own operators. Each pays for the work that it does."""

import html
import operator
from collections.abc import Callable
from typing import Any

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


def html_text(scope: Scope, value: object) -> str:
    """Values are escaped here, as they are printed, and nowhere else: so exactly once."""
    return text(scope, html.escape(as_text(value)))


def concat(scope: Scope, *values: object) -> str:
    parts = [value if type(value) is str else as_text(value) for value in values]
    scope.spend(0, sum(map(len, parts)))
    return "".join(parts)


def calculate(scope: Scope, left: object, symbol: str, right: object) -> int | float:
    """Numbers only, since Python's `*` and `%` can also build text of any size."""
    if type(left) is str and type(right) is str and symbol == "+":
        raise RenderError("+ adds numbers; join text with ~")
    try:
        return as_number(ARITHMETIC[symbol](as_number(left), as_number(right)))
    except ZeroDivisionError:
        raise RenderError("divides by zero") from None


def loop_over(scope: Scope, value: object, steps_each: int) -> Any:
    """Pays for the whole loop before its first turn."""
    items = list(value) if type(value) is dict else as_list(value)
    scope.spend(len(items) * steps_each)
    return items


def cut(scope: Scope, value: object, start: Any, stop: Any, step: Any) -> Any:
    if type(value) is str:
        return text(scope, value[start:stop:step])
    return loop_over(scope, as_list(value)[start:stop:step], 1)


def weigh(scope: Scope, value: object) -> object:
    """Pays for a value that is about to be compared, which may read all of it."""
    if type(value) is str:
        scope.spend(0, len(value))
    elif isinstance(value, list | tuple | dict):
        scope.spend(len(value))
        for item in value.items() if isinstance(value, dict) else value:
            weigh(scope, item)
    return value
