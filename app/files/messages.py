"""Reads a file as messages of one type, each checked as it would be on Kafka."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from app.files.fields import Fields
from app.files.layout import read_rows
from app.files.mapping import FieldMap
from app.files.names import listed
from app.files.options import FileOptions
from app.files.rows import Binding, Document
from app.files.source import NOT_UTF8, BadRow, Source, Unreadable
from schemas.errors import Invalid
from schemas.topics import Topic
from schemas.wire import MAX_NESTING


@dataclass(frozen=True)
class MessageKind[T: msgspec.Struct]:
    """All that this package needs to know about a type of message."""

    struct: type[T]
    decode: Callable[[bytes], T]
    topic: Callable[[T], Topic]
    key: Callable[[T], str]
    keywords: Mapping[str, Collection[str]] = field(default_factory=dict)
    """By field, words that a file may write in any letter case. A `Literal` needs no entry."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Other names for a field's column. Of several columns, the earliest listed is used."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Values for required fields that a row may leave out."""
    alternatives: Mapping[str, str] = field(default_factory=dict)
    """Fields that need a column, unless this other field has one."""
    complete: Callable[[Document, Binding, list[Any]], Document] | None = None
    """Fills in what depends on the row's own values."""
    unused: Callable[[list[str]], list[str]] = list
    """Given the columns that fill no field, what `complete` had no use for either."""
    salvage: Callable[[Invalid, Document], Invalid] = lambda error, document: error
    """Gives a bad row's error a `remainder`, if part of the row must be published all the same."""


def read_messages[T: msgspec.Struct](
    source: Source, kind: MessageKind[T], options: FileOptions, note: Callable[[str], None]
) -> Iterator[tuple[T, bytes] | BadRow]:
    """Each row as a message and its bytes, or what is wrong with it. `note` prints notices."""
    required = dict.fromkeys(kind.defaults, False) | dict.fromkeys(kind.alternatives, True)
    fields = Fields(kind.struct, kind.keywords, options.day_first, kind.aliases, required)
    field_map = FieldMap(fields, options.maps, options.sets, kind.alternatives)
    binding = None
    encode, decode = msgspec.json.Encoder().encode, kind.decode
    for row in read_rows(source.lines(), field_map, note):
        if isinstance(row, BadRow):
            yield row
            continue
        unit, number, binding, values = row
        document: Document = {}
        try:
            document, bad_cell = binding.document(values, kind.defaults)
            if bad_cell:
                raise bad_cell
            raw = encode(kind.complete(document, binding, values) if kind.complete else document)
            yield decode(raw), raw
            continue
        except UnicodeEncodeError:
            error = Invalid(NOT_UTF8)
        except RecursionError:
            error = Invalid(f"nested more than {MAX_NESTING} levels deep")
        except Invalid as invalid:
            if field_map.is_set(invalid.field):
                raise Unreadable(f"{field_map.options[invalid.field]}: {invalid}") from None
            error = invalid
        error = kind.salvage(error, document)
        yield BadRow(f"{unit} {number}", str(error))
        if error.remainder:
            yield decode(error.remainder), error.remainder
    # On Kafka too, a JSON key that is not known is passed over in silence.
    if unused := kind.unused(binding.ignored if binding and binding.delimiter else []):
        note(f"Unused columns: {listed(unused)}.")
