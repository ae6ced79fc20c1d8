"""Reads a file as messages of one type, each checked as it would be on Kafka."""

from collections.abc import Callable, Iterator

import msgspec

from agents.mapping.field_map import FieldMap
from agents.mapping.kinds import MessageKind
from agents.mapping.names import listed
from agents.mapping.rows import Document
from app.files.layout import read_rows
from app.files.options import FileOptions
from app.files.source import NOT_UTF8, BadRow, Source, Unreadable
from schemas.errors import Invalid
from schemas.wire import MAX_NESTING


def read_messages[T: msgspec.Struct](
    source: Source, kind: MessageKind[T], options: FileOptions, note: Callable[[str], None]
) -> Iterator[tuple[T, bytes] | BadRow]:
    """Each row as a message and its bytes, or what is wrong with it. `note` prints notices."""
    fields = kind.fields(options.day_first)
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
