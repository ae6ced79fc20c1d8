"""Reads the rows below a CSV header."""

import csv
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from agents.mapping.cells import ABSENT
from agents.mapping.field_map import FieldMap
from agents.mapping.names import fold
from agents.mapping.rows import CODE_FENCE, Binding, Row
from app.files.source import MAX_ROW_CHARS, BadRow, Line, Unreadable

DELIMITERS = ",;\t|"
MAX_HEADER_CHARS = 100_000
MAX_ROW_LINES = 10_000

_BAD_QUOTE = 'a quote is misplaced or never closed; put the cell in quotes and write " as ""'

csv.field_size_limit(MAX_ROW_CHARS)


class Header(NamedTuple):
    number: int
    delimiter: str
    names: list[str]
    binding: Binding

    @classmethod
    def of(cls, number: int, delimiter: str, cells: list[str], field_map: FieldMap) -> Header:
        # Joined files leave a byte-order mark before each header.
        names = [cell.strip().lstrip("\ufeff") for cell in cells]
        while names and not names[-1]:
            names.pop()
        return cls(number, delimiter, names, field_map.bind(names, delimiter))

    @property
    def is_complete(self) -> bool:
        binding = self.binding
        return binding.columns_used > 0 and not binding.unfilled and not binding.unfound

    @property
    def likelihood(self) -> tuple[int, int]:
        return self.binding.columns_used, len(self.names)


def as_header(line: Line, field_map: FieldMap) -> Header:
    """The line as a header, split by the delimiter with which most columns match a field."""
    number, text = line
    readings = (
        Header.of(number, delimiter, _cells([text[:MAX_HEADER_CHARS]], delimiter) or [], field_map)
        for delimiter in DELIMITERS
    )
    return max(readings, key=lambda header: header.likelihood)


def csv_rows(lines: Iterator[Line], header: Header, field_map: FieldMap) -> Iterator[Row | BadRow]:
    _refuse_clash(header)
    known_names = {fold(name) for name in header.names if name}
    for number, cells in _split(lines, header.delimiter):
        if cells is None:
            yield BadRow(f"line {number}", _BAD_QUOTE)
            continue
        values = [None if (value := cell.strip()) in ABSENT else value for cell in cells]
        first = next(filter(None, values), None)
        if first is None or (len(values) == 1 and first.startswith(CODE_FENCE)):
            continue
        if fold(first) in known_names:
            # Files joined end to end repeat the header, and not always in the same order.
            repeated = Header.of(number, header.delimiter, cells, field_map)
            if repeated.is_complete:
                _refuse_clash(header := repeated)
                continue
        width = len(header.names)
        if len(values) < width or any(values[width:]):
            yield BadRow(f"line {number}", _wrong_width(len(values), header))
        else:
            yield "line", number, header.binding, values


def _refuse_clash(header: Header) -> None:
    if header.binding.clash:
        raise Unreadable(f"line {header.number}: {header.binding.clash}")


def _wrong_width(count: int, header: Header) -> str:
    if count > len(header.names):
        fix = f"put quotes around a cell that holds {header.delimiter!r}"
    else:
        fix = f"it ends before {header.names[count]!r}, so add the missing cells, even if empty"
    return f"the header has {len(header.names)} cells and this row has {count}; {fix}"


def _cells(lines: Iterable[str], delimiter: str) -> list[str] | None:
    """The first row of these lines, or None if its quotes are wrong."""
    try:
        return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return None


def _split(lines: Iterator[Line], delimiter: str) -> Iterator[tuple[int, list[str] | None]]:
    line = next(lines, None)
    while line:
        number, text = line
        consumed: list[Line] = []
        if '"' in text:
            cells = _cells(_continued(text, lines, consumed), delimiter)
        else:
            cells = text.split(delimiter)
        yield number, cells
        if cells is None and consumed:
            # A stray quote took in the rows after it. Only the last can open a cell of its own.
            *whole_rows, line = consumed
            yield from ((number, _cells([text], delimiter)) for number, text in whole_rows)
        else:
            line = next(lines, None)


def _continued(text: str, lines: Iterator[Line], consumed: list[Line]) -> Iterator[str]:
    """Yield a row's first line and then later ones, up to the limits, noting each in `consumed`."""
    yield text
    size = len(text)
    for line in lines:
        consumed.append(line)
        size += len(line[1])
        if size > MAX_ROW_CHARS or len(consumed) >= MAX_ROW_LINES:
            return
        yield line[1]
