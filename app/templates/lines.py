"""Finds a key's line in valid TOML, since `tomllib` keeps no positions."""

import re
from collections import Counter
from typing import NamedTuple

_QUOTED = r"""  "(?:[^"\\\n]|\\.)*+"  |  '[^'\n]*+'  """
_KEY_PART = re.compile(rf"[\w-]++ | {_QUOTED}", re.VERBOSE)
_KEY = rf"(?: [\w. \t-] | {_QUOTED} )++"
# One line, or more where a string goes on.
_STATEMENT = re.compile(
    rf"""
    [ \t]*+ (?: \[+ (?P<table>{_KEY}) \] | (?P<key>{_KEY}) = [ \t]*+ )?
    (?P<value> (?:
        "{{3}} (?:[^\\]|\\[\s\S])*? "{{3,5}} | '{{3}} [\s\S]*? '{{3,5}} | {_QUOTED} | \#.* | .
    )*+ ) \n?
    """,
    re.VERBOSE,
)


class _Entry(NamedTuple):
    line: int
    value: str


class Lines:
    def __init__(self, source: str) -> None:
        self._entries: dict[str, _Entry] = {}
        table: list[str] = []
        line, array, sizes = 1, "", Counter[str]()
        for statement in _STATEMENT.finditer(source):
            if statement["table"]:
                table = _parts(statement["table"])
                if statement[0].lstrip().startswith("[["):
                    sizes[name := ".".join(table)] += 1
                    table.append(str(sizes[name]))
            elif statement["key"]:
                array = ".".join(table + _parts(statement["key"]))
                sizes[array] = int(statement["value"].replace(" ", "").startswith("[{"))
            elif statement["value"].startswith("{"):  # A table in an array, on a line of its own.
                sizes[array] += 1
                self._entries.setdefault(f"{array}.{sizes[array]}", _Entry(line, ""))
            path = table + _parts(statement["key"] or "")
            for length in range(1, len(path) + 1):
                value = statement["value"] if length == len(path) else ""
                self._entries.setdefault(".".join(path[:length]), _Entry(line, value))
            line += statement[0].count("\n")

    def find(self, field: str, line_of_text: int) -> int:
        """The line of a dotted field, or of the nearest table around it that the file has."""
        while field and field not in self._entries:
            field = field.rpartition(".")[0]
        if not field:
            return 1
        entry = self._entries[field]
        return entry.line + _offset(entry.value, line_of_text)


def _parts(key: str) -> list[str]:
    return [part.strip("\"'") for part in _KEY_PART.findall(key)]


def _offset(value: str, line_of_text: int) -> int:
    """How far below its key a line of a multi-line string is."""
    quotes, rows = value[:3], value[3:].split("\n")
    if quotes not in ('"""', "'''"):
        return 0
    has_escapes = quotes == '"""'
    reached = 1
    for offset, row in enumerate(rows):
        # TOML drops a line break that follows the opening quotes or a backslash.
        if offset == 0 and row in ("", "\\"):
            continue
        if not (has_escapes and row.endswith("\\")):
            reached += 1 + (row.count("\\n") if has_escapes else 0)
        if reached > line_of_text:
            return offset
    return len(rows) - 1
