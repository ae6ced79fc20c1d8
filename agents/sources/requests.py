"""Records that become notification requests, whose variables and topic depend on the template."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from agents.controls import Controls, TemplateUnreadable
from agents.mapping.kinds import MessageKind
from agents.mapping.rows import Binding, Document
from agents.mapping.variables import check_request, gather_variables, with_variables
from agents.templates import CompiledTemplate
from schemas.requests import Request, decode_request, request_topic
from schemas.topics import Topic


@dataclass(frozen=True)
class Requests:
    """A request whose template is not known goes on to the router, which waits a while for it."""

    controls: Controls

    def kind(self) -> MessageKind[Request]:
        return MessageKind(
            struct=Request,
            decode=self._decode,
            topic=self._topic,
            key=lambda request: request.user_id,
            complete=self._complete,
        )

    def template(self, template_id: str) -> CompiledTemplate | None:
        with suppress(TemplateUnreadable):
            return self.controls.template(template_id)
        return None

    def _complete(self, document: Document, binding: Binding, values: list[Any]) -> Document:
        template_id, given = document.get("templateId"), document.get("variables", {})
        if not (isinstance(template_id, str) and isinstance(given, dict)):
            return document  # The decoder will say what is wrong.
        if not (compiled := self.template(template_id)):
            return document
        # Avro has decimals, times and UUIDs, which a template takes as text or as numbers.
        variables = msgspec.to_builtins(gather_variables(compiled, given, binding, values))
        return with_variables(compiled, document, variables, binding)

    def _decode(self, raw: bytes) -> Request:
        request = decode_request(raw)
        if compiled := self.template(request.template_id):
            check_request(compiled, request)
        return request

    def _topic(self, request: Request) -> Topic:
        compiled = self.template(request.template_id)
        priority = compiled.template.priority if compiled else request.priority
        return request_topic(priority or "transactional")
