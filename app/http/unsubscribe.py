"""The page and the one-click link that end marketing, or one category of social messages."""

from functools import partial
from html import escape

from aiohttp import web

from agents.users.unsubscribe import Link, read_link
from app.http.routes import Call, Routes, Services
from schemas.errors import NotFound, Unavailable
from schemas.ids import hash_of

routes = Routes()

_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Unsubscribe</title>
<style>body{font:1.1rem/1.5 system-ui;max-width:28rem;margin:20vh auto;padding:0 1.5rem}
button{font:inherit;padding:.5rem 1.25rem}</style>
<h1>%s</h1><p>%s</p></html>"""
_ASK = _PAGE % (
    "Stop %s?",
    "You will still get messages about your account, such as receipts and password resets."
    '<form method="post"><button name="List-Unsubscribe" value="One-Click">Unsubscribe</button>'
    "</form>",
)
_DONE = _PAGE % ("You are unsubscribed", "You will get no more %s from us.")
_PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
}


@routes.add("GET", "/unsubscribe/{token}", reply=str, errors=(404, 503), media_type="text/html")
async def offer_unsubscribe(services: Services, call: Call) -> web.Response:
    """A page with a button. It changes nothing, because mail scanners follow links."""
    return _page(_ASK, _link(services, call))


@routes.add("POST", "/unsubscribe/{token}", reply=str, errors=(404, 503), media_type="text/html")
async def unsubscribe(services: Services, call: Call) -> web.Response:
    """One-click unsubscribe (RFC 8058) from all marketing, or from a social message's category."""
    users, link = services.agents.users, _link(services, call)
    await services.runtime.call(users, hash_of(link.user_id), partial(users.unsubscribe, link=link))
    return _page(_DONE, link)


def _link(services: Services, call: Call) -> Link:
    if not (secrets := services.agents.controls.key_ring.for_links):
        raise Unavailable("This worker is starting")
    if not (link := read_link(secrets, call["token"])):
        raise NotFound("is not a link that we sent", "token")
    return link


def _page(text: str, link: Link) -> web.Response:
    what = "messages" if link.category == "marketing" else "notifications"
    html = text % f"{escape(link.category)} {what}"
    return web.Response(text=html, content_type="text/html", headers=_PAGE_HEADERS)
