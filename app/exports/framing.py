"""An export as a file: one record a line, with enough to tell if any of it is missing.

Every line names its dataset, and the first also says how many there are. No line is only a header,
so that other tools can read each alike.
"""

import re
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from tempfile import TemporaryFile
from typing import IO, Literal

import msgspec
from msgspec import Struct

from app.exports.snapshot import Snapshot
from app.files.sending import Messages, Sender
from app.files.source import Source, Unreadable
from app.words import counted
from schemas.errors import Invalid
from schemas.wire import explain

_MARK = re.compile(r'"export"\s*:\s*"(users|suppressions|audiences|secrets)"')
_SPREAD_LINES = 10_000
_NOTHING_DONE = "Nothing was published."

Warn = Callable[[str], None]


class _Heading(Struct):
    export: Literal["users", "suppressions", "audiences", "secrets"] | None = None


class Exported(
    Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, rename="camel"
):
    export: str | None = None
    export_size: int | None = None


@dataclass(frozen=True)
class Dataset[R: Exported]:
    name: str
    record: type[R]
    records: Callable[[Snapshot, Warn], Awaitable[Iterable[R]]]
    restore: Callable[[R, Messages], None]
    """Adds the messages that put the record back. Raises `Invalid`."""


def write[R: Exported](dataset: Dataset[R], records: Iterable[R], out: IO[bytes]) -> int:
    """Returns how many there were. Nothing is written until all have been read."""
    encode, size = msgspec.json.Encoder(order="deterministic").encode, 0
    with TemporaryFile() as rest:
        for size, record in enumerate(records, 1):
            record.export = dataset.name
            if size == 1:
                first = record
            else:
                rest.write(encode(record) + b"\n")
        if size:
            first.export_size = size
            out.write(encode(first) + b"\n")
            rest.seek(0)
            out.writelines(rest)
    out.flush()
    return size


def dataset_in(source: Source) -> str | None:
    """The dataset's name, if this is an export, even one whose first line is damaged."""
    # JSON that has been spread over lines must not pass for plain rows, which have no `devices`.
    is_spread = next(source.peek(), "").strip() in ("[", "{")
    for text in islice(source.peek(), _SPREAD_LINES if is_spread else 2):
        try:
            return msgspec.json.decode(text.encode(), type=_Heading).export
        except ValueError, RecursionError:
            if mark := _MARK.search(text):
                return mark[1]
    return None


def restore[R: Exported](
    dataset: Dataset[R], source: Source, sender: Sender | None, *, is_partial: bool
) -> int:
    """Check the whole file, and only then publish it. Returns the number of records."""
    decode, found, stated = msgspec.json.Decoder(dataset.record).decode, 0, 0
    with TemporaryFile() as checked:
        for number, raw in _lines(source):
            try:
                record = decode(raw)
                dataset.restore(record, Messages())
            except (Invalid, ValueError, RecursionError) as error:
                problem = explain(error) if isinstance(error, msgspec.ValidationError) else error
                raise Unreadable(
                    f"line {number}: the export is damaged ({problem}). {_NOTHING_DONE}"
                ) from None
            found, stated = found + 1, stated + (record.export_size or 0)
            checked.write(raw + b"\n")
        if found != stated and not is_partial:
            fault = f"it should have {stated:,}" if stated else "its first line is missing"
            raise Unreadable(
                f"The export is not whole: it has {counted(found, 'record')}, and {fault}. "
                f"{_NOTHING_DONE} If you changed it on purpose, add --partial."
            )
        if sender:
            checked.seek(0)
            for raw in checked:
                dataset.restore(decode(raw), sender)
    return found


def _lines(source: Source) -> Iterator[tuple[int, bytes]]:
    try:
        for number, text in source.lines():
            if not text.isspace():
                yield number, text.strip().encode(errors="surrogateescape")
    except Unreadable as error:
        raise Unreadable(f"{error}. {_NOTHING_DONE}") from None
