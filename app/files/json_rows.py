"""Reads JSON Lines, or the items of one JSON array."""

import io
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

import msgspec
from msgspec import UNSET

from agents.mapping.field_map import FieldMap
from agents.mapping.names import did_you_mean, shown
from agents.mapping.rows import CODE_FENCE, Document, Row, Unit, follow
from app.files.source import MAX_ROW_CHARS, NOT_UTF8, BadRow, Line, Unreadable
from schemas.errors import Invalid, Malformed
from schemas.wire import parse_json, repair_text

# If none of this many rows has every required field, the fault is the file's and not the rows'.
OPENING_ROWS = 1000

_NOT_ROWS = ("//", "#", CODE_FENCE)
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_MAX_SUGGESTED_DEPTH = 4


def split_document(lines: Iterable[Line], is_array: bool) -> Iterator[Line]:
    """The items of an array, or objects that each span several lines. Both are read whole."""
    whole = io.StringIO()
    for _, text in lines:
        if not text.startswith(CODE_FENCE):
            whole.write(text)
        if whole.tell() > MAX_ROW_CHARS:
            raise Unreadable(
                f"JSON that is not one object on each line is limited to {MAX_ROW_CHARS:,} "
                f"characters. Convert it with jq -c '{'.[]' if is_array else '.'}'."
            )
    raw = repair_text(whole.getvalue().encode(errors="surrogateescape"))
    try:
        if is_array:
            items = msgspec.json.decode(raw, type=list[msgspec.Raw])
        else:
            items = msgspec.json.Decoder(msgspec.Raw).decode_lines(raw)
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"The file is neither JSON Lines nor whole JSON ({error}).") from None
    return enumerate((bytes(item).decode(errors="surrogateescape") for item in items), 1)


def json_rows(lines: Iterable[Line], unit: Unit, field_map: FieldMap) -> Iterator[Row | BadRow]:
    bind = lru_cache(maxsize=64)(field_map.bind)
    dotted = [column for _, column in field_map.columns.values() if "." in column]
    never_found = set(field_map.columns)
    first: tuple[str, Document] | None = None
    held: list[BadRow] | None = []  # Until one row shows that the options suit the file.

    for number, text in lines:
        text = text.strip().lstrip("\ufeff")
        if not text or text.startswith(_NOT_ROWS):
            continue
        row: Row | BadRow
        try:
            document = _parse(text, dotted)
            first = first or (f"{unit} {number}", document)
            binding = bind(tuple(document))
            if never_found:
                never_found &= {field.name for field in binding.unfound}
            if binding.clash:
                raise Invalid(binding.clash)
            for field in binding.unfilled + binding.unfound:
                if field.required:
                    raise Invalid("is required", field.name)
            row = unit, number, binding, [None if v == "" else v for v in document.values()]
        except Invalid as error:
            row = BadRow(f"{unit} {number}", str(error))
        if held is None:
            yield row
        elif not isinstance(row, BadRow):
            yield from held
            yield row
            held = None
        elif len(held) < OPENING_ROWS:
            held.append(row)
        else:
            _refuse_unsuited(first, field_map)
            yield from (*held, row)
            held = None

    if held:
        _refuse_unsuited(first, field_map)
        yield from held
    if first and never_found:
        name = min(never_found)
        column = field_map.columns[name][1]
        hint = did_you_mean(column, _paths(first[1]))
        raise Unreadable(f"{field_map.options[name]}: no row has {shown(column)}.{hint}")


def _parse(text: str, dotted: list[str]) -> Document:
    """The row's object, with each dotted path that `--map` names as a key of its own."""
    try:
        document = parse_json(text.removesuffix(",").encode(errors="surrogateescape"))
    except Malformed:
        if _STRAY_BYTE.search(text):
            raise Invalid(NOT_UTF8) from None
        raise
    if not isinstance(document, dict):
        raise Invalid("is not a JSON object")
    for path in dotted:
        if (value := follow(document, path.split("."), UNSET)) is not UNSET:
            document.setdefault(path, value)
    return document


def _paths(document: Document, prefix: str = "", depth: int = 1) -> Iterator[str]:
    for key, value in document.items():
        yield prefix + key
        if isinstance(value, dict) and depth < _MAX_SUGGESTED_DEPTH:
            yield from _paths(value, f"{prefix}{key}.", depth + 1)


def _refuse_unsuited(first: tuple[str, Document] | None, field_map: FieldMap) -> None:
    if first:
        place, document = first
        names = list(dict.fromkeys(_paths(document)))
        binding = field_map.bind(names)
        if binding.unfilled or binding.unfound:
            raise Unreadable(field_map.explain(names, binding, place))
