"""The OpenAPI document, made from the routes and their message types."""

import inspect
import re
from collections.abc import Sequence
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

import msgspec

from app.http.problems import CONTENT_TYPE, Problem
from app.http.routes import Route
from schemas.times import duration_schema

_PARAMETER = re.compile(r"\{(\w+)[^}]*\}")
_LENIENCY = (
    "Bodies may be a little looser than their schemas: an integer is taken for a string, and "
    "`null` or an empty string in an optional field means that it is absent. An unknown field "
    "in a notification, a profile or preferences is refused."
)


def document(routes: Sequence[Route]) -> dict[str, Any]:
    declared = [kind for r in routes for kind in (r.body, r.reply, *r.query.values()) if kind]
    kinds = list(dict.fromkeys([Problem, *declared]))
    references, components = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}", schema_hook=duration_schema
    )
    schemas = dict(zip(kinds, references, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        operations = paths.setdefault(_PARAMETER.sub(r"{\1}", route.path), {})
        operations[route.method.lower()] = _operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Belfry", "version": version("belfry"), "description": _LENIENCY},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {
                name: {"type": "http", "scheme": "bearer"} for name in ("key", "userToken")
            },
        },
    }


def _operation(route: Route, schemas: dict[Any, Any]) -> dict[str, Any]:
    def response(status: int, kind: Any, media_type: str) -> dict[str, Any]:
        content = {"content": {media_type: {"schema": schemas[kind]}}} if kind else {}
        return {"description": HTTPStatus(status).phrase, **content}

    errors = set(route.errors)
    if route.scopes:
        errors |= {400, 401, 403, 503}
    if route.method in ("POST", "PUT"):
        errors |= {400, 408, 413, 415}
    summary, _, description = (inspect.getdoc(route.handler) or "").partition("\n\n")
    operation: dict[str, Any] = {
        "operationId": route.handler.__name__,
        "summary": summary,
        "description": description,
        "security": [{"key": [scope]} for scope in route.scopes]
        + [{"userToken": []}] * route.for_users,
        "parameters": [
            *(
                {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
                for name in _PARAMETER.findall(route.path)
            ),
            *({"name": n, "in": "query", "schema": schemas[k]} for n, k in route.query.items()),
        ],
        "responses": {
            str(route.status): response(route.status, route.reply, route.media_type),
            **{str(status): response(status, Problem, CONTENT_TYPE) for status in sorted(errors)},
        },
    }
    if route.body:
        content = {"application/json": {"schema": schemas[route.body]}}
        operation["requestBody"] = {"required": True, "content": content}
    return operation
