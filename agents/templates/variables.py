"""A template's declared variables, and the values that a request or a file gives for them."""

import math
import re
from collections.abc import Mapping
from typing import Any

from agents.templates.context import CONTEXT_NAMES
from agents.templates.scope import ABSENT, is_empty
from schemas.errors import Invalid
from schemas.templates import Template, has_digest
from schemas.wire import check_nesting, parse_json

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "list": (list,),
    "object": (dict,),
}
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_EXAMPLES = {"integer": "1234", "number": "1234.5", "boolean": "true or false"}
# Spreadsheets write 5 as 5.0 once a column holds a blank.
_WHOLE = re.compile(r"([+-]?[0-9]{1,30})(?:\.0*)?")
_DECIMAL = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")


class Variables:
    def __init__(self, template: Template) -> None:
        declared = template.variables
        self._kinds = {name: kind.removesuffix("?") for name, kind in declared.items()}
        supplied = {"unsubscribe_url": "string?"} | (
            {"digest": "object"} if has_digest(template) else {}
        )
        self.visible: dict[str, str] = {**supplied, **declared}
        self.context_names = [name for name in CONTEXT_NAMES if name not in declared]
        """A template's own variable called `user` or `brand` takes the place of Belfry's."""
        self.optional = frozenset(name for name, kind in self.visible.items() if kind[-1] == "?")

    def check(self, values: Mapping[str, Any]) -> None:
        for name, kind in self._kinds.items():
            value = values.get(name)
            if name in self.optional and (value is None or value == ""):
                continue
            if value is None:
                raise Invalid("is required", f"variables.{name}")
            if type(value) not in _TYPES[kind] or (
                type(value) is float and not math.isfinite(value)
            ):
                if kind == "object" and value == []:  # As PHP writes an empty one.
                    continue
                raise _wrong_type(name, kind)
            if kind in ("list", "object"):
                check_nesting(value, f"variables.{name}")

    def convert_cells(self, cells: Mapping[str, Any]) -> dict[str, Any]:
        values = dict(cells)
        for name, kind in self._kinds.items():
            cell = cells.get(name)
            if kind == "string" and type(cell) is int:
                values[name] = str(cell)
            elif kind == "integer" and type(cell) is float and cell.is_integer():
                values[name] = int(cell)
            if kind == "string" or not isinstance(cell, str):
                continue
            if cell.strip():
                values[name] = _convert(cell.strip(), name, kind)
            else:
                del values[name]
        return values

    def with_digest_items(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """Mark the optional variables that each item of a digest lacks as absent, not missing.

        A message that is in no digest is shown as a digest of one.
        """
        digest = values.get("digest") or {"count": 1, "items": [dict(values)]}
        if not (isinstance(digest, dict) and isinstance(digest.get("items"), list)):
            return values
        items = [self._with_absent(item) for item in digest["items"] if isinstance(item, dict)]
        return {**values, "digest": {**digest, "items": items}}

    def _with_absent(self, item: dict[str, Any]) -> dict[str, Any]:
        return item | {name: ABSENT for name in self.optional if is_empty(item.get(name))}


def _convert(cell: str, name: str, kind: str) -> object:
    if kind in ("list", "object"):
        try:
            return parse_json(cell.encode())
        except Invalid as error:
            raise error.within(f"variables.{name}") from None
    if kind == "boolean" and cell.lower() in _BOOLEANS:
        return _BOOLEANS[cell.lower()]
    if kind != "boolean" and (whole := _WHOLE.fullmatch(cell)):
        return int(whole[1])
    if kind == "number" and _DECIMAL.fullmatch(cell):
        return float(cell)
    fault = _wrong_type(name, kind)
    raise Invalid(f"{fault.problem}, written like {_EXAMPLES[kind]}", fault.field)


def _wrong_type(name: str, kind: str) -> Invalid:
    return Invalid(f"must be {'an' if kind[0] in 'io' else 'a'} {kind}", f"variables.{name}")
