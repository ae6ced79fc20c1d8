"""Draws the page behind an unsubscribe link, in the reader's language and the sender's brand."""

import re
import tomllib
from collections.abc import Sequence
from email.utils import parseaddr
from pathlib import Path
from typing import Any, NamedTuple

from aiohttp import web
from jinja2 import Environment, StrictUndefined

from agents.templates import locales
from schemas.documents import Brand

SCOPES = ("category", "all")

_HERE = Path(__file__).parent
_TEXTS = tomllib.loads((_HERE / "texts.toml").read_text("utf-8"))
_PAGE = Environment(
    autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
).from_string((_HERE / "page.html").read_text("utf-8"))
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; img-src https: data:; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    # The URL is the reader's credential, and the logo is on another host.
    "Referrer-Policy": "no-referrer",
}
_ACCEPTED = re.compile(r"([a-z]{2,3}(?:-[a-z\d]{2,8}){0,3})\s*(?:;\s*q=([01](?:\.\d{0,3})?))?")
_COLOR = re.compile(r"#(?:[\da-fA-F]{3}){1,2}")
_MAX_ACCEPT_LANGUAGE = 200


class Row(NamedTuple):
    """One thing that the reader can stop."""

    scope: str
    name: str
    """The category's label or, for `all`, the id of the class's category."""
    is_off: bool
    can_undo: bool


def accepted_locales(request: web.Request) -> list[str]:
    """From the browser's `Accept-Language`, best first."""
    header = request.headers.get("Accept-Language", "")[:_MAX_ACCEPT_LANGUAGE].lower()
    matches = filter(None, (_ACCEPTED.fullmatch(each.strip()) for each in header.split(",")))
    weights = {match[1]: float(match[2] or 1) for match in matches}
    return sorted((tag for tag in weights if weights[tag]), key=lambda tag: -weights[tag])


def preferences(
    rows: list[Row], done: str, brand: Brand | None, wanted_locales: Sequence[str]
) -> web.Response:
    """`done` is `stopped` or `undone` just after a change, and otherwise empty."""
    return _respond(200, done or "title", wanted_locales, rows=rows, **_look(brand or Brand()))


def problem(status: int, wanted_locales: Sequence[str]) -> web.Response:
    heading = "busy" if status >= 500 else "damaged"
    reply = _respond(status, heading, wanted_locales, rows=[], **_look(Brand()))
    if status == 503:
        reply.headers["Retry-After"] = "1"
    return reply


def _look(brand: Brand) -> dict[str, str]:
    texts = {key: value for key, value in brand.variables.items() if isinstance(value, str)}
    logo, color = texts.get("logo", ""), texts.get("color", "")
    sender = parseaddr(brand.email.sender or "")[0] if brand.email else ""
    return {
        "name": texts.get("name") or sender,
        "logo": logo if logo.startswith(("https://", "data:image/")) else "",
        "color": color if _COLOR.fullmatch(color) else "",
    }


def _respond(status: int, heading: str, wanted: Sequence[str], **values: Any) -> web.Response:
    language = locales.choose(_TEXTS, *wanted, "en")
    direction = locales.babel_locale(language).text_direction
    html = _PAGE.render(
        values, heading=heading, text=_TEXTS[language], language=language, direction=direction
    )
    return web.Response(status=status, text=html, content_type="text/html", headers=_HEADERS)
