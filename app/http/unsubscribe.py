"""The one-click link in a message, and the preferences page behind it."""

from contextlib import suppress
from functools import partial
from urllib.parse import parse_qsl

from aiohttp import web

from agents.controls import TemplateUnreadable
from agents.users import effective, undo
from agents.users.unsubscribe import Link, read_link
from app import unsubscribe_page as page
from app.http.routes import Call, Routes, Services
from schemas.documents import Brand
from schemas.errors import NotFound, Unavailable
from schemas.ids import hash_of
from tables.users import User

routes = Routes()

_PATH = "/unsubscribe/{token:.+}"
# A mail client that finds a link in plain text may take in the end of the sentence too.
_TRAILING = " .,;:!?)]>\"'/\r\n"


def _error_page(services: Services, request: web.Request, status: int) -> web.Response:
    locales = [*page.accepted_locales(request), services.settings.delivery.default_locale]
    return page.problem(status, locales)


_route = partial(
    routes.add,
    path=_PATH,
    reply=str,
    errors=(404, 503),
    media_type="text/html",
    error_page=_error_page,
)


@_route("GET")
async def offer_unsubscribe(services: Services, call: Call) -> web.Response:
    """The preferences page. It changes nothing, because mail scanners follow links."""
    users, link = services.agents.users, _link(services, call)
    find = partial(users.find_or_nobody, user_id=link.user_id)
    return _page(services, call, link, services.runtime.read(users, hash_of(link.user_id), find))


@_route("POST")
async def unsubscribe(services: Services, call: Call) -> web.Response:
    """One-click unsubscribe (RFC 8058) from all marketing, or from a social message's category.

    The page's own buttons post `stop` or `undo`, with `category` or `all`.
    """
    users, link = services.agents.users, _link(services, call)
    form = dict(parse_qsl(call.body[:100].decode(errors="replace")))
    scopes = dict(zip(page.SCOPES, link.scopes, strict=True))
    if category := scopes.get(form.get("undo", "")):
        change, done = partial(users.resubscribe, link=link, category=category), "undone"
    else:  # Any other body is one click, as mail services differ in what they send.
        chosen = scopes.get(form.get("stop", ""))
        category, source = (chosen, "page") if chosen else (link.category, "one-click")
        change = partial(users.unsubscribe, link=link, category=category, source=source)
        done = "stopped"
    user = await services.runtime.call(users, hash_of(link.user_id), change)
    if done == "undone" and _is_off(user, category):  # It was refused.
        done = ""
    return _page(services, call, link, user, done)


def _link(services: Services, call: Call) -> Link:
    if not (secrets := services.agents.controls.key_ring.for_links):
        raise Unavailable("This worker is starting")
    if not (link := read_link(secrets, call["token"].rstrip(_TRAILING))):
        raise NotFound("is not a link that we sent", "token")
    return link


def _is_off(user: User, category: str) -> bool:
    return user.categories.get(category) is False and not undo.has_opt_in(user, category)


def _page(services: Services, call: Call, link: Link, user: User, done: str = "") -> web.Response:
    controls, default = services.agents.controls, services.settings.delivery.default_locale
    asked = page.accepted_locales(call.request)
    locales = [*filter(None, (link.locale, user.locale)), *asked, default]
    brand: Brand | None = None
    with suppress(TemplateUnreadable):  # Nothing may keep a reader from unsubscribing.
        brand = controls.brand(link.brand or "")
    declared, (own, whole) = controls.categories(), link.scopes
    is_all_off = _is_off(user, whole) and (
        whole == "marketing" or not (own and undo.has_opt_in(user, own))
    )
    rows = [page.Row("all", whole, is_all_off, bool(undo.restoration(user, whole)))]
    if own and not is_all_off:
        label = effective.label_of(own, declared.get(own), *locales)
        can_undo = bool(undo.restoration(user, own))
        rows.insert(0, page.Row("category", label, _is_off(user, own), can_undo))
    if user.erased and done:  # Nothing is kept for them, but the address is unsubscribed.
        rows = []
    return page.preferences(rows, done, brand, locales)
