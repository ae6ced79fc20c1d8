"""Route declarations, from which both the server and the OpenAPI document are made."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from aiohttp import web
from msgspec import Meta

from agents.providers.sandbox import Sandbox
from agents.runtime.kafka.publisher import Publisher
from agents.runtime.runtime import Runtime
from agents.topology import Topology
from app.http.auth import Identity, Keys
from app.http.peers import Peers
from schemas.errors import Invalid
from schemas.settings import Scope, Settings

MAX_BODY_BYTES = 8 << 20
# Where no API key is needed. It holds the largest message that SNS sends.
MAX_OPEN_BODY_BYTES = 512 * 1024
MAX_BATCH_ITEMS = 10_000
MAX_PARAMETER = 4096


@dataclass(frozen=True)
class Services:
    settings: Settings
    agents: Topology
    runtime: Runtime
    publisher: Publisher
    peers: Peers
    keys: Keys
    sandbox: Sandbox | None
    """Only `belfry up` has one."""
    prepared: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once the templates that the command line named have been loaded."""


@dataclass(slots=True)
class Call:
    request: web.Request
    caller: Identity
    body: bytes

    def __getitem__(self, path_parameter: str) -> str:
        value = self.request.match_info[path_parameter]
        if len(value) > MAX_PARAMETER:
            raise Invalid(f"is over {MAX_PARAMETER:,} characters", path_parameter)
        return value

    def number(self, name: str, default: int, most: int) -> int:
        """A query parameter that is a positive integer."""
        text = self.request.query.get(name) or str(default)
        if not (text.isascii() and text.isdigit() and len(text) < 19 and 0 < int(text) <= most):
            raise Invalid(f"must be a whole number from 1 to {most:,}", name)
        return int(text)


def up_to(most: int) -> Any:
    """Describes a query parameter that `Call.number` reads."""
    return Annotated[int, Meta(ge=1, le=most)]


Handler = Callable[[Services, Call], Awaitable[Any]]


@dataclass(frozen=True)
class Route:
    """The handler returns what is to be sent as JSON, or a whole response.

    It is run again when it raises `Unavailable`, so it must be safe to repeat.
    """

    method: str
    path: str
    scopes: tuple[Scope, ...]
    """A key needs any one of them. With none, the route needs no key."""
    handler: Handler
    body: Any = None
    reply: Any = None
    status: int = 200
    errors: tuple[int, ...] = ()
    query: Mapping[str, Any] = field(default_factory=dict)
    for_users: bool = False
    """The token of the user in its path opens it too, and browsers may call it across origins."""
    max_body_bytes: int | None = None
    """If it is not the usual limit for a route with these scopes."""
    media_type: str = "application/json"
    error_page: Callable[[Services, web.Request, int], web.Response] | None = None
    """For a route that people open: given an error's status, what they see in place of JSON."""

    @property
    def pattern(self) -> str:
        """The path for aiohttp, whose own parameters refuse braces and line breaks in an id."""
        return re.sub(r"\{(\w+)\}", r"{\1:[^/]+}", self.path).replace(":.+}", r":[\s\S]+}")


class Routes(list[Route]):
    def add(
        self, method: str, path: str, *scopes: Scope, **details: Any
    ) -> Callable[[Handler], Handler]:
        def declare(handler: Handler) -> Handler:
            self.append(Route(method, path, scopes, handler, **details))
            return handler

        return declare
