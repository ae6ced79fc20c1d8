"""The guard on users' URLs. No name server is asked, and only our own servers are called."""

import asyncio
import socket
import ssl
import threading

import pytest
from aiohttp import web

from agents.providers.base import RetryLater, Undeliverable
from agents.providers.transport import guard
from agents.providers.transport.endpoints import MAX_REPLY_BYTES, EndpointClient, split_url
from schemas.providers import EndpointSettings
from tests.support.fakes.clients import failure
from tests.support.fakes.keys import server_tls
from tests.support.fakes.server import LoopbackServer

PUBLIC = "93.184.215.14"
PRIVATE = """
127.0.0.1 127.9.9.9 10.0.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.64.0.1 0.0.0.0 224.0.0.1
255.255.255.255 198.18.0.1 168.63.129.16 2130706433 0x7f.1 0177.0.0.1 127.1 0 [::1] [::] [fe80::1]
[fd00:ec2::254] [fec0::1] [ff02::1] [::ffff:127.0.0.1] [::ffff:a9fe:a9fe] [::10.0.0.1]
[64:ff9b::a00:1] [64:ff9b:1::1] [2002:7f00:1::] [2001::1]
"""


class Names(dict):
    """Stands in for the name server. Numbers are still parsed by the system, with no lookup."""

    def __init__(self):
        self.asked, self._parse = [], socket.getaddrinfo

    def __call__(self, host, port, family=0, type=0, *_):
        self.asked.append(host)
        answer = self.get(host, [host])
        numbers = answer() if callable(answer) else answer
        flags = socket.AI_NUMERICHOST
        return [row for each in numbers for row in self._parse(each, port, family, type, 0, flags)]


class Server(LoopbackServer):
    def __init__(self, tls=None):
        self.requests, self.listening_tls = [], lambda: tls

    async def handle(self, request):
        self.requests.append((request.headers["Host"], request.raw_path))
        if request.path == "/moved":
            return web.Response(status=307, headers={"Location": f"{self.url}/elsewhere"})
        if request.path not in ("/endless", "/stuck"):
            return web.Response()
        await (response := web.StreamResponse()).prepare(request)
        while request.path == "/endless":
            await response.write(b"x" * 65536)
        return await asyncio.Event().wait()


@pytest.fixture(autouse=True)
def names(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", stub := Names())
    return stub


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
async def post():
    clients = {}

    def call(url, allow_private=True):
        if allow_private not in clients:
            clients[allow_private] = EndpointClient(EndpointSettings(allow_private=allow_private))
        return clients[allow_private].post(url, {}, b"{}")

    yield call
    for client in clients.values():
        await client.close()


@pytest.fixture
async def resolve():
    """The guard alone, which opens no connection."""
    resolver = guard.GuardedResolver(allow_private=False)
    yield lambda host, within_s=30: resolver.addresses(
        split_url(f"http://{host}")[0].raw_host, within_s
    )
    resolver.close()


async def test_a_private_address_is_refused_however_it_is_spelled(resolve, names):
    for number, host in enumerate(PRIVATE.split()):
        names[f"mixed{number}.test"] = [PUBLIC, host.strip("[]")]
        for written in (host, f"mixed{number}.test"):
            assert await failure(resolve(written)) == (Undeliverable, "private_address"), written


async def test_public_addresses_pass(resolve, names):
    names["shop.test"] = ["2606:2800:21f::1", "64:ff9b::5db8:d70e", PUBLIC]
    assert await resolve("shop.test") == [PUBLIC, "2606:2800:21f::1", "64:ff9b::5db8:d70e"]
    assert await failure(resolve("unknown.test")) == (RetryLater, "dns_failed")


async def test_a_silent_name_server_delays_no_other_name(resolve, names):
    answered = threading.Event()
    names |= {"silent.test": lambda: answered.wait() and [PUBLIC], "shop.test": [PUBLIC]}
    stuck = await asyncio.gather(*(failure(resolve("silent.test", 0.01)) for _ in range(200)))
    try:
        assert set(stuck) == {(RetryLater, "dns_timeout")}
        assert await resolve("shop.test") == [PUBLIC]
    finally:
        answered.set()


async def test_by_default_a_loopback_server_gets_no_connection(post, server, names):
    names["shop.test"] = ["127.0.0.1"]
    for host in ("127.0.0.1", "shop.test", "2130706433"):
        refused = await failure(post(f"http://{host}:{server.port}/", allow_private=False))
        assert refused == (Undeliverable, "private_address")
    assert server.connections == 0


async def test_the_connection_goes_to_the_address_that_was_checked(
    post, server, names, monkeypatch
):
    monkeypatch.setattr(guard, "is_public", lambda address: str(address) == "127.0.0.1")
    names["shop.test"] = iter([["127.0.0.1"]]).__next__  # It would not answer a second time.
    assert (await post(f"http://shop.test:{server.port}/a%2Fb?c=%7E", allow_private=False)).ok
    assert server.requests == [(f"shop.test:{server.port}", "/a%2Fb?c=%7E")]
    assert names.asked.count("shop.test") == 1


async def test_a_proxy_is_given_the_checked_address_unless_all_are_allowed(
    post, server, names, monkeypatch
):
    monkeypatch.setenv("HTTP_PROXY", server.url)
    monkeypatch.setattr(guard, "is_public", lambda address: str(address) == "127.0.0.1")
    names |= {"shop.test": ["127.0.0.1"], "inner.test": ["127.0.0.2"]}
    assert (await failure(post("http://inner.test/", allow_private=False)))[0] is Undeliverable
    await post("http://shop.test/a", allow_private=False)
    await post("http://only-the-proxy-knows.test/b")
    paths = [path for _, path in server.requests]
    assert paths == ["http://127.0.0.1/a", "http://only-the-proxy-knows.test/b"]


async def test_the_certificate_must_be_for_the_name_and_not_its_address(post, names, tmp_path):
    tls, ca_file = server_tls(tmp_path)
    names["shop.test"] = ["127.0.0.1"]
    client = EndpointClient(EndpointSettings(allow_private=True))
    client._connector._ssl = ssl.create_default_context(cafile=ca_file)
    with Server(tls) as server:
        assert (await client.post(f"https://127.0.0.1:{server.port}/", {}, b"")).ok
        by_name = client.post(f"https://shop.test:{server.port}/", {}, b"")
        assert await failure(by_name) == (RetryLater, "tls_failed")
    await client.close()


@pytest.mark.parametrize(
    ("rest", "path"),
    [("", "/"), ("?a=/b", "/?a=/b"), ("/a@b//c?d?e#f", "/a@b//c?d?e"), ("#a/b", "/")],
)
async def test_the_path_and_query_go_as_written(post, server, rest, path):
    await post(server.url.upper() + rest)
    assert server.requests == [(f"127.0.0.1:{server.port}", path)]


async def test_no_redirect_is_followed(post, server):
    assert (await post(f"{server.url}/moved")).status == 307
    assert len(server.requests) == 1


async def test_a_reply_is_bounded_in_size_and_time_and_its_status_still_counts(post, server):
    endless, stuck = await asyncio.gather(
        post(f"{server.url}/endless"), post(f"{server.url}/stuck")
    )
    assert (endless.status, len(endless.body)) == (200, MAX_REPLY_BYTES)
    assert (stuck.status, stuck.body) == (200, b"")


@pytest.mark.parametrize(
    "url", ["ftp://a.test/", "http://", "http://a:b@a.test/", "http://[/", "x"]
)
async def test_a_url_that_cannot_be_called_fails_its_message(post, url):
    assert await failure(post(url)) == (Undeliverable, "unusable_address")
