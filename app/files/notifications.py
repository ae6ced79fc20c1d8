"""Rows of notification requests, whose variables and topic depend on each row's template."""

import shlex
from collections.abc import Callable, Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

from agents.mapping.cells import refuse_point_of_thousands
from agents.mapping.dates import NO_ZONE
from agents.mapping.kinds import MessageKind
from agents.mapping.names import fold, shown
from agents.mapping.rows import Binding, Document
from agents.templates import CompiledTemplate
from app.cli.api import Api, ApiError
from app.files.source import Unreadable
from app.templates import load_directory
from schemas.errors import BelfryError, Invalid, NotFound
from schemas.requests import SYNONYMS, Request, decode_request, request_topic
from schemas.templates import Template, check_document_id, parse_template

# Each costs a request. More than this means that the column holds something else.
MAX_UNKNOWN_TEMPLATES = 100
_MAX_UNDECLARED = 100
# Fields of a request that are also likely names for a variable.
_COMMON_WORDS = frozenset({"brand", "audience"})

Finder = Callable[[str], CompiledTemplate | None]


def notification_kind(directory: Path | None) -> MessageKind[Request]:
    """Templates come from the directory, or else from the HTTP API."""
    if directory:
        rows = _Rows(load_directory(directory).get, str(directory))
    else:
        api = Api()
        rows = _Rows(lambda template_id: _fetch(api, template_id), api.url)
    return MessageKind(
        struct=Request,
        decode=rows.decode,
        topic=lambda request: request_topic(rows.template(request.template_id).template.priority),
        key=lambda request: request.user_id,
        alternatives={"userId": ("to", "audience")},
        complete=rows.complete,
        unused=rows.unused,
    )


def _fetch(api: Api, template_id: str) -> CompiledTemplate | None:
    check_document_id(template_id)  # So that it needs no quoting.
    try:
        reply = api.request("GET", f"/v1/templates/{template_id}")
        if not isinstance(reply, dict):
            raise BelfryError(f"{api.url} did not answer with a template. Check BELFRY_URL.")
        document = {
            name: reply[name] for name in Template.__struct_encode_fields__ if name in reply
        }
        return CompiledTemplate(template_id, parse_template(document))
    except BelfryError as error:
        if isinstance(error, ApiError) and error.status == 404:
            return None
        raise Unreadable(
            f"Cannot fetch the template {template_id}: {error}\n"
            "To read templates from files, add --templates DIR."
        ) from None


def _point_is_ambiguous(kind: str, binding: Binding) -> bool:
    """Whether 1.000 may mean 1000, as it does where spreadsheets separate cells with semicolons."""
    return kind.startswith("integer") or (kind.startswith("number") and binding.delimiter == ";")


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


class _Rows:
    def __init__(self, find: Finder, place: str) -> None:
        self._find = find
        self._place = place
        self._found: dict[str, CompiledTemplate] = {}
        self._unknown: set[str] = set()
        self._undeclared: set[str] = set()

    def template(self, template_id: str) -> CompiledTemplate:
        if compiled := self._found.get(template_id):
            return compiled
        if template_id not in self._unknown and (compiled := self._find(template_id)):
            return self._found.setdefault(template_id, compiled)
        self._unknown.add(template_id)
        if len(self._unknown) > MAX_UNKNOWN_TEMPLATES:
            raise Unreadable(
                f"The file names over {MAX_UNKNOWN_TEMPLATES} templates that {self._place} "
                "does not have. Check which column fills templateId."
            )
        raise NotFound(f"{self._place} has no template {shown(template_id)}", "templateId")

    def complete(self, document: Document, binding: Binding, values: list[Any]) -> Document:
        """Gives each declared variable its value and its type."""
        template_id, given = document.get("templateId"), document.get("variables", {})
        if not (isinstance(template_id, str) and template_id and isinstance(given, dict)):
            return document  # The decoder will say what is wrong.
        compiled = self.template(template_id)
        declared = compiled.template.variables
        if binding.ignored and fold("scheduleAt") not in binding.filled:
            _refuse_misnamed_schedule(declared, binding, values)
        variables = self._respelled(given, compiled)
        for name, kind in declared.items():
            if name not in variables:
                column = binding.spare_column(name, within="variables")
                if column is not None and values[column] is not None:
                    variables[name] = values[column]
            if isinstance(cell := variables.get(name), str) and _point_is_ambiguous(kind, binding):
                refuse_point_of_thousands(cell, f"variables.{name}")
        at = document.get("scheduleAt")
        if document.get("localTime") and isinstance(at, datetime) and at.tzinfo is NO_ZONE:
            document["scheduleAt"] = at.replace(tzinfo=None)
        for name in _COMMON_WORDS.intersection(document):
            if _is_variable(name, declared, binding):
                del document[name]
        return document | {"variables": compiled.convert_cells(variables)}

    def decode(self, raw: bytes) -> Request:
        request = decode_request(raw)
        compiled = self.template(request.template_id)
        priority = compiled.template.priority
        if priority == "social":
            raise Invalid("is a social template, which only engagement events use", "templateId")
        if request.priority not in (None, priority):
            raise Invalid(f"must be {priority}, as the template is", "priority")
        compiled.check_variables(request.variables)
        return request

    def unused(self, columns: list[str]) -> list[str]:
        declared = {fold(name) for each in self._found.values() for name in each.template.variables}
        undeclared = [f"variables.{n}" for n in sorted(self._undeclared) if fold(n) not in declared]
        return [name for name in columns if fold(name) not in declared] + undeclared

    def _respelled(self, given: Document, compiled: CompiledTemplate) -> Document:
        """The variables under their declared names, so that `First Name` becomes `first_name`."""
        known = compiled.variables.visible
        variables = dict(given)
        for name in [name for name in given if name not in known]:
            meant = next((each for each in known if fold(each) == fold(name)), None)
            if meant and meant not in variables:
                variables[meant] = variables.pop(name)
            elif len(self._undeclared) < _MAX_UNDECLARED:
                self._undeclared.add(name)
        return variables
