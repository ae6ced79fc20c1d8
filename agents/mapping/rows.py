"""A row of either format, and how it becomes a document."""

import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, repeat
from operator import setitem
from typing import Any, Literal, NamedTuple

from agents.mapping.cells import as_it_is
from agents.mapping.fields import Field
from agents.mapping.names import fold, listed, shown
from schemas.errors import Invalid

CODE_FENCE = "```"
_INDEX = re.compile(r"\d{1,9}")

Document = dict[str, Any]


class Step(NamedTuple):
    """Fills one field from one column, or with a constant."""

    path: tuple[str, ...]
    column: int | None
    read: Callable[[Any], Any]

    @classmethod
    def constant(cls, path: tuple[str, ...], value: Any) -> Step:
        if isinstance(value, dict):  # Later steps may add keys to it.
            return cls(path, None, lambda _: deepcopy(value))
        return cls(path, None, lambda _: value)


@dataclass(frozen=True)
class Binding:
    """How rows with one particular set of columns become documents."""

    names: Sequence[str]
    delimiter: str | None
    """What separates the cells of a CSV row. JSON has none."""
    filled: frozenset[str]
    """The folded names of the fields that a column or an option fills."""
    steps: list[Step]
    columns_used: int
    unfilled: list[Field]
    """Required fields that nothing names."""
    unfound: list[Field]
    """Fields whose `--map` names a column that is not there."""
    ignored: list[str]
    clash: str | None
    """The error, if two columns would fill one field."""
    _spare: dict[tuple[str, str], int | None] = field(default_factory=dict)

    def spare_column(self, key: str, within: str) -> int | None:
        """The column that is named like a key of an object, unless something else fills it."""
        if (key, within) not in self._spare:
            alike = [index for index, name in enumerate(self.names) if fold(name) == fold(key)]
            best = [index for index in alike if self.names[index] == key] or alike
            if fold(within + key) in self.filled:
                best = []
            if len(best) > 1:
                twins = listed(self.names[index] for index in best)
                raise Invalid(f"the columns {twins} would both fill it", f"{within}.{key}")
            self._spare[key, within] = best[0] if best else None
        return self._spare[key, within]

    @cached_property
    def _steps(self) -> list[tuple[tuple[str, ...], str, int | None, Callable[[Any], Any]]]:
        """Plain tuples unpack faster. The key is that of a field at the top level."""
        return [(path, "" if path[1:] else path[0], at, read) for path, at, read in self.steps]

    def document(
        self, values: list[Any], defaults: Mapping[str, Any]
    ) -> tuple[Document, Invalid | None]:
        """The cells that can be read, and the error of the first that cannot.

        Among the values, `None` stands for an empty cell.
        """
        document: Document = {**defaults}
        first_error = None
        for path, key, column, read in self._steps:
            value = "" if column is None else values[column]
            if value is not None:
                try:
                    if key:
                        document[key] = value if read is as_it_is else read(value)
                    else:
                        parent = _parent(document, path)
                        parent[path[-1]] = read(value)
                except Invalid as error:
                    first_error = first_error or error.within(".".join(path))
        return document, first_error

    def fill(self, documents: list[Document], column_at: Callable[[int], list[Any]]) -> None:
        """Like `document` for many rows, a column at a time. It raises at the first bad cell."""
        for path, key, column, read in self._steps:
            own, values = documents, [""] * len(documents) if column is None else column_at(column)
            if column is not None and not all(values):
                given = [value is not None and value != "" for value in values]
                own, values = list(compress(own, given)), list(compress(values, given))
            parents = own if key else [_parent(document, path) for document in own]
            results = values if read is as_it_is else map(read, values)
            deque(map(setitem, parents, repeat(path[-1]), results), maxlen=0)


def follow(value: Any, keys: list[str], missing: Any = None) -> Any:
    """What lies at a path of keys and list indexes, or else `missing`."""
    for key in keys:
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, list) and _INDEX.fullmatch(key) and int(key) < len(value):
            value = value[int(key)]
        else:
            return missing
    return value


def _parent(document: Document, path: tuple[str, ...]) -> Document:
    for key in path[:-1]:
        if path[0] == "categories" and isinstance(document.get(key), bool):
            document[key] = {"enabled": document[key]}  # Its channels are exceptions to it.
        document = document.setdefault(key, {})
        if not isinstance(document, dict):
            raise Invalid(f"cannot be set, because {shown(key)} is not an object")
    return document


Unit = Literal["line", "item"]
Row = tuple[Unit, int, Binding, list[Any]]
"""Where a row is, how to read it, and its values. A plain tuple, since there are millions."""
