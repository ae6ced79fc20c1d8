"""Finds a value in a record by the path that the settings give."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from agents.mapping.rows import follow
from agents.sources.formats import Row
from schemas.errors import Invalid
from schemas.traces import HEADER, header_value
from schemas.wire import parse_json

type Finder = Callable[[Row], Any]
"""Gives None if the record has nothing there."""

_SPECIAL = "$key, $key.PATH, $headers.NAME, $envelope.PATH, $timestamp or $position"


def finder_for(path: str, topic: str) -> Finder:
    """A plain path is looked for in the record's body, and then in its envelope."""
    root, _, rest = path.partition(".")
    keys = rest.split(".")
    match root, bool(rest):
        case "$key", False:
            return lambda row: _text(row.record.key)
        case "$key", True:
            return lambda row: follow(_parsed_key(row.record.key), keys)
        case "$headers", True:
            return lambda row: _text(header_value(row.record.headers, rest))
        case "$envelope", True:
            return lambda row: follow(row.envelope, keys)
        case "$traceparent", False:  # CloudEvents has it as an attribute too.
            return lambda row: (
                _text(header_value(row.record.headers, HEADER)) or follow(row.envelope, [HEADER])
            )
        case "$timestamp", False:
            return lambda row: row.record.timestamp
        case "$position", False:
            # The time tells it from a record of an earlier topic that had the same name.
            return lambda row: (
                f"{topic[-180:]}/{row.partition}/{row.record.offset}/{row.record.timestamp}"
            )
    if root.startswith("$"):
        raise Invalid(f"{path} is not one of {_SPECIAL}")
    keys = path.split(".")

    def find(row: Row) -> Any:
        value = row.body.get(path, follow(row.body, keys))
        return follow(row.envelope, keys) if value is None and root not in row.body else value

    def find_in_object(row: Row) -> Any:
        """The same, and quicker for the usual path."""
        try:
            return row.body[root][rest]
        except KeyError, TypeError:
            return find(row)

    return find_in_object if len(keys) == 2 else find


def _text(raw: bytes | None) -> str | None:
    with suppress(UnicodeDecodeError):
        return raw.decode() if raw else None
    return None


def _parsed_key(raw: bytes | None) -> Any:
    with suppress(Invalid):
        key = parse_json(raw or b"")
        is_wrapped = isinstance(key, dict) and key.keys() == {"schema", "payload"}
        return key["payload"] if is_wrapped else key
    return None
