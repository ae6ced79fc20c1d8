"""The dashboard's routes, apart from `/`. They are no part of the API, nor of its document."""

from pathlib import PurePath

from aiohttp import web

from app.dashboard import actions, campaigns, home, previews, sandbox, search, session
from app.dashboard.rendering import ASSETS
from app.http.problems import problem_for, respond
from app.http.routes import Call, Routes, Services
from schemas.errors import BelfryError, NotFound
from schemas.settings import Settings

_routes = Routes()

_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def pages(settings: Settings, *, local: bool) -> Routes:
    routes = Routes([*_routes, *home.routes, *actions.routes])
    if settings.delivery.enabled:
        routes += [*search.routes, *previews.routes, *campaigns.routes]
        if local:
            routes += sandbox.routes
    return routes


@_routes.add("GET", "/dashboard/static/{name}")
async def read_asset(services: Services, call: Call) -> web.Response:
    if (name := call["name"]) not in ASSETS:
        raise NotFound("no such file", "name")
    return web.Response(
        body=ASSETS[name],
        content_type=_MEDIA_TYPES[PurePath(name).suffix],
        charset="utf-8",
        # Pages ask for them by the hash of their content.
        headers={"Cache-Control": "max-age=86400", "X-Content-Type-Options": "nosniff"},
    )


@_routes.add("POST", "/dashboard/session", "read")
async def sign_in(services: Services, call: Call) -> web.Response:
    response = web.Response(status=204)
    if call.caller.name:
        session.begin(services.settings, call.caller.name, call.request, response)
    return response


@_routes.add("DELETE", "/dashboard/session")
async def sign_out(services: Services, call: Call) -> web.Response:
    response = web.Response(status=204)
    try:
        await session.end(services, call.request)
    except BelfryError as error:  # This browser is signed out all the same.
        response = respond(problem_for(error))
    response.del_cookie(session.COOKIE)
    return response
