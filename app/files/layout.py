"""Tells CSV from JSON by a file's opening lines, and finds where its rows begin."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, islice

from agents.mapping.field_map import FieldMap
from agents.mapping.rows import Row
from app.files.csv_rows import Header, as_header, csv_rows
from app.files.json_rows import json_rows, split_document
from app.files.source import NOT_UTF8, BadRow, Line, Unreadable

# How far down a header or the first JSON object may be, blank lines aside.
OPENING_LINES = 50

_ARRAY = re.compile(r"\[\s*(\{|\]|$)")
_NOT_TEXT = re.compile(r"[\x00\udc80-\udcff]")
# Names are compared by their letters alone, so UTF-16 would otherwise pass for a header.
_UTF16 = re.compile(r"(?:[^\x00]\x00){3}")
_KEPT_CHARS = 200  # Enough of a line that is not JSON for the parser to say so.


def read_rows(
    lines: Iterator[Line], field_map: FieldMap, note: Callable[[str], None]
) -> Iterator[Row | BadRow]:
    above: list[Line] = []
    likeliest: Header | None = None
    for line in islice((line for line in lines if not line[1].isspace()), OPENING_LINES):
        text = line[1].strip()
        if _UTF16.search(text[:_KEPT_CHARS]):
            raise Unreadable(f"The file {NOT_UTF8}.")
        if text == "{" or _ARRAY.match(text):
            items = split_document(chain([line], lines), is_array=text != "{")
            return json_rows(items, "item", field_map)
        if text.startswith("{"):
            return json_rows(chain(above, [line], lines), "line", field_map)
        header = as_header(line, field_map)
        if header.is_complete:
            if above:
                note(f"The header is on line {header.number}; the lines above it are skipped.")
            return csv_rows(lines, header, field_map)
        if likeliest is None or header.likelihood > likeliest.likelihood:
            likeliest = header
        above.append((line[0], text[:_KEPT_CHARS]))

    if likeliest is None:
        raise Unreadable("The file is empty.")
    if _NOT_TEXT.search(above[0][1] + "".join(likeliest.names)):
        raise Unreadable(f"The file {NOT_UTF8}.")
    raise Unreadable(
        field_map.explain(likeliest.names, likeliest.binding, f"line {likeliest.number}")
    )
