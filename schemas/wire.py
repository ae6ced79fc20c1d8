"""Reads JSON as producers really send it, and names the field when it cannot."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, inspect

from schemas.errors import Invalid, Malformed, TooLarge

MAX_NESTING = 32

Id = Annotated[str, Meta(min_length=1, max_length=256)]

_LOCATED = re.compile(r"(.*?)(?: - at `(?:key` in `)?\$\.?(.*)`)?", re.DOTALL)
_MISSING = re.compile(r"Object missing required field `(.*)`")
_QUOTING = re.compile(r"(Invalid (?:enum )?value) (.*)", re.DOTALL)
_WORD = re.compile(r"[A-Za-z][A-Za-z_ -]{0,29}\d{0,2}")
_NUMBER = re.compile(r"\d{1,20}(\.\d+)?")
_Tidier = Callable[[Any], Any]


class Decoder[T]:
    """Decodes one message type. Clean input takes one native call; the rest is tidied first."""

    def __init__(self, kind: type[T], max_bytes: int) -> None:
        self._kind = kind
        self._max_bytes = max_bytes
        self._strict = msgspec.json.Decoder(kind).decode
        self._tidy = _tidier(inspect.type_info(kind)) or (lambda document: document)

    def decode(self, raw: bytes) -> T:
        if len(raw) > self._max_bytes:
            raise _too_large(raw, self._max_bytes)
        try:
            return self._strict(raw)
        except ValueError, RecursionError:
            return self.convert(parse_json(raw))

    def decode_all(self, raws: list[bytes]) -> list[T]:
        """The same as `decode` on each, without a call of ours for each clean one."""
        if max(map(len, raws), default=0) <= self._max_bytes:
            try:
                return list(map(self._strict, raws))
            except ValueError, RecursionError:
                pass
        return list(map(self.decode, raws))

    def convert(self, document: object) -> T:
        try:
            return msgspec.convert(self._tidy(document), self._kind)
        except msgspec.ValidationError as error:
            raise explain(error) from None


def parse_json(raw: bytes, kind: Any = Any, max_bytes: int | None = None) -> Any:
    if max_bytes and len(raw) > max_bytes:
        raise _too_large(raw, max_bytes)
    try:
        return msgspec.json.decode(raw, type=kind)
    except RecursionError:
        raise TooLarge(f"nested more than {MAX_NESTING} levels deep") from None
    except msgspec.ValidationError as error:
        raise explain(error) from None
    except ValueError as error:
        raise Malformed(f"not JSON ({error})") from None


def explain(error: msgspec.ValidationError) -> Invalid:
    """Restate msgspec's message with the field first."""
    located = _LOCATED.fullmatch(str(error))
    assert located
    problem, path = located[1], located[2] or ""
    if missing := _MISSING.fullmatch(problem):
        return Invalid("is required", f"{path}.{missing[1]}".lstrip("."))
    if quoting := _QUOTING.fullmatch(problem):
        problem = f"{quoting[1]} {quoted(quoting[2].strip(chr(39)), '')}".strip()
    if "RFC3339" in problem:
        problem = "expected an RFC 3339 time, epoch seconds or epoch milliseconds"
    return Invalid(problem[0].lower() + problem[1:300], path)


def quoted(value: str, otherwise: str = "the value") -> str:
    """For an error's message. Only a plain word is shown, never what may be an address or token."""
    return repr(value) if _WORD.fullmatch(value) else otherwise


def check_nesting(value: object, field: str, source: bytes = b"") -> None:
    """`source` is the JSON that the value came in, where that is at hand: it saves a walk."""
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


def _tidier(kind: inspect.Type) -> _Tidier | None:
    """The function that puts right the harmless slips in a value of this type, if it has any."""
    match kind:
        case inspect.Metadata():
            return _tidier(kind.type)
        case inspect.StrType():
            return lambda value: str(value) if type(value) is int else value
        case inspect.DateTimeType():
            return _tidy_time
        case inspect.UnionType():
            return next(filter(None, map(_tidier, kind.types)), None)
        case inspect.ListType() if tidy_item := _tidier(kind.item_type):
            return lambda items: list(map(tidy_item, items)) if type(items) is list else items
        case inspect.StructType():
            return _struct_tidier(kind)
    return None


def _struct_tidier(kind: inspect.StructType) -> _Tidier:
    fields = [(field.encode_name, _tidier(field.type)) for field in kind.fields]

    def tidy(document: Any) -> Any:
        if not isinstance(document, dict):
            return document
        return {
            name: tidy_field(value) if tidy_field else value
            for name, tidy_field in fields
            if (value := document.get(name)) is not None and value != ""
        }

    return tidy


def _tidy_time(value: Any) -> Any:
    if isinstance(value, str):
        if _NUMBER.fullmatch(value):
            return float(value)
        with suppress(ValueError):
            return datetime.fromisoformat(value)
    return value
