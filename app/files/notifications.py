"""Rows of notification requests, whose variables and topic depend on each row's template."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from agents.mapping.cells import refuse_point_of_thousands
from agents.mapping.kinds import MessageKind
from agents.mapping.names import fold, shown
from agents.mapping.rows import Binding, Document
from agents.mapping.variables import check_request, gather_variables, with_variables
from agents.templates import CompiledTemplate
from app.cli.api import Api, ApiError
from app.files.source import Unreadable
from app.templates import load_directory
from schemas.errors import BelfryError, NotFound
from schemas.requests import Request, decode_request, request_topic
from schemas.templates import Template, check_document_id, parse_template

# Each costs a request. More than this means that the column holds something else.
MAX_UNKNOWN_TEMPLATES = 100
_MAX_UNDECLARED = 100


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
        variables = gather_variables(compiled, given, binding, values)
        if len(self._undeclared) < _MAX_UNDECLARED:
            self._undeclared |= variables.keys() - compiled.variables.visible.keys()
        for name, kind in compiled.template.variables.items():
            if isinstance(cell := variables.get(name), str) and _point_is_ambiguous(kind, binding):
                refuse_point_of_thousands(cell, f"variables.{name}")
        return with_variables(compiled, document, variables, binding)

    def decode(self, raw: bytes) -> Request:
        request = decode_request(raw)
        check_request(self.template(request.template_id), request)
        return request

    def unused(self, columns: list[str]) -> list[str]:
        declared = {fold(name) for each in self._found.values() for name in each.template.variables}
        undeclared = [f"variables.{n}" for n in sorted(self._undeclared) if fold(n) not in declared]
        return [name for name in columns if fold(name) not in declared] + undeclared
