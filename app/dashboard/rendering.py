"""Turns a view into a route that checks the viewer and answers in HTML, even when it fails."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import wraps
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from aiohttp import web
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from app.dashboard import figures
from app.dashboard.client import Client
from app.dashboard.session import COOKIE, viewer_key
from app.http.problems import Unauthenticated, problem_for
from app.http.routes import MAX_PARAMETER, Call, Handler, Services
from schemas.errors import BelfryError, Forbidden, Invalid
from schemas.times import as_datetime

_HERE = Path(__file__).parent
ASSETS = {path.name: path.read_bytes() for path in sorted((_HERE / "static").iterdir())}

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_OWN_SCRIPT = "X-Belfry-Dashboard"
_PRIVATE = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "frame-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
# An email may style itself. It runs nothing and loads nothing, even if it is opened by itself.
# Its links open in a tab of their own.
_EMAIL_POLICY = (
    "sandbox allow-popups allow-popups-to-escape-sandbox; "
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "form-action 'none'; base-uri 'none'; frame-ancestors 'self'"
)


@dataclass(frozen=True)
class Visit:
    services: Services
    call: Call
    client: Client
    may_act: bool
    """Whether the viewer's key has the `admin` scope."""

    def require_admin(self) -> None:
        if not self.may_act:
            raise Forbidden("This needs a key with the `admin` scope")

    def query(self, name: str) -> str:
        value = self.call.request.query.get(name, "")
        if len(value) > MAX_PARAMETER or _CONTROL.search(value):
            raise Invalid(f"must be printable text of up to {MAX_PARAMETER:,} characters", name)
        return value

    def show(self, template: str, status: int = 200, **values: Any) -> web.Response:
        return _render(
            self.services, self.call, template, status, values | {"may_act": self.may_act}
        )


def page(view: Callable[[Visit], Awaitable[web.Response]]) -> Handler:
    @wraps(view)
    async def handle(services: Services, call: Call) -> web.Response:
        try:
            async with _visit(services, call) as visit:
                return await view(visit)
        except Unauthenticated:
            form = _render(services, call, "sign_in", 401, {})
            form.headers["WWW-Authenticate"] = "Bearer"
            return form
        except BelfryError as error:
            fault = problem_for(error)
            if fault.status == 503:  # Whatever could not be reached, this is why.
                fault.detail = _outage(services) or fault.detail
            return _render(services, call, "problem", fault.status, {"problem": fault})

    return handle


def action(perform: Callable[[Visit], Awaitable[None]]) -> Handler:
    """For a request that changes something. Only the dashboard's own script, for an admin, may.

    A form cannot set a header, and another origin's script may not without a preflight, which
    these routes never grant. The cookie's SameSite alone would let in other ports and subdomains.
    """

    @wraps(perform)
    async def handle(services: Services, call: Call) -> web.Response:
        headers = call.request.headers
        if (
            _OWN_SCRIPT not in headers
            or headers.get("Sec-Fetch-Site", "same-origin") != "same-origin"
        ):
            raise Forbidden("Only the dashboard's own pages may ask for this")
        async with _visit(services, call) as visit:
            visit.require_admin()
            await perform(visit)
        return web.Response(status=204)

    return handle


@asynccontextmanager
async def _visit(services: Services, call: Call) -> AsyncIterator[Visit]:
    key = viewer_key(services, call.request)
    async with Client(services.runtime.url, key) as client:
        yield Visit(services, call, client, services.keys.is_admin(key))


def _outage(services: Services) -> str:
    """Why this worker cannot answer for its partitions, if it cannot."""
    for fault in services.runtime.group.faults.active():
        if fault.kind == "kafka_failing":
            return f"Kafka is not answering. {fault.cause}"
    why = services.runtime.why_not_ready
    return f"{why.rstrip('.')}." if why else ""


def email(html: str) -> web.Response:
    headers = _PRIVATE | {"Content-Security-Policy": _EMAIL_POLICY}
    return web.Response(
        text=html + '<base target="_blank">', content_type="text/html", headers=headers
    )


def _render(
    services: Services, call: Call, template: str, status: int, values: dict[str, Any]
) -> web.Response:
    text = _environment.get_template(f"{template}.html").render(
        values,
        delivers=services.settings.delivery.enabled,
        has_sandbox=bool(services.sandbox),
        has_callers=bool(services.settings.callers),
        outage=_outage(services),
        switches=services.agents.controls.switches,
        here=call.request.path_qs,
        has_session=COOKIE in call.request.cookies,
    )
    headers = _PRIVATE | {"Content-Security-Policy": _PAGE_POLICY}
    return web.Response(text=text, status=status, content_type="text/html", headers=headers)


def _with_code(sentence: str) -> Markup:
    """What is between backticks is set as code."""
    parts = enumerate(sentence.split("`"))
    return Markup().join(Markup("<code>%s</code>") % p if n % 2 else escape(p) for n, p in parts)


def _instant(at: datetime | str | int) -> datetime:
    if isinstance(at, int):
        return as_datetime(at)
    return (datetime.fromisoformat(at) if isinstance(at, str) else at).astimezone(UTC)


def _link(path: str, **query: str | None) -> str:
    """Names go in the query, where no browser takes `..` for a step in the path."""
    return f"/dashboard/{path}?{urlencode({name: each for name, each in query.items() if each})}"


_environment = Environment(
    loader=FileSystemLoader(_HERE / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.filters |= {
    "with_code": _with_code,
    "instant": _instant,
    "amount": figures.amount,
    "duration": figures.duration,
    "runs": figures.runs,
}
_environment.globals |= {
    "link": _link,
    "assets_version": sha256(b"".join(ASSETS.values())).hexdigest()[:12],
}
