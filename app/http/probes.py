"""Liveness and readiness."""

from aiohttp import web

from app.http.problems import problem, respond
from app.http.routes import Call, Routes, Services

routes = Routes()


@routes.add("GET", "/healthz", reply=dict[str, str], errors=(503,))
async def alive(services: Services, call: Call) -> dict[str, str] | web.Response:
    """Whether the worker is alive and making progress.

    It stays healthy while Kafka is down, since a restart would not help.
    """
    if services.runtime.stuck:
        return respond(problem(503, "Work has gone uncommitted for minutes"))
    return {"status": "ok"}


@routes.add("GET", "/readyz", reply=dict[str, str], errors=(503,))
async def ready(services: Services, call: Call) -> dict[str, str] | web.Response:
    """Whether the worker is in its group and able to send codes.

    It stays ready through a provider's outage, and while bulk work is paused.
    """
    if cause := services.runtime.why_not_ready:
        return respond(problem(503, cause))
    if not services.prepared.is_set():
        return respond(problem(503, "Loading templates"))
    return {"status": "ok"}
