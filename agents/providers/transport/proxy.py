"""Outbound HTTP proxies, as `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` name them."""

import asyncio
import socket
from base64 import b64encode
from contextlib import closing

from requests.utils import get_environ_proxies
from yarl import URL

from agents.providers.base import BadCredentials, RetryLater


def proxy_for(url: URL) -> URL | None:
    """The proxy for this URL, if any. google-auth reads the variables with the same library."""
    if not (given := get_environ_proxies(str(url)).get(url.scheme)):
        return None
    try:
        proxy = URL(given if "://" in given else f"http://{given}")
        if proxy.scheme == "http" and (proxy.raw_host or "").encode("idna"):
            return proxy
    except ValueError:
        pass
    # The value is left out, because it may hold a password.
    raise BadCredentials(f"{url.scheme}_proxy_is_not_an_http_url")


async def open_tunnel(proxy: URL, url: URL) -> socket.socket:
    """A socket that reaches the URL's host by CONNECT. Raises RetryLater if the proxy refuses."""
    target = f"{url.host_subcomponent}:{url.port}"
    head = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n"
    if proxy.user:
        login = b64encode(f"{proxy.user}:{proxy.password or ''}".encode()).decode()
        head += f"Proxy-Authorization: Basic {login}\r\n"
    try:
        reader, writer = await asyncio.open_connection(proxy.raw_host, proxy.port)
        with closing(writer):
            writer.write(f"{head}\r\n".encode())
            status = int((await reader.readuntil(b"\r\n\r\n")).split()[1])
            if status != 200:
                raise RetryLater(f"proxy_http_{status}")
            tunnel: socket.socket = writer.get_extra_info("socket").dup()
            return tunnel
    except OSError, EOFError, ValueError, IndexError, asyncio.LimitOverrunError:
        raise RetryLater("proxy_connect_failed") from None
