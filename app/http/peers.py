"""Calls to other workers. Each carries the caller's own credentials, which are checked again."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

import aiohttp
import msgspec
from aiohttp import web
from yarl import URL

from schemas.errors import Unavailable

FORWARDED = "Belfry-Forwarded"
EVENT_STREAM = "text/event-stream"
_PASSED = ("Authorization", "traceparent", "Accept-Language")
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=2, sock_read=20)
_WRITE_TIMEOUT_S = 10
_RELAYED = (
    "Content-Type",
    "Cache-Control",
    "Retry-After",
    "WWW-Authenticate",
    "Content-Security-Policy",
    "Referrer-Policy",
    "X-Accel-Buffering",
)


class Peers:
    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            timeout=_TIMEOUT,
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        self._streams: set[aiohttp.ClientResponse] = set()

    async def end_streams(self, app: web.Application) -> None:
        """Close the relayed event streams, which would otherwise delay the server's shutdown."""
        for reply in self._streams:
            reply.close()

    async def close(self) -> None:
        await self._session.close()

    async def forward(self, request: web.Request, url: str, body: bytes) -> web.StreamResponse:
        """Send `request` to the worker at `url`, and relay its reply."""
        async with self._ask(request, url, body) as reply:
            relayed = {name: reply.headers[name] for name in _RELAYED if name in reply.headers}
            if reply.content_type != EVENT_STREAM:
                return web.Response(status=reply.status, body=await reply.read(), headers=relayed)
            stream = web.StreamResponse(headers=relayed)
            self._streams.add(reply)
            try:
                await _relay(request, reply, stream)
            finally:
                self._streams.remove(reply)
            return stream

    async def fetch[T](self, request: web.Request, url: str, kind: type[T], body: bytes = b"") -> T:
        """Send `request` to the worker at `url`, and decode its reply as `kind`."""
        async with self._ask(request, url, body) as reply:
            _raise_for_status(reply, url)
            return msgspec.json.decode(await reply.read(), type=kind)

    async def tell(self, key: str, url: str, path: str) -> None:
        """POST to `path` on the worker at `url`, with this API key and no body."""
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        async with self._send("POST", url, path, headers, b"") as reply:
            _raise_for_status(reply, url)

    def _ask(
        self, request: web.Request, url: str, body: bytes
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        if FORWARDED in request.headers:  # The two disagree, so the first one must try again.
            raise Unavailable("The partition is moving")
        headers = {name: value for name in _PASSED if (value := request.headers.get(name))}
        return self._send(request.method, url, request.rel_url.raw_path_qs, headers, body)

    @asynccontextmanager
    async def _send(
        self, method: str, url: str, path: str, headers: dict[str, str], body: bytes
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        target, headers = URL(url + path, encoded=True), headers | {FORWARDED: "1"}
        try:
            async with self._session.request(
                method, target, data=body or None, headers=headers, allow_redirects=False
            ) as reply:
                if reply.status == 503:
                    raise Unavailable("The partition is moving")
                yield reply
        except aiohttp.ClientError, TimeoutError:
            raise Unavailable(f"The worker at {url} does not answer") from None


def _raise_for_status(reply: aiohttp.ClientResponse, url: str) -> None:
    if not reply.ok:
        raise Unavailable(f"The worker at {url} answered {reply.status}")


async def _relay(
    request: web.Request, source: aiohttp.ClientResponse, stream: web.StreamResponse
) -> None:
    with suppress(aiohttp.ClientError, OSError):  # Either end may hang up.
        await stream.prepare(request)
        # A reader who has left would otherwise use up one of the user's streams until a write.
        while request.transport and not source.content.at_eof():
            chunk = b""
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    chunk = await source.content.readany()
            if error := source.content.exception():  # Which may be a timeout too.
                raise error
            if chunk:
                await write_or_hang_up(request, stream, chunk)


async def write_or_hang_up(request: web.Request, stream: web.StreamResponse, chunk: bytes) -> None:
    """Write to a stream, or raise `OSError` if the reader has gone, or has stopped reading."""
    try:
        await asyncio.wait_for(stream.write(chunk), _WRITE_TIMEOUT_S)
    except TimeoutError:
        if request.transport:
            request.transport.abort()
        raise
