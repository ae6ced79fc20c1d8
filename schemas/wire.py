"""Reads JSON as producers really send it, and names the field when it cannot."""

import re
from codecs import BOM_UTF8
from typing import Annotated, Any

import msgspec
from msgspec import Meta, inspect

from schemas.coercion import coercion_for
from schemas.errors import Invalid, Malformed, TooLarge, is_plain_word
from schemas.wrappers import envelope_error, framing_error

MAX_NESTING = 32

Id = Annotated[str, Meta(min_length=1, max_length=256)]

_LOCATED = re.compile(r"(.*?)(?: - at `(?:key` in `)?\$\.?(.*)`)?", re.DOTALL)
_MISSING = re.compile(r"Object missing required field `(.*)`")
_QUOTING = re.compile(r"(Invalid (?:enum )?value|Object contains unknown field) (.*)", re.DOTALL)
_NOT_FINITE = re.compile(rb'": ?(?:NaN|-?Infinity)\b')
# What is left of a character when a producer cuts a string by UTF-16 units or by bytes.
_HALF_CHARACTER = re.compile(
    rb"""
    (?P<whole> \\\\ | \\u[dD][89abAB]\w\w \\u[dD][c-fC-F]\w\w )
    | \\u[dD][89a-fA-F][0-9a-fA-F]{2}               # A lone surrogate, escaped
    | \xed[\xa0-\xbf][\x80-\xbf]                    # or as bytes.
    | (?: [\xf0-\xf4][\x80-\xbf]{2} | [\xe0-\xf4][\x80-\xbf] | \xc3
        | (?<![A-Za-z])[\xc2-\xf4]                  # After a letter, it is more likely Latin-1.
      ) (?= " | \.\.\. | \xe2\x80\xa6 )             # Unfinished UTF-8 at the end of a string.
    """,
    re.VERBOSE,
)


class Decoder[T]:
    """Decodes one message type. Clean input takes one native call; the rest is coerced first."""

    def __init__(self, kind: type[T], max_bytes: int) -> None:
        self._kind = kind
        self._max_bytes = max_bytes
        self._native = msgspec.json.Decoder(kind).decode
        self._coerce = coercion_for(inspect.type_info(kind))

    def decode(self, raw: bytes) -> T:
        if len(raw) > self._max_bytes:
            raise _too_large(raw, self._max_bytes)
        try:
            return self._native(raw)
        except ValueError, RecursionError:
            document = parse_json(raw)
        try:
            return self.convert(document)
        except Invalid as error:
            raise envelope_error(document) or error from None

    def decode_all(self, raws: list[bytes]) -> list[T]:
        """The same as `decode` on each, but with no Python call for each if all are clean."""
        if max(map(len, raws), default=0) <= self._max_bytes:
            try:
                return list(map(self._native, raws))
            except ValueError, RecursionError:
                pass
        return list(map(self.decode, raws))

    def convert(self, document: object) -> T:
        """Check JSON that is already parsed. Numbers and booleans may be written as strings."""
        try:
            return msgspec.convert(self._coerce(document), self._kind, strict=False)
        except msgspec.ValidationError as error:
            raise explain(error) from None


def parse_json(raw: bytes, kind: Any = Any, max_bytes: int | None = None) -> Any:
    """Parse `raw` as `kind`, skipping a byte-order mark and reading half a character as U+FFFD."""
    if max_bytes and len(raw) > max_bytes:
        raise _too_large(raw, max_bytes)
    try:
        try:
            return msgspec.json.decode(raw, type=kind)
        except ValueError:
            return msgspec.json.decode(repair_text(raw), type=kind)
    except RecursionError:
        raise TooLarge(f"nested more than {MAX_NESTING} levels deep") from None
    except msgspec.ValidationError as error:
        raise explain(error) from None
    except ValueError as error:
        hint = "; JSON has no NaN or Infinity, so write null" if _NOT_FINITE.search(raw) else ""
        raise framing_error(raw) or Malformed(f"not JSON ({error}){hint}") from None


def repair_text(raw: bytes) -> bytes:
    """JSON without its byte-order mark, and with U+FFFD in place of each half of a character."""
    raw = raw.removeprefix(BOM_UTF8)
    return _HALF_CHARACTER.sub(lambda match: match["whole"] or rb"\ufffd", raw)


def explain(error: msgspec.ValidationError) -> Invalid:
    """Restate msgspec's message with the field first."""
    located = _LOCATED.fullmatch(str(error))
    assert located
    problem, path = located[1], located[2] or ""
    if missing := _MISSING.fullmatch(problem):
        return Invalid("is required", f"{path}.{missing[1]}".lstrip("."))
    if quoting := _QUOTING.fullmatch(problem):
        value = quoted(quoting[2].strip("'`"), "")
        problem = f"{quoting[1]} {value}".strip()
    return Invalid(problem[0].lower() + problem[1:300], path)


def quoted(value: str, otherwise: str = "the value") -> str:
    """The value in quotes for an error's message, or `otherwise` if it may be an address."""
    return repr(value) if is_plain_word(value) else otherwise


def check_nesting(value: object, field: str, source: bytes = b"") -> None:
    """Refuse a value that is nested too deeply. Given its JSON as `source`, this is faster."""
    if source and source.count(b"{") + source.count(b"[") <= MAX_NESTING:
        return
    level = [value]
    for _ in range(MAX_NESTING + 1):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
        if not level:
            return
    raise TooLarge(f"nested more than {MAX_NESTING} levels deep", field)


def _too_large(raw: bytes, max_bytes: int) -> TooLarge:
    return TooLarge(f"{len(raw):,} bytes is over the limit of {max_bytes:,}")
