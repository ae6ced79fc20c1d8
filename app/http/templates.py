"""Publishing and reading templates."""

from typing import Any

import msgspec
from msgspec import Struct

from agents.controls import template_records
from agents.templates import CompiledTemplate, compile_template
from app.http.auth import bearer
from app.http.controls import publish_everywhere
from app.http.routes import Call, Routes, Services
from schemas.errors import NotFound
from schemas.templates import MAX_TEMPLATE_BYTES, Template, document_json, parse_template
from schemas.topics import CONTROLS
from schemas.wire import check_nesting, parse_json

routes = Routes()


class Version(Struct):
    id: str
    version: str
    """The hash of its content."""


class Versions(Struct):
    items: list[Version]


@routes.add("PUT", "/v1/templates/{id}", "admin", body=Template, reply=Version)
async def put_template(services: Services, call: Call) -> Version:
    """Check a template, and make it current on every worker. What is under way keeps its own."""
    document = parse_json(call.body, dict[str, Any], 2 * MAX_TEMPLATE_BYTES)
    check_nesting(document, "")
    # So that what GET returns can be edited and put back.
    definition = {name: value for name, value in document.items() if name not in ("id", "version")}
    if definition.get("variables") == []:  # PHP's empty map.
        del definition["variables"]
    template = compile_template(call["id"], parse_template(definition))
    await publish_everywhere(services, bearer(call.request), template_records(template))
    return Version(template.id, template.version)


@routes.add("GET", "/v1/templates/{id}", "read", "send", reply=Template, errors=(404,))
async def read_template(services: Services, call: Call) -> dict[str, Any]:
    """The current version of a template, with its `id` and `version`."""
    if not (template := services.agents.controls.template(call["id"])):
        raise NotFound("no such template", "id")
    definition: dict[str, Any] = msgspec.json.decode(document_json(template.template))
    return {"id": template.id, "version": template.version} | definition


@routes.add("GET", "/v1/templates", "read", "send", reply=Versions)
async def list_templates(services: Services, call: Call) -> Versions:
    """Every template's id and current version."""
    templates = services.agents.controls.readable_templates()
    return Versions([Version(template.id, template.version) for template in templates])


async def publish_template(services: Services, template: CompiledTemplate) -> None:
    """Publish a template and wait until this worker has it, which is enough for `belfry up`."""
    await services.publisher.publish(CONTROLS, template_records(template))
    await services.runtime.refresh_global_table()
