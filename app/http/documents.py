"""Publishing, reading and deleting templates, layouts, brands and categories."""

from typing import Any

import msgspec
from msgspec import Struct

from agents.aggregation.windows import Policy
from agents.documents import (
    KINDS,
    TEMPLATE,
    Documents,
    Kind,
    check_references,
    deletion_records,
)
from agents.templates import CompiledTemplate
from app.http.auth import bearer
from app.http.controls import publish_everywhere
from app.http.routes import Call, Routes, Services
from schemas.errors import Conflict, NotFound
from schemas.settings import Scope
from schemas.templates import MAX_TEMPLATE_BYTES, document_json
from schemas.wire import parse_json

routes = Routes()

_USERS_NAMED = 20


class Version(Struct):
    id: str
    version: str
    """The hash of its content."""


class Versions(Struct):
    items: list[Version]


def _add_routes(kind: Kind[Any]) -> None:
    path = f"/v1/{kind.plural}/{{id}}"

    def stored(services: Services) -> Documents[Any]:
        return services.agents.controls.documents[kind]

    async def put(services: Services, call: Call) -> Version:
        """Check a KIND, and make it current on every worker. What is under way keeps its own."""
        written = parse_json(call.body, dict[str, Any], 2 * MAX_TEMPLATE_BYTES)
        # So that what GET returns can be edited and put back.
        written = {name: value for name, value in written.items() if name not in ("id", "version")}
        if written.get("variables") == []:  # PHP's empty map.
            del written["variables"]
        document = kind.read(call["id"], written)
        controls, providers = services.agents.controls, services.agents.provider_router.dispatchers
        check_references(document, controls.document_ids(), providers)
        await publish_everywhere(services, bearer(call.request), document.records())
        return Version(document.id, document.version)

    async def read(services: Services, call: Call) -> dict[str, Any]:
        """A KIND, with its `id` and `version`. By default, the current version."""
        documents, document_id = stored(services), kind.normalise(call["id"])
        wanted = call.request.query.get("version")
        version = wanted or documents.current.get(document_id, "")
        if not (source := documents.source(document_id, version)):
            built_in = documents.built_in.get(document_id)
            if not (
                isinstance(built_in, CompiledTemplate) and wanted in (None, "", built_in.version)
            ):
                field = "version" if wanted else "id"
                raise NotFound("no such version" if wanted else f"no such {kind.name}", field)
            version, source = built_in.version, document_json(built_in.template)
        definition: dict[str, Any] = msgspec.json.decode(source)
        return {"id": document_id, "version": version} | definition

    async def list_all(services: Services, call: Call) -> Versions:
        """Every KIND's id and current version."""
        documents = stored(services)
        built_in = {name: each.version for name, each in documents.built_in.items()}
        return Versions([Version(*each) for each in sorted((built_in | documents.current).items())])

    async def list_versions(services: Services, call: Call) -> Versions:
        """Every version of a KIND, even a deleted one. The last to be published comes first."""
        documents, document_id = stored(services), kind.normalise(call["id"])
        versions = documents.versions(document_id)
        if built_in := documents.built_in.get(document_id):
            versions.append(built_in.version)
        if not versions:
            raise NotFound(f"no such {kind.name}", "id")
        return Versions([Version(document_id, each) for each in dict.fromkeys(versions)])

    async def delete(services: Services, call: Call) -> None:
        """Delete a KIND that nothing else names. What is under way keeps its own version."""
        documents, document_id = stored(services), kind.normalise(call["id"])
        if document_id not in documents.current:
            if document_id in documents.built_in:
                raise Conflict("is built in", "id")
            raise NotFound(f"no such {kind.name}", "id")
        check_unused(services, kind, document_id)
        await publish_everywhere(
            services, bearer(call.request), deletion_records(kind, document_id)
        )

    for handler in (put, read, list_all, list_versions, delete):  # For the OpenAPI document.
        handler.__doc__ = (handler.__doc__ or "").replace("KIND", kind.name)
        handler.__name__ = f"{handler.__name__}_{kind.name}"
    list_all.__name__, list_versions.__name__ = f"list_{kind.plural}", f"list_{kind.name}_versions"
    readers: tuple[Scope, ...] = ("read", "send")
    routes.add("PUT", path, "admin", body=kind.schema, reply=Version)(put)
    routes.add("GET", path, *readers, reply=kind.schema, errors=(404,), query={"version": str})(
        read
    )
    routes.add("GET", f"/v1/{kind.plural}", *readers, reply=Versions)(list_all)
    routes.add("GET", f"{path}/versions", *readers, reply=Versions, errors=(404,))(list_versions)
    routes.add("DELETE", path, "admin", status=204, errors=(404, 409))(delete)


for _kind in KINDS:
    _add_routes(_kind)


def check_unused(services: Services, kind: Kind[Any], document_id: str) -> None:
    """Raises `Conflict`, which names the documents and the event types that need this one."""
    controls, aggregation = services.agents.controls, services.settings.aggregation
    users = controls.users_of(kind, document_id)
    if kind is TEMPLATE and document_id not in controls.templates.built_in:
        types = (
            t for t in aggregation.event_types if Policy.of(aggregation, t).template == document_id
        )
        users += [f"the event type {name}" for name in types]
    if users:
        more = f" and {len(users) - _USERS_NAMED} more" if len(users) > _USERS_NAMED else ""
        raise Conflict(
            f"The {kind.name} {document_id} is used by {', '.join(users[:_USERS_NAMED])}{more}"
        )
