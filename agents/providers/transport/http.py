"""HTTP/1.1 calls that say whether a failed request may have been written."""

import math
from collections.abc import Awaitable, Mapping
from functools import lru_cache
from time import monotonic
from typing import Any

import aiohttp
import orjson
from aiohttp.connector import Connection
from yarl import URL

from agents.providers.base import InDoubt, Provider, RetryLater
from agents.providers.transport.proxy import proxy_for
from agents.providers.transport.replies import Reply
from schemas.errors import Invalid
from schemas.providers import CommonSettings
from schemas.times import SECOND_MS

FORM = "application/x-www-form-urlencoded"
JSON = "application/json"

# Shorter than servers keep a connection: writing to one as it closes leaves a message in doubt.
_KEEP_IDLE_S = 4


def endpoint(base_url: str, path: str = "") -> URL:
    try:
        url = URL(base_url.rstrip("/") + path)
        host = (url.raw_host or "").encode("idna")  # As the resolver will.
    except ValueError as error:
        raise Invalid(f"is not a URL ({error})", "base_url") from None
    if not host:
        raise Invalid("has no host", "base_url")
    return url


def large_json(value: object) -> bytes:
    """orjson is the fastest on long text, but its result holds eight times its size in memory."""
    return bytes(memoryview(orjson.dumps(value)))


def within(seconds: float) -> aiohttp.ClientTimeout:
    """A call's timeout. Connecting gets half, so that a timeout says if anything was written."""
    if seconds <= 0:  # To aiohttp that would mean no limit.
        raise RetryLater("connect_timeout")
    return aiohttp.ClientTimeout(seconds, connect=seconds / 2, ceil_threshold=math.inf)


class _Connector(aiohttp.TCPConnector):
    """Notes the calls that wait for a connection. One that fails here was never written."""

    def __init__(self) -> None:
        # The sender bounds the calls in flight, so none needs to queue here.
        super().__init__(limit=0, keepalive_timeout=_KEEP_IDLE_S)
        self.connecting: dict[object, float] = {}
        """When each began, oldest first."""

    async def connect(
        self, req: aiohttp.ClientRequest, *arguments: Any, **options: Any
    ) -> Connection:
        self.connecting[req] = monotonic()
        try:
            return await super().connect(req, *arguments, **options)
        except aiohttp.ClientSSLError:
            raise RetryLater("tls_failed") from None
        except aiohttp.ClientHttpProxyError as refusal:
            raise RetryLater(f"proxy_http_{refusal.status}") from None
        except TimeoutError:
            raise RetryLater("connect_timeout") from None
        except aiohttp.ClientError, OSError:
            code = "proxy_connect_failed" if req.proxy else "connect_failed"
            raise RetryLater(code) from None
        finally:
            del self.connecting[req]


class HttpClient:
    """Keeps connections open. It follows no redirect, and aiohttp never repeats a POST."""

    def __init__(self, *, decompresses: bool = True) -> None:
        self._connector = _Connector()
        self._session = aiohttp.ClientSession(
            connector=self._connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=decompresses,
        )
        # aiohttp's own `trust_env` goes to a thread twice for every request.
        self._proxy_for = lru_cache(proxy_for)

    @property
    def unwritten(self) -> int:
        return len(self._connector.connecting)

    async def call(
        self,
        method: str,
        url: URL,
        timeout: aiohttp.ClientTimeout,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
    ) -> Reply:
        """Raises RetryLater if nothing was written, and InDoubt if no reply came."""
        return await self._exchange(method, url, timeout, headers, body, self._proxy_for(url))

    async def _exchange(
        self,
        method: str,
        url: URL,
        timeout: aiohttp.ClientTimeout,
        headers: Mapping[str, str] | None,
        body: bytes | None,
        proxy: URL | None,
        tls_name: str | None = None,
    ) -> Reply:
        try:
            async with self._session.request(
                method,
                url,
                headers=headers,
                data=body,
                timeout=timeout,
                allow_redirects=False,
                proxy=proxy,
                server_hostname=tls_name if url.scheme == "https" else None,
            ) as response:
                return Reply(response.status, response.headers, await self._read(response))
        except aiohttp.ConnectionTimeoutError:
            raise RetryLater("connect_timeout") from None
        except TimeoutError:
            raise InDoubt("timeout") from None
        except aiohttp.ClientError, OSError:
            raise InDoubt("connection_lost") from None

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        return await response.read()

    async def close(self) -> None:
        await self._session.close()


class HttpProvider(Provider):
    """Calls one service's API. Call its `__init__` last: a bad setting would leave it open."""

    def __init__(self, settings: CommonSettings, headers: Mapping[str, str] | None = None) -> None:
        self._headers = headers
        self._timeout_s = settings.timeout / SECOND_MS
        self._timeout = within(self._timeout_s)
        self._http = HttpClient()

    @property
    def unwritten(self) -> int:
        return self._http.unwritten

    async def close(self) -> None:
        await self._http.close()

    def _call(self, method: str, url: URL, body: bytes | None = None) -> Awaitable[Reply]:
        return self._http.call(method, url, self._timeout, self._headers, body)
