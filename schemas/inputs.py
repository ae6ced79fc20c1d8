"""Decodes the messages that producers write, and refuses a misspelt field in place of ignoring it.

msgspec can ignore all unknown keys or refuse them all, but cannot list them. So the native decoder
reads into a subclass that refuses them all, and each refused message has its keys checked in
Python. Keys that prove harmless are added to the subclass, which puts a producer's extra fields
back on the native path. That changes only the speed, never the result.
"""

import re
from collections.abc import Iterable, Mapping
from itertools import starmap
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Raw, Struct, structs

from schemas.spelling import FieldNames, nested_struct
from schemas.wire import Decoder

_MAX_EXTRA_FIELDS = 64
# Making a subclass costs about as much as decoding a few dozen messages in Python.
_MESSAGES_PER_SUBCLASS = 200
_FIELD_NAME = re.compile(r"[\w@$.: -]{1,64}")


class InputDecoder[T: Struct](Decoder[T]):
    """Its results may be of a subclass of `T` that holds extra fields. `plain` removes them."""

    def __init__(
        self,
        kind: type[T],
        max_bytes: int,
        synonyms: Mapping[str, str] | None = None,
        *,
        refuse_unknown: bool = False,
    ) -> None:
        super().__init__(kind, max_bytes)
        self.names = FieldNames(kind, synonyms)
        self._refuse_unknown = refuse_unknown
        self._values = attrgetter(*kind.__struct_fields__)
        self._extras: set[str] = set()
        self._with_new_extras = 0
        self._native = msgspec.json.Decoder(_strict_subclass(kind)).decode

    def plain(self, messages: list[T]) -> list[T]:
        """Copies that are exactly `T`, for messages that will be compared or stored."""
        return list(starmap(self._kind, map(self._values, messages)))

    @property
    def has_extras(self) -> bool:
        """Whether its results may hold extra fields. Otherwise they differ only in their class."""
        return bool(self._extras)

    def convert(self, document: object) -> T:
        if not isinstance(document, dict):
            return super().convert(document)
        extras = self.names.check(document, refuse_unknown=self._refuse_unknown)
        message = super().convert(document)
        if not self._extras.issuperset(extras):
            self._with_new_extras += 1
            if self._with_new_extras % _MESSAGES_PER_SUBCLASS == 0:
                self._allow(set(filter(_FIELD_NAME.fullmatch, extras)))
        return message

    def _allow(self, extras: set[str]) -> None:
        if len(extras) <= _MAX_EXTRA_FIELDS:
            both = extras | self._extras
            self._extras = both if len(both) <= _MAX_EXTRA_FIELDS else extras
            self._native = msgspec.json.Decoder(_strict_subclass(self._kind, self._extras)).decode


def _strict_subclass(kind: type[Struct], extras: Iterable[str] = ()) -> Any:
    """A subclass that refuses every key but its own and `extras`, in nested structs too."""
    nested = [
        (field.name, _strict_subclass(inner) | None, msgspec.field(default=None))
        for field in structs.fields(kind)
        if (inner := nested_struct(field))
    ]
    ignored = [
        (f"extra{number}", Raw, msgspec.field(default=None, name=name))
        for number, name in enumerate(extras)
    ]
    fields: Any = nested + ignored
    return msgspec.defstruct(kind.__name__, fields, bases=(kind,), forbid_unknown_fields=True)
