"""Posts to URLs that users chose, which may lead anywhere and answer with anything."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from time import monotonic

import aiohttp
from yarl import URL

from agents.providers.base import (
    AddressBusy,
    DeadAddress,
    DeliveryError,
    InDoubt,
    Provider,
    RetryLater,
    Undeliverable,
)
from agents.providers.transport.guard import GuardedResolver
from agents.providers.transport.http import HttpClient, within
from agents.providers.transport.proxy import proxy_for
from agents.providers.transport.replies import Reply, refusal, retry_after_ms
from schemas.providers import EndpointSettings
from schemas.times import SECOND_MS, now_ms

MAX_REPLY_BYTES = 4096
_BODY_WAIT_S = 1
_CONNECTING_S = 0.1
_ADDRESSES_TRIED = 3
_ORIGINS_REMEMBERED = 4096
_URL = re.compile(r"(?i:(https?://[^/?#@\s]+))(?=[/?#]|$)([^?#\s]*)(?:\?([^#\s]*))?(?:#.*)?")


class EndpointClient(HttpClient):
    """Resolves a host once, checks the result, and connects to it, or has the proxy do so."""

    def __init__(self, settings: EndpointSettings) -> None:
        super().__init__(decompresses=False)
        self._allow_private = settings.allow_private
        self._timeout_s = settings.timeout / SECOND_MS
        self._resolver = GuardedResolver(allow_private=settings.allow_private)
        self._resolving: dict[object, float] = {}
        self._proxy_for = lru_cache(_ORIGINS_REMEMBERED)(proxy_for)

    @property
    def unwritten(self) -> int:
        """Not those that are slow to connect, or every other endpoint would wait for them."""
        since, count = monotonic() - _CONNECTING_S, 0
        for waiting in (self._resolving, self._connector.connecting):
            for began in reversed(waiting.values()):
                if began < since:
                    break
                count += 1
        return count

    async def post(self, address: str, headers: Mapping[str, str], body: bytes) -> Reply:
        """Raises as `call` does, and Undeliverable for an address that may not be called."""
        (origin, path, query), until = split_url(address), monotonic() + self._timeout_s
        host, authority = origin.raw_host or "", origin.host_port_subcomponent or ""
        if (proxy := self._proxy_for(origin)) and self._allow_private:
            addresses = [host]  # There is nothing to check, and only the proxy may know the name.
        elif not (addresses := self._resolver.known(host)):
            self._resolving[key := object()] = monotonic()
            try:
                addresses = await self._resolver.addresses(host, self._timeout_s / 2)
            finally:
                del self._resolving[key]
        headers = {**headers, "Host": authority, "Accept-Encoding": "identity"}
        untried = addresses[:_ADDRESSES_TRIED]
        while True:
            ip, timeout = untried.pop(0), within(until - monotonic())
            url = URL.build(
                scheme=origin.scheme,
                authority=_authority_at(origin, ip),
                path=path,
                query_string=query,
                encoded=True,
            )
            try:
                return await self._exchange("POST", url, timeout, headers, body, proxy, host)
            except RetryLater:  # Nothing was written, and later calls should try another first.
                addresses.sort(key=ip.__eq__)
                if not untried:
                    raise

    async def close(self) -> None:
        self._resolver.close()
        await super().close()

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        """The start of the body. The status is the outcome, so a body may fail harmlessly."""
        with suppress(TimeoutError, aiohttp.ClientError, OSError):
            if response.content.is_eof():
                return await response.content.read(MAX_REPLY_BYTES)
            async with asyncio.timeout(_BODY_WAIT_S):
                try:
                    return await response.content.readexactly(MAX_REPLY_BYTES)
                except asyncio.IncompleteReadError as short:
                    return short.partial
        return b""


class EndpointProvider(Provider):
    """A provider with no server of its own: each message's address is the URL to call."""

    def __init__(self, settings: EndpointSettings, webhook_url: str | None) -> None:
        self._client = EndpointClient(settings)

    @property
    def unwritten(self) -> int:
        return self._client.unwritten

    async def check(self) -> str:
        return "It calls each user's own endpoint, so there is nothing to prove."

    async def close(self) -> None:
        await self._client.close()


def split_url(address: str) -> tuple[URL, str, str]:
    """Its origin, path and query. The last two stay as written, since they may be signed."""
    if not (parts := _URL.fullmatch(address)) or not (origin := _origin(parts[1])):
        raise Undeliverable("unusable_address")
    return origin, parts[2], parts[3] or ""


@lru_cache(_ORIGINS_REMEMBERED)
def _origin(text: str) -> URL | None:
    with suppress(ValueError):
        if (url := URL(text, encoded=True)).raw_host and url.port:
            return url
    return None


@lru_cache(_ORIGINS_REMEMBERED)
def _authority_at(origin: URL, host: str) -> str:
    return (origin if host == origin.raw_host else origin.with_host(host)).raw_authority


def endpoint_refusal(reply: Reply) -> DeliveryError:
    """The usual error for this status, but never one that blames the provider as a whole."""
    code = f"http_{reply.status}"
    if reply.status == 410:
        return DeadAddress(code)
    if reply.status == 429:
        after_ms = retry_after_ms(reply.headers.get("retry-after", ""), now_ms())
        return AddressBusy(code, after_ms or SECOND_MS)
    error = refusal(reply, None, {})
    return error if isinstance(error, RetryLater | InDoubt) else Undeliverable(code)
