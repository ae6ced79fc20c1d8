"""Authenticates API keys and users' tokens, and checks their scopes."""

from collections.abc import Collection, Mapping
from hashlib import sha256
from ipaddress import ip_address
from typing import NamedTuple

from aiohttp import web
from yarl import URL

from agents.controls import Controls
from agents.users import tokens
from app.http.problems import Unauthenticated
from schemas.errors import BelfryError, Forbidden, Unavailable
from schemas.settings import Caller, Scope
from schemas.times import now_ms


class Identity(NamedTuple):
    name: str
    scopes: frozenset[Scope]
    expires_ms: int = 0
    """When a user's token expires. Zero for an API key."""

    @property
    def sees_all(self) -> bool:
        """Whether it may read every notification, and not only those that it sent."""
        return bool(self.scopes & {"read", "admin"})


ANONYMOUS = Identity("", frozenset())
_LOCAL = Identity("", frozenset({"admin"}))


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


class Keys:
    def __init__(
        self, callers: Mapping[str, Caller], controls: Controls, *, open_to_this_machine: bool
    ) -> None:
        self._controls = controls
        self._is_open = open_to_this_machine
        # Looking up a digest takes no longer for a key that is nearly right.
        self._by_digest: dict[bytes, Identity] = {}
        for name, caller in callers.items():
            identity = Identity(name, caller.scopes)
            for key in keys_of(caller):
                if self._by_digest.setdefault(_digest(key), identity) != identity:
                    raise BelfryError("Two callers have the same key. Give each its own.")

    def authorise(
        self, request: web.Request, scopes: Collection[Scope], user_id: str | None
    ) -> Identity:
        """Identify a caller whose key has one of `scopes`, or who has the token of `user_id`."""
        key = bearer(request)
        if identity := self._by_digest.get(_digest(key)):
            if identity.scopes.isdisjoint(scopes) and "admin" not in identity.scopes:
                raise Forbidden(f"This key lacks the scope {' or '.join(f'`{s}`' for s in scopes)}")
            return identity
        # A browser's EventSource cannot set a header. API keys are never taken from a URL.
        token = key or (request.query.get("token", "") if request.path.endswith("/stream") else "")
        # With no keys, a server may send any key or none. But where a user's token belongs, one
        # that is wrong must fail as it would in production.
        is_for_user = user_id is not None and (token or "token" in request.query)
        if token.count(".") == 2 or (self._is_open and is_for_user):
            return self._user(token, user_id)
        if not self._is_open:
            raise Unauthenticated("Send `Authorization: Bearer KEY` with a key from `callers`")
        _refuse_other_sites(request)
        return _LOCAL

    def is_admin(self, key: str) -> bool:
        return self._is_open or "admin" in self._by_digest.get(_digest(key), ANONYMOUS).scopes

    def _user(self, token: str, user_id: str | None) -> Identity:
        if not (secrets := self._controls.secrets):
            raise Unavailable("This worker is starting")
        if not (claim := tokens.verify(secrets, "user", token, now_ms())):
            raise Unauthenticated("The key or token is not known, or has expired")
        if claim[0] != user_id:
            raise Forbidden("A user's token reaches only their own inbox, preferences and devices")
        return Identity("", frozenset(), claim[1])


def keys_of(caller: Caller) -> list[str]:
    return [each.reveal().strip() for each in (caller.key, *caller.previous_keys)]


def bearer(request: web.Request) -> str:
    scheme, _, key = request.headers.get("Authorization", "").partition(" ")
    return key.strip() if scheme.lower() == "bearer" else ""


def _digest(key: str) -> bytes:
    return sha256(key.encode(errors="replace")).digest()


def _refuse_other_sites(request: web.Request) -> None:
    """Refuse a foreign Host or Origin. With no keys, any web page could otherwise call the API."""
    origin = request.headers.get("Origin")
    if _names_loopback(request.host) and (not origin or _names_loopback(origin.partition("//")[2])):
        return
    raise Forbidden("With no `callers` set, only this machine may call, as localhost")


def _names_loopback(authority: str) -> bool:
    try:
        return authority.startswith("127.0.0.1:") or is_loopback(URL(f"//{authority}").host)
    except ValueError:
        return False
