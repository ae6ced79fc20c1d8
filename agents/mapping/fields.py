"""The fields of a message type, found by the dotted names that people give them."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from msgspec import Struct, inspect

from agents.mapping.cells import Readers, readers_for
from agents.mapping.names import fold


@dataclass(frozen=True)
class Field:
    path: tuple[str, ...]
    kind: inspect.Type
    required: bool
    readers: Readers

    @property
    def name(self) -> str:
        return ".".join(self.path)


class Fields:
    def __init__(
        self,
        struct: type[Struct],
        keywords: Mapping[str, Collection[str]],
        day_first: bool | None,
        aliases: Mapping[str, str],
        required: Mapping[str, bool],
    ) -> None:
        """`required` overrules the type, for the fields that it names."""
        self._required = required
        self._keywords = keywords
        self._day_first = day_first
        self.declared = list(self._within(inspect.type_info(struct), (), required=True))
        self._by_fold = {fold(field.name): field for field in self.declared}
        self._by_fold |= {fold(alias): self._by_fold[fold(name)] for alias, name in aliases.items()}
        self._alias_ranks = {fold(alias): rank for rank, alias in enumerate(aliases, 1)}

    def rank(self, name: str) -> int:
        """How good a name is for its field: 0 for the field's own, then the aliases in order."""
        return self._alias_ranks.get(fold(name), 0)

    def find(self, name: str) -> Field | None:
        """A declared field, or a key inside one that takes any keys, such as `data.text`."""
        if field := self._by_fold.get(fold(name)):
            return field
        if name.isupper() or name.istitle():  # A header's style, as in DATA.TEXT.
            name = name.lower()
        parts = tuple(part.strip() for part in name.split("."))
        for parent in self.declared:
            head, keys = parts[: len(parent.path)], parts[len(parent.path) :]
            is_inside = keys and all(keys) and fold("".join(head)) == fold(parent.name)
            if is_inside and isinstance(parent.kind, inspect.DictType):
                if isinstance(parent.kind.key_type, inspect.LiteralType):  # As in channels.SMS.
                    keys = tuple(key.lower() for key in keys)
                if parent.path == ("categories",) and keys[1:]:  # A channel, or `digest`.
                    path = (*parent.path, ".".join(keys[:-1]), keys[-1].lower())
                    return self._field(path, inspect.StrType(), required=False)
                return self._field(parent.path + keys, parent.kind.value_type, required=False)
        return None

    def _within(self, kind: inspect.Type, path: tuple[str, ...], required: bool) -> Iterator[Field]:
        if isinstance(kind, inspect.StructType):
            for member in kind.fields:
                needed = required and member.required
                field = self._field((*path, member.encode_name), member.type, needed)
                yield field
                yield from self._within(field.kind, field.path, required=False)

    def _field(self, path: tuple[str, ...], kind: inspect.Type, required: bool) -> Field:
        kind = _plain(kind)
        name = ".".join(path)
        readers = readers_for(kind, self._keywords.get(name, ()), self._day_first)
        return Field(path, kind, self._required.get(name, required), readers)


def _plain(kind: inspect.Type) -> inspect.Type:
    """The type without its annotations. Of a union, the first member."""
    match kind:
        case inspect.Metadata():
            return _plain(kind.type)
        case inspect.UnionType():
            return _plain(kind.types[0])
    return kind
