"""Who is looking. A browser holds a signed cookie, which only the dashboard's pages accept.

The cookie names a caller and is signed with the key that was given. So it holds no key, works on
every worker, and stops working when that key is withdrawn or its holder signs out.
"""

from hashlib import sha256

from aiohttp import web

from agents.controls import ControlRecord
from agents.users import tokens
from app.http.auth import Identity, bearer, keys_of
from app.http.controls import publish_everywhere
from app.http.routes import Services
from schemas.errors import Unavailable
from schemas.settings import Scope, Settings
from schemas.times import HOUR_MS, SECOND_MS, now_ms

COOKIE = "belfry_session"
_SCOPES: tuple[Scope] = ("read",)
_LIFE_MS = 12 * HOUR_MS


def viewer_key(services: Services, request: web.Request) -> str:
    """The API key to ask workers with, which is empty where none is needed.

    Raises:
        Unauthenticated, Forbidden: as the API would.
    """
    if "Authorization" not in request.headers and (key := _key_of_cookie(services, request)):
        if not services.runtime.group.has_global_table:
            raise Unavailable("This worker is starting")
        return key
    services.keys.authorise(request, _SCOPES, None)
    return bearer(request)


async def end(services: Services, request: web.Request) -> None:
    """Return once every worker refuses the request's cookie."""
    if key := _key_of_cookie(services, request):
        at_ms, signed_out = now_ms(), services.agents.controls.signed_out
        records: list[ControlRecord] = [
            (f"signed-out/{name}", None) for name, ends_ms in signed_out.items() if ends_ms < at_ms
        ]
        records.append((f"signed-out/{_name(request)}", b"%d" % (at_ms + _LIFE_MS)))
        await publish_everywhere(services, key, records)


def _key_of_cookie(services: Services, request: web.Request) -> str | None:
    if _name(request) in services.agents.controls.signed_out:
        return None
    return signed_in(services.settings, request.cookies.get(COOKIE, ""), now_ms())


def _name(request: web.Request) -> str:
    return sha256(request.cookies.get(COOKIE, "").encode(errors="replace")).hexdigest()[:32]


def signed_in(settings: Settings, cookie: str, at_ms: int) -> str | None:
    """The key that signed the cookie. While keys rotate, other workers may know only that one."""
    for name, caller in settings.callers.items():
        for key in keys_of(caller) if Identity(name, caller.scopes).sees_all else ():
            if tokens.verify(_secrets(settings, key), "user", cookie, at_ms):
                return key
    return None


def cookie_for(settings: Settings, name: str, key: str, at_ms: int) -> str:
    return tokens.issue(_secrets(settings, key)[0], "user", name, at_ms + _LIFE_MS)


def begin(settings: Settings, name: str, request: web.Request, response: web.Response) -> None:
    response.set_cookie(
        COOKIE,
        cookie_for(settings, name, bearer(request), now_ms()),
        max_age=_LIFE_MS // SECOND_MS,
        httponly=True,
        samesite="Strict",
        # Behind a proxy that ends TLS, only the browser knows the scheme.
        secure=request.headers.get("Origin", "").startswith("https:"),
    )


def _secrets(settings: Settings, key: str) -> list[bytes]:
    """The first signs. With no `http.secret`, the key alone does."""
    http = settings.http
    shared = (each.reveal() if each else "" for each in (http.secret, *http.previous_secrets))
    texts = ("" if each == tokens.GENERATED else each for each in shared)
    return [f"dashboard\n{text}\n{key}".encode() for text in texts]
