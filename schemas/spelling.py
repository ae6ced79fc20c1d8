"""Finds the keys of a JSON object that are misspelt or unknown, and suggests the field meant."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, get_args

from msgspec import Struct, structs

from schemas.errors import Invalid, is_plain_word

# A leading mark makes another name: Logstash adds `@timestamp`, and Elasticsearch `_type`.
_SEPARATOR = re.compile(r"(?<=[^\W_])[-_]+|\s+")
_MAX_COMPARED_CHARS = 64


def fold(name: str) -> str:
    """The same text for `scheduleAt`, `schedule_at`, `Schedule-At` and `SCHEDULE_AT`."""
    return _SEPARATOR.sub("", name).lower()


def nested_struct(field: structs.FieldInfo) -> type[Struct] | None:
    """The struct that a field of the type `SomeStruct | None` holds."""
    members = (each for each in get_args(field.type) if isinstance(each, type))
    return next((each for each in members if issubclass(each, Struct)), None)


class FieldNames:
    """The JSON keys of a struct, and of the structs in its fields."""

    def __init__(
        self,
        kind: type[Struct],
        synonyms: Mapping[str, str] | None = None,
        also: Iterable[str] = (),
    ) -> None:
        """`synonyms` maps other words to the field that they misspell. `also` adds valid keys."""
        fields = structs.fields(kind)
        self._known = dict.fromkeys([*(field.encode_name for field in fields), *also])
        spellings = {**(synonyms or {}), **{name: name for name in self._known}}
        self._by_fold = {fold(spelling): name for spelling, name in spellings.items()}
        self._nested = {
            field.encode_name: FieldNames(inner)
            for field in fields
            if (inner := nested_struct(field))
        }

    def check(self, document: Mapping[str, Any], *, refuse_unknown: bool) -> list[str]:
        """Return the object's keys that are no spelling of any field.

        Raises:
            Invalid: For a misspelt key whose value would be lost, or with `refuse_unknown`, for
                any key that is not a field.
        """
        if not self._nested and document.keys() <= self._known.keys():
            return []
        unknown = []
        for key, value in document.items():
            if key in self._nested and isinstance(value, dict):
                try:
                    self._nested[key].check(value, refuse_unknown=refuse_unknown)
                except Invalid as error:
                    raise error.within(key) from None
            elif key not in self._known:
                meant = self._by_fold.get(fold(key))
                if refuse_unknown or (meant and value not in (None, "", document.get(meant))):
                    raise self._refusal(key, meant or self._closest(key))
                if not meant:
                    unknown.append(key)
        return unknown

    def respell(self, document: Mapping[str, Any]) -> dict[str, Any]:
        """The object's fields under their right names, which win over any other spelling."""
        given = {key: value for key, value in document.items() if value not in (None, "")}
        found = {name: given[key] for key in given if (name := self._by_fold.get(fold(key)))}
        return found | {key: value for key, value in given.items() if key in self._known}

    def _closest(self, key: str) -> str | None:
        folded = fold(key[:_MAX_COMPARED_CHARS])
        close = get_close_matches(folded, self._by_fold, n=1, cutoff=0.75) or [
            each
            for each in self._by_fold
            if min(len(each), len(folded)) > 2
            and (each.startswith(folded) or folded.startswith(each))
        ]
        return self._by_fold[close[0]] if close else None

    def _refusal(self, key: str, meant: str | None) -> Invalid:
        hint = f"did you mean {meant}?" if meant else f"the fields are {', '.join(self._known)}"
        if is_plain_word(key):
            return Invalid(f"is not a field; {hint}", key)
        return Invalid(f"one of the keys is not a field; {hint}")
