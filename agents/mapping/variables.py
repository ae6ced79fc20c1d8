"""The parts of a request that depend on its template, for files and sources alike."""

import shlex
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from agents.mapping.dates import NO_ZONE
from agents.mapping.names import fold
from agents.mapping.rows import Binding, Document
from agents.templates import CompiledTemplate
from schemas.errors import Invalid
from schemas.requests import SYNONYMS, Request

# Fields of a request that are also likely names for a variable.
_COMMON_WORDS = frozenset({"brand", "audience"})


def gather_variables(
    compiled: CompiledTemplate, given: Document, binding: Binding, values: list[Any]
) -> Document:
    """Those that are given, and the columns that are named like the other declared ones.

    Each goes under its declared name, so that `First Name` becomes `first_name`.
    """
    declared, known = compiled.template.variables, compiled.variables.visible
    if binding.ignored and fold("scheduleAt") not in binding.filled:
        _refuse_misnamed_schedule(declared, binding, values)
    variables = dict(given)
    for name in [name for name in given if name not in known]:
        meant = next((each for each in known if fold(each) == fold(name)), None)
        if meant and meant not in variables:
            variables[meant] = variables.pop(name)
    for name in declared:
        if name not in variables:
            column = binding.spare_column(name, within="variables")
            if column is not None and values[column] is not None:
                variables[name] = values[column]
    return variables


def with_variables(
    compiled: CompiledTemplate, document: Document, variables: Document, binding: Binding
) -> Document:
    """The finished request, whose variables have their declared types."""
    document = document | {"variables": compiled.convert_cells(variables)}
    at = document.get("scheduleAt")
    if document.get("localTime") and isinstance(at, datetime) and at.tzinfo is NO_ZONE:
        document["scheduleAt"] = at.replace(tzinfo=None)
    for name in _COMMON_WORDS.intersection(document):
        if _is_variable(name, compiled.template.variables, binding):
            del document[name]
    return document


def check_request(compiled: CompiledTemplate, request: Request) -> None:
    priority = compiled.template.priority
    if priority == "social":
        raise Invalid("is a social template, which only engagement events use", "templateId")
    if request.priority not in (None, priority):
        raise Invalid(f"must be {priority}, as the template is", "priority")
    compiled.check_variables(request.variables)


def _refuse_misnamed_schedule(declared: Iterable[str], binding: Binding, values: list[Any]) -> None:
    """Refuse a time in a column such as `Send At`, unless the template has it as a variable."""
    for synonym in SYNONYMS:
        column = binding.spare_column(synonym, within="variables")
        if column is not None and values[column] and fold(synonym) not in map(fold, declared):
            option = shlex.quote(f"scheduleAt={binding.names[column]}")
            raise Invalid(f"is not a field; add --map {option}, or --set scheduleAt=", synonym)


def _is_variable(field: str, declared: Iterable[str], binding: Binding) -> bool:
    """Whether the field's column is named like one of the template's variables, and so is that."""
    column = next(step.column for step in binding.steps if step.path == (field,))
    is_namesake = column is not None and fold(binding.names[column]) == field
    return is_namesake and field in map(fold, declared)
