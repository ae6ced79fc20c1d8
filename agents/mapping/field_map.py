"""Decides which column fills which field."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec import inspect

from agents.mapping.cells import ABSENT
from agents.mapping.fields import Field, Fields
from agents.mapping.names import closest, did_you_mean, fold, listed, shown
from agents.mapping.rows import Binding, Step
from schemas.errors import BelfryError, Invalid


class FieldMap:
    """The user's `--map` and `--set` options, checked against a message type."""

    def __init__(
        self,
        fields: Fields,
        maps: Sequence[str],
        sets: Sequence[str],
        alternatives: Mapping[str, tuple[str, ...]],
    ) -> None:
        self._fields = fields
        self._alternatives = alternatives
        self.options: dict[str, str] = {}
        """By field name, the option that fills it."""
        self.columns: dict[str, tuple[Field, str]] = {}
        self._constants: list[Step] = []
        for option in maps:
            field, column = self._parse("--map", option, "COLUMN")
            if not column:
                raise BelfryError(f"--map {option} names no column.")
            self.columns[field.name] = field, column
        for option in sets:
            field, text = self._parse("--set", option, "VALUE")
            if text not in ABSENT:
                self._constants.append(self._constant(field, text))

    def _parse(self, flag: str, option: str, right_side: str) -> tuple[Field, str]:
        name, equals, text = option.partition("=")
        if not equals:
            raise BelfryError(f"{flag} {option}: write it as {flag} FIELD={right_side}.")
        field = self._fields.find(name)
        if field is None:
            known = [field.name for field in self._fields.declared]
            hint = did_you_mean(name, known)
            if not hint and flag == "--map" and self._fields.find(text):
                hint = f" The field comes first: --map {text}={name}."
            raise BelfryError(
                f"{flag} {option}: there is no field {shown(name)}.{hint} "
                f"The fields are {', '.join(known)}."
            )
        if field.name in self.options:
            raise BelfryError(f"{self.options[field.name]} and {flag} {option} fill one field.")
        self.options[field.name] = f"{flag} {option}"
        return field, text.strip()

    def _constant(self, field: Field, text: str) -> Step:
        try:
            return Step.constant(field.path, field.readers.from_text(text))
        except Invalid as error:
            raise BelfryError(f"{self.options[field.name]}: {error}") from None

    def is_set(self, name: str) -> bool:
        return name in self.options and name not in self.columns

    def bind(self, names: Sequence[str], delimiter: str | None = None) -> Binding:
        chosen, clash = self._choose(names)
        steps = self._constants + [
            Step(each.path, index, each.readers.from_text if delimiter else each.readers.from_json)
            for each, index in chosen.values()
        ]
        rank = {field.path[0]: rank for rank, field in enumerate(self._fields.declared)}
        used = {index for _, index in chosen.values()}
        roots = {step.path[0] for step in steps} | {f.path[0] for f, _ in self.columns.values()}
        roots |= {name for name, others in self._alternatives.items() if roots & {*others}}
        return Binding(
            names=names,
            delimiter=delimiter,
            filled=frozenset(map(fold, [*self.options, *chosen])),
            # Parents go first, so that `data.text` adds to `data`.
            steps=sorted(steps, key=lambda step: (rank[step.path[0]], step.path)),
            columns_used=len(used),
            unfilled=[f for f in self._fields.declared if f.required and f.name not in roots],
            unfound=[field for name, (field, _) in self.columns.items() if name not in chosen],
            ignored=[name for index, name in enumerate(names) if name and index not in used],
            clash=clash,
        )

    def _choose(self, names: Sequence[str]) -> tuple[dict[str, tuple[Field, int]], str | None]:
        """Each field's column, and an error message if two columns match one field equally well."""
        claims: dict[str, list[tuple[Field, int]]] = defaultdict(list)
        for index, name in enumerate(names):
            folded = fold(name)
            mapped = [field for field, column in self.columns.values() if fold(column) == folded]
            namesake = self._fields.find(name)
            if namesake and namesake.name not in self.options and _also_fills(namesake, mapped):
                mapped.append(namesake)
            for field in mapped:
                claims[field.name].append((field, index))
        chosen, clash = {}, None
        for name, rivals in claims.items():
            wanted = self.columns[name][1] if name in self.columns else name
            ranks = [(names[i] != wanted, self._fields.rank(names[i])) for _, i in rivals]
            top = min(ranks)
            best = [rival for rival, rank in zip(rivals, ranks, strict=True) if rank == top]
            chosen[name] = best[0]
            if len(best) > 1:
                twins = listed(names[index] for _, index in best)
                clash = f"the columns {twins} would both fill {shown(name)}; rename or remove one"
        return chosen, clash

    def explain(self, names: Sequence[str], binding: Binding, place: str) -> str:
        """Why rows with these columns cannot be used, and the options that would correct that."""
        faults = []
        for field in binding.unfound:
            column = self.columns[field.name][1]
            faults.append(
                f"{self.options[field.name]}: there is no column {shown(column)}."
                + did_you_mean(column, names)
            )
        for field in binding.unfilled:
            close = closest(field.name, binding.ignored)
            column = close if close and close.isprintable() else "COLUMN"
            option = shlex.quote(f"{field.name}={column}")
            faults.append(
                f"{field.name} is required: add --map {option} or --set {field.name}=VALUE"
            )
            for other in self._alternatives.get(field.name, ())[:1]:
                inner = [each.name for each in self._fields.declared if each.path[:-1] == (other,)]
                faults[-1] += f", or do without it: --map {inner[0] if inner else other}=COLUMN"
        heading = f"{place} has the columns {listed(filter(None, names))}, and:"
        return "\n  ".join([heading, *(faults or ["none of them fills a field"])])


def _also_fills(namesake: Field, mapped: list[Field]) -> bool:
    """Whether a column that `--map` uses still fills the field that it is named like.

    After `--map event_type=action`, that column holds event types and is not the action.
    """
    is_taken = any(field.required for field in mapped)
    return not is_taken or namesake.required or isinstance(namesake.kind, inspect.StrType)
