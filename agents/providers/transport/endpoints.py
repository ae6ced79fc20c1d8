"""Posts to URLs that users chose, which may lead anywhere and answer with anything."""

import asyncio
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


class EndpointClient(HttpClient):
    """Resolves a host once, checks the result, and connects to it, or has the proxy do so."""

    def __init__(self, settings: EndpointSettings) -> None:
        super().__init__(decompresses=False)
        self._allow_private = settings.allow_private
        self._timeout_s = settings.timeout / SECOND_MS
        self._resolver = GuardedResolver(allow_private=settings.allow_private)
        self._resolving: dict[object, float] = {}
        self._proxy_for = lru_cache(4096)(proxy_for)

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
        url, until = parse_url(address), monotonic() + self._timeout_s
        if (proxy := self._proxy_for(url.origin())) and self._allow_private:
            # There is nothing to check, and the proxy may be all that can resolve it.
            return await self._exchange("POST", url, within(self._timeout_s), headers, body, proxy)
        host = url.raw_host or ""
        self._resolving[key := object()] = monotonic()
        try:
            addresses = await self._resolver.addresses(host, self._timeout_s / 2)
        finally:
            del self._resolving[key]
        headers = {**headers, "Host": url.host_port_subcomponent or ""}
        *others, last = addresses[:_ADDRESSES_TRIED]

        async def post_to(ip: str) -> Reply:
            timeout = within(until - monotonic())
            try:
                return await self._exchange(
                    "POST", url.with_host(ip), timeout, headers, body, proxy, host
                )
            except RetryLater:  # Nothing was written, and later calls should try another first.
                addresses.sort(key=ip.__eq__)
                raise

        for ip in others:
            with suppress(RetryLater):
                return await post_to(ip)
        return await post_to(last)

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


def parse_url(address: str) -> URL:
    """The path and the query stay as they were written, since they may be signed."""
    try:
        url = URL(address, encoded=True)
        if url.scheme in ("https", "http") and url.raw_host and url.port and not url.raw_user:
            return url
    except ValueError:
        pass
    raise Undeliverable("unusable_address")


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
