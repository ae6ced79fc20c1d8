"""The variables and the step limit of one rendering, and conversions between value types."""

import re
from collections.abc import Container, Mapping
from typing import Any

from jinja2 import StrictUndefined, Undefined
from jinja2.utils import missing

from agents.templates.characters import is_blank
from agents.templates.locales import Audience
from schemas.errors import BelfryError

# Enough for a receipt of a thousand lines. Work is counted and not timed, so that every worker
# gives the same answer.
MAX_STEPS = 200_000
CHARACTERS_PER_STEP = 16
MAX_NUMBER = 10**18

_DECIMAL = re.compile(r"[+-]?[0-9]{1,18}(\.[0-9]{1,18})?")

ABSENT = Undefined(hint="an optional variable is needed here, but is absent")
"""An optional variable that was left out: falsy, and prints as nothing."""


class RenderError(BelfryError):
    """This message cannot be rendered. The text never holds a variable's value."""


class Scope:
    """The state of one rendering. It replaces Jinja2's `Context`, which is slow to build."""

    __slots__ = (
        "_optional", "_steps", "_variables", "audience", "placeholders", "prefers_gsm", "timezone",
    )  # fmt: skip
    placeholders: dict[str, str]
    """By value. Set only while `plain_text.py` renders."""

    def __init__(
        self,
        variables: Mapping[str, Any],
        optional: Container[str],
        audience: Audience,
        timezone: str,
    ) -> None:
        self._variables = variables
        self._optional = optional
        self._steps = 0
        self.audience = audience
        self.timezone = timezone
        self.prefers_gsm = False
        """Whether filters should keep to the GSM-7 alphabet, as the rest of this SMS does."""

    def resolve_or_missing(self, name: str) -> Any:
        value = self._variables.get(name)
        if name in self._optional and is_empty(value):
            return ABSENT
        return missing if value is None else value

    def spend(self, steps: int = 0, characters: int = 0) -> None:
        """Count work against the limit, and raise `RenderError` once it is passed."""
        self._steps += steps + characters // CHARACTERS_PER_STEP
        if self._steps > MAX_STEPS:
            raise RenderError(f"takes more than the limit of {MAX_STEPS:,} steps")


def is_empty(value: object) -> bool:
    """Whether an optional variable with this value counts as left out."""
    return value is None or (type(value) is str and is_blank(value))


def is_absent(value: object) -> bool:
    return value is None or isinstance(value, Undefined)


def wrong_type(value: object, expected: str) -> RenderError:
    if isinstance(value, StrictUndefined):
        str(value)  # Raises, and names what is missing.
    names = {str: "text", bool: "a boolean", list: "a list", dict: "an object"}
    names |= {int: "a number", float: "a number", type(None): "null"}
    return RenderError(f"expected {expected}, but found {names.get(type(value), 'no value')}")


def as_text(value: object) -> str:
    if type(value) is str:
        return value
    if type(value) is int:
        return str(value)
    if type(value) is float:
        # Fifteen digits hide the binary residue of sums such as 19.99 * 3.
        return f"{value:.15g}"
    if type(value) is bool:
        return "true" if value else "false"
    if type(value) is Undefined:
        return ""
    raise wrong_type(value, "text or a number")


def as_number(value: object) -> int | float:
    """The value as a number. Decimal text counts, since many services send money that way."""
    if type(value) is str and (decimal := _DECIMAL.fullmatch(value)):
        return float(value) if decimal[1] else int(value)
    if type(value) is not int and type(value) is not float:
        raise wrong_type(value, "a number")
    if not -MAX_NUMBER < value < MAX_NUMBER:
        raise RenderError("a number is over the limit of 18 digits")
    return value


def as_list(value: Any) -> Any:
    if type(value) in (list, tuple):
        return value
    if type(value) is Undefined:
        return ()
    raise wrong_type(value, "a list")
