"""One source's mapping: decides whether a record counts, and which message it becomes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import msgspec

from agents.mapping.field_map import FieldMap
from agents.mapping.kinds import MessageKind
from agents.mapping.names import fold
from agents.mapping.rows import Binding, Document, Step
from agents.sources.formats import Row
from agents.sources.paths import Finder, finder_for
from schemas.errors import BelfryError, Invalid, TooLarge
from schemas.sources import SourceSettings
from schemas.wire import MAX_NESTING

_SHAPES_KEPT = 256
_ON_DELETE: dict[str, dict[str, Any]] = {"engagement": {"action": "remove"}, "notifications": {}}
_CLEARED_BY_NULL = ("email", "phone", "locale", "timezone")
# The paths for fields that neither the settings nor a key of the same name fill.
_ANY_FORMAT = {"traceparent": "$traceparent"}
_CLOUD_EVENTS = {
    "event_id": "$envelope.id",
    "idempotencyKey": "$envelope.id",
    "timestamp": "$envelope.time",
    "updatedAt": "$envelope.time",
}
_STAND_INS = {"event_id": "$position", "idempotencyKey": "$position", "timestamp": "$timestamp"}
_OPTIONS_AS_SETTINGS = {
    "--map": "map",
    "--set": "set",
    "add --day-first or --month-first, or ": "",
}
_encode = msgspec.json.Encoder().encode


class _Plan(NamedTuple):
    """For records with one set of keys. The columns are their values, and then the finders'."""

    binding: Binding
    finders: list[Finder]


class Mapper:
    def __init__(self, name: str, settings: SourceSettings, kind: MessageKind[Any]) -> None:
        """Raises `BelfryError` if the settings name no field, or give one a wrong value."""
        self.name, self.settings, self.kind = name, settings, kind
        self._fields = fields = kind.fields(None)
        into, maps, sets = settings.into, dict(_flat(settings.map)), dict(_flat(settings.set))
        self._takes_snapshots = (
            into == "users" if settings.snapshots is None else settings.snapshots
        )
        on_delete = _ON_DELETE.get(into) if settings.on_delete is None else settings.on_delete
        self._on_delete = on_delete and dict(_flat(on_delete))
        self._fallbacks = _ANY_FORMAT | (_CLOUD_EVENTS if settings.format == "cloudevents" else {})
        try:
            self._maps = {False: self._field_map(maps, sets)}
            taken = {fold(each) for each in self._on_delete or ()}
            self._maps[True] = self._field_map(
                {k: v for k, v in maps.items() if fold(k) not in taken},
                {k: v for k, v in sets.items() if fold(k) not in taken} | (self._on_delete or {}),
            )
            self._paths = {field: path for field, (_, path) in self._maps[False].columns.items()}
            self._finders = {path: self._finder(path) for path in self._paths.values()}
            self._where = [
                (self._finder(path), set(map(_as_text, each if type(each) is list else [each])))
                for path, each in _flat(settings.where)
            ]
        except BelfryError as error:
            raise BelfryError(f"Setting sources.{name}: {_reworded(str(error))}") from None
        self.constants: dict[str, str] = {
            field.name: _as_text(value) for k, value in sets.items() if (field := fields.find(k))
        }
        # Debezium sends a tombstone after each delete. Only a key can make one a delete itself.
        uses_key = any(path.startswith("$key") for path in self._paths.values())
        self._takes_tombstones = uses_key and bool(settings.on_delete)
        self._plan = lru_cache(_SHAPES_KEPT)(self._compile)

    def message(self, row: Row) -> tuple[Any, bytes] | None:
        """The checked message and its JSON, or None if the record is passed over.

        Raises:
            Invalid: With a `remainder`, if part of the record must take effect all the same.
        """
        if self._where and not all(_as_text(find(row)) in each for find, each in self._where):
            return None
        if (change := row.change) != "create" and not self._takes(row):
            return None
        kind, body = self.kind, row.body
        binding, finders = self._plan(tuple(body), change == "delete" or change == "tombstone")
        values = [*body.values(), *[find(row) for find in finders]]
        if "" in values:
            values = [None if value == "" else value for value in values]
        document: Document = {}
        try:
            document, bad_value = binding.document(values, kind.defaults)
            if bad_value or binding.clash:
                raise bad_value or Invalid(binding.clash or "")
            if kind.complete:
                document = kind.complete(document, binding, values)
            if change == "update" and self.settings.into == "users":
                _clear_nulls(document, binding)
            raw = _encode(document)
            return kind.decode(raw), raw
        except RecursionError:
            error: Invalid = TooLarge(f"nested more than {MAX_NESTING} levels deep")
        except Invalid as invalid:
            error = self._explained(invalid)
        raise kind.salvage(error, document)

    def plain_messages(self, rows: list[Row]) -> list[bytes] | None:
        """What `message` gives for each, but not yet checked, in two thirds of the time.

        None if any needs more than its fields mapped. Raises `Invalid` for the first bad value.
        """
        if self._where or self.kind.complete or any(row.change != "create" for row in rows):
            return None
        documents = [{**self.kind.defaults} for _ in rows]
        by_keys = defaultdict[tuple[str, ...], list[int]](list)
        for index, row in enumerate(rows):
            by_keys[tuple(row.body)].append(index)
        for keys, indexes in by_keys.items():
            binding, finders = self._plan(keys, False)
            if binding.clash:
                return None
            own = [rows[index] for index in indexes]
            binding.fill([documents[i] for i in indexes], partial(_column, own, keys, finders))
        return list(map(_encode, documents))

    def _takes(self, row: Row) -> bool:
        match row.change:
            case "delete" if self._on_delete is None:
                raise Invalid(
                    'is not set, and this row was deleted. Write { type = "erase" } to erase such '
                    "users, or {} to keep them",
                    "on_delete",
                )
            case "delete":
                return bool(self._on_delete)
            case "tombstone":
                return self._takes_tombstones
            case "snapshot":
                return self._takes_snapshots
        return row.change == "update"

    def _compile(self, keys: tuple[str, ...], is_delete: bool) -> _Plan:
        field_map = self._maps[is_delete]
        binding = field_map.bind(keys)
        unfound = {field.name for field in binding.unfound}
        # `bind` ignores punctuation, and would take the key `key` for `$key`.
        by_path = {
            field.name: (field, self._finders[path])
            for name, (field, path) in field_map.columns.items()
            if name in unfound or path.startswith("$") or "." in path
        }
        for name, path in self._fallbacks.items():
            if (field := self._fields.find(name)) and fold(name) not in binding.filled:
                by_path[name] = field, self._finder(path)
        replaced = {field.path for field, _ in by_path.values()}
        steps = [step for step in binding.steps if step.path not in replaced] + [
            Step(field.path, column, field.readers.from_json)
            for column, (field, _) in enumerate(by_path.values(), len(keys))
        ]
        steps.sort(key=lambda step: len(step.path))  # Parents go first.
        finders = [find for _, find in by_path.values()]
        names = [*keys, *[""] * len(by_path)]
        return _Plan(replace(binding, names=names, steps=steps), finders)

    def _field_map(self, maps: Mapping[str, Any], sets: Mapping[str, Any]) -> FieldMap:
        paths, values = ([f"{k}={_as_text(v)}" for k, v in each.items()] for each in (maps, sets))
        return FieldMap(self._fields, paths, values, self.kind.alternatives)

    def _finder(self, path: str) -> Finder:
        return finder_for(path, self.settings.topic)

    def _explained(self, error: Invalid) -> Invalid:
        """The error in the settings' words, saying where its field's value was looked for."""
        problem = _reworded(error.problem)
        if path := self._paths.get(error.field):
            problem += f" (from {path})"
        elif problem == "is required":
            problem += "; no key has that name, so add it to map or set"
            if error.field in _STAND_INS:
                problem += f", perhaps as {_STAND_INS[error.field]}"
        return type(error)(problem, error.field)


def _column(rows: list[Row], keys: tuple[str, ...], finders: list[Finder], at: int) -> list[Any]:
    if at < len(keys):
        key = keys[at]
        return [row.body[key] for row in rows]
    find = finders[at - len(keys)]
    return [find(row) for row in rows]


def _clear_nulls(document: Document, binding: Binding) -> None:
    """A change event holds the whole row, so a column that is null has been emptied."""
    columns = [step.path[0] for step in binding.steps if step.column is not None]
    if nulls := [name for name in _CLEARED_BY_NULL if name in columns and name not in document]:
        document.setdefault("clear", nulls)
    for path, column, _ in binding.steps:
        is_key = column is not None and len(path) == 2 and path[0] == "data"
        if is_key and isinstance(data := document.setdefault("data", {}), dict):
            data.setdefault(path[1], None)


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads `variables.code = …` as a table in a table."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else _encode(value).decode().strip('"')


def _reworded(text: str) -> str:
    for option, setting in _OPTIONS_AS_SETTINGS.items():
        text = text.replace(option, setting)
    return text
