"""Serves the declared routes: checks the caller, finds the partition's owner, reports errors."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from time import monotonic
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from agents.runtime.runtime import Elsewhere
from app.http.auth import ANONYMOUS
from app.http.bodies import read_body
from app.http.cors import allow_origins
from app.http.peers import EVENT_STREAM, FORWARDED
from app.http.problems import problem, problem_for, respond
from app.http.routes import MAX_BODY_BYTES, MAX_OPEN_BODY_BYTES, Call, Route, Services
from schemas.errors import BelfryError, Invalid, Unavailable
from schemas.settings import HttpSettings
from schemas.times import SECOND_MS

log = logging.getLogger(__name__)

# How long a request is held while its partition moves, before it gets a 503.
HOLD_S = 5.0
_HOLD_RETRY_S = 0.02
# Room for the longest device token, with every character escaped.
MAX_LINE_BYTES = 16 * 1024

_to_json = msgspec.json.Encoder().encode


def connection_options(settings: HttpSettings) -> dict[str, Any]:
    """Keyword arguments for aiohttp's handler of each connection."""
    log.addFilter(_is_not_about_bad_http)
    return {
        # It also ends a connection whose headers never finish.
        "keepalive_timeout": settings.idle_timeout / SECOND_MS,
        # aiohttp would go on expanding a body that we have refused, and hold up the loop.
        "auto_decompress": False,
        "max_line_size": MAX_LINE_BYTES,
        "logger": log,
    }


def add_routes(app: web.Application, routes: Sequence[Route], services: Services) -> None:
    # aiohttp tries each resource in turn, and makes one for each run of routes with one path.
    paths = [route.path for route in routes]
    for route in sorted(routes, key=lambda each: paths.index(each.path)):
        handler = _serve(route, services)
        if route.method == "GET":
            app.router.add_get(route.pattern, handler, allow_head=route.media_type != EVENT_STREAM)
        else:
            app.router.add_route(route.method, route.pattern, handler)
    allow_origins(app, [route for route in routes if route.for_users], services.settings.http)
    app.router.add_route("*", r"/{anything:[\s\S]*}", _no_such_route)
    app.on_shutdown.append(services.peers.end_streams)


def _is_not_about_bad_http(record: logging.LogRecord) -> bool:
    """Keeps the HTTP parser's errors out of the log, since they quote keys and tokens."""
    error = record.exc_info and record.exc_info[1]
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)


def _serve(
    route: Route, services: Services
) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
    max_bytes = MAX_BODY_BYTES if route.scopes and not route.for_users else MAX_OPEN_BODY_BYTES
    max_bytes = route.max_body_bytes or max_bytes
    timeout = services.settings.http.body_timeout

    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            if not request.raw_path.isascii():
                raise Invalid("The URL has characters that must be percent-encoded")
            user_id = request.match_info["userId"] if route.for_users else None
            caller = (
                services.keys.authorise(request, route.scopes, user_id)
                if route.scopes
                else ANONYMOUS
            )
            body = await read_body(request, max_bytes, timeout) if request.body_exists else b""
            reply = await _run(route, services, Call(request, caller, body))
        except BelfryError as error:
            if route.error_page:
                return route.error_page(services, request, problem_for(error).status)
            return respond(problem_for(error))
        # Requests that came together are then all handled before any reply is written. Taking
        # turns with the kernel for each one costs a busy worker a third of its rate.
        await asyncio.sleep(0)
        # The first check only saves time: the second goes through an abstract class.
        if not isinstance(reply, msgspec.Struct) and isinstance(reply, web.StreamResponse):
            return reply
        if reply is None:
            return web.Response(status=route.status)
        return web.Response(
            status=route.status, body=_to_json(reply), content_type="application/json"
        )

    return handle


async def _run(route: Route, services: Services, call: Call) -> Any:
    began = monotonic()
    while True:
        try:
            try:
                return await route.handler(services, call)
            except Elsewhere as owner:
                return await services.peers.forward(call.request, owner.url, call.body)
        except Unavailable:
            if FORWARDED in call.request.headers or monotonic() - began > HOLD_S:
                raise
        await asyncio.sleep(_HOLD_RETRY_S)


async def _no_such_route(request: web.Request) -> web.Response:
    by_path = defaultdict[str, set[str]](set)
    for resource in request.app.router.resources():
        if resource is not request.match_info.route.resource:
            by_path[resource.canonical] |= (await resource.resolve(request))[1]
    # /v1/notifications/batch is not a notification's id.
    allowed = by_path[request.path] or set[str]().union(*by_path.values())
    if not allowed:
        return respond(problem(404, "No such route. /openapi.json lists them all."))
    reply = respond(problem(405, f"Use {', '.join(sorted(allowed))}"))
    reply.headers["Allow"] = ", ".join(sorted(allowed))
    return reply
