import asyncio
import ssl
from base64 import b64encode

import msgspec
import pytest
import uvloop

from agents.providers.apns import Apns
from agents.providers.base import BadCredentials, RetryLater
from schemas.providers import ApnsSettings
from tests.support.fakes import FakeApns, FakeTwilio
from tests.support.fakes.clients import EMAIL, PHONE, TOKEN, failure, message
from tests.support.fakes.keys import server_tls
from tests.support.fakes.proxy import FakeProxy


@pytest.fixture
def proxy(monkeypatch):
    with FakeProxy() as fake:
        monkeypatch.setenv("HTTPS_PROXY", fake.url)
        yield fake


@pytest.fixture(params=["HTTP/1.1", "HTTP/2"])
def secure(request, tmp_path, monkeypatch):
    """A fake behind TLS, and the settings that reach it."""
    tls, ca_file = server_tls(tmp_path)
    fake = FakeTwilio() if request.param == "HTTP/1.1" else FakeApns(tmp_path, tls=True)
    if request.param == "HTTP/1.1":
        fake.listening_tls = lambda: tls
    monkeypatch.setenv("SSL_CERT_FILE", ca_file)
    # aiohttp reads SSL_CERT_FILE only as it is imported.
    monkeypatch.setattr("aiohttp.connector._SSL_CONTEXT_VERIFIED", ssl.create_default_context())
    with fake:
        yield fake, fake.settings | {"base_url": f"https://127.0.0.1:{fake.port}"}


@pytest.mark.parametrize("scheme", ["http://", ""])
async def test_calls_share_one_tunnel_and_only_the_proxy_sees_its_login(
    connect, proxy, secure, monkeypatch, scheme
):
    fake, settings = secure
    monkeypatch.setenv("HTTPS_PROXY", f"{scheme}belfry:p%40ss@127.0.0.1:{proxy.port}")
    provider = connect(settings)
    for _ in range(3):
        await provider.send(message(PHONE))
    (head,) = proxy.heads
    assert head.startswith(f"CONNECT 127.0.0.1:{fake.port} HTTP/1.1\r\n")
    assert f"Proxy-Authorization: Basic {b64encode(b'belfry:p@ss').decode()}\r\n" in head
    assert ["proxy-authorization" in call.headers for call in fake.accepted] == [False] * 3


@pytest.mark.parametrize("no_proxy", ["example.com, 127.0.0.1", "127.0.0.0/8", "*"])
async def test_no_proxy_is_obeyed(connect, proxy, secure, monkeypatch, no_proxy):
    fake, settings = secure
    monkeypatch.setenv("NO_PROXY", no_proxy)
    await connect(settings).send(message(PHONE))
    assert (len(fake.accepted), proxy.heads) == (1, [])


@pytest.mark.parametrize(
    ("refusal", "code"),
    [
        (b"HTTP/1.1 407 Who are you\r\nContent-Length: 0\r\n\r\n", "proxy_http_407"),
        (b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n", "proxy_http_502"),
        (b"nonsense\r\n\r\n", "proxy_connect_failed"),
        (b"", "proxy_connect_failed"),
    ],
)
async def test_a_refused_tunnel_leaves_nothing_in_doubt(connect, proxy, secure, refusal, code):
    proxy.refusal = refusal
    assert await failure(connect(secure[1]).send(message(PHONE))) == (RetryLater, code)


async def test_a_silent_proxy_leaves_nothing_in_doubt(
    connect, secure, silent_port, hurry, monkeypatch
):
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{silent_port}")
    sending = failure(connect(secure[1], timeout="1m").send(message(PHONE)))
    assert await hurry(sending) == (RetryLater, "connect_timeout")


@pytest.mark.parametrize("value", ["socks5://127.0.0.1:1", "http://a:hunter2@:x", "http://"])
async def test_an_unusable_proxy_is_named_and_not_bypassed(connect, secure, monkeypatch, value):
    monkeypatch.setenv("HTTPS_PROXY", value)
    sending = connect(secure[1]).send(message(PHONE))
    assert await failure(sending) == (BadCredentials, "https_proxy_is_not_an_http_url")


async def test_the_servers_certificate_is_checked_through_a_tunnel(connect, proxy, tmp_path):
    with FakeApns(tmp_path, tls=True) as apns:
        sending = connect(apns.settings).send(message(TOKEN))
        assert await failure(sending) == (RetryLater, "tls_failed")
    assert len(proxy.heads) == 1


async def test_google_and_aws_calls_use_the_proxy_too(connect, proxy, fcm, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    await connect(fcm.settings).send(message(TOKEN))
    assert [head.split()[1].rpartition("/")[2] for head in proxy.heads] == [
        "token",
        "messages:send",
    ]
    proxy.refusal = b"HTTP/1.1 407 Who are you\r\nContent-Length: 0\r\n\r\n"
    for kind, sender, address in [("sns", None, PHONE), ("ses", EMAIL, EMAIL)]:
        provider = connect(
            {"kind": kind, "region": "eu-west-1", "sender": sender, "base_url": fcm.url}
        )
        assert await failure(provider.send(message(address))) == (BadCredentials, "http_407")


def test_a_tunnel_works_on_the_event_loop_that_workers_use(proxy, tmp_path, monkeypatch):
    async def send(settings):
        provider = Apns(msgspec.convert(settings, ApnsSettings), None)
        await provider.send(message(TOKEN))
        await provider.close()

    with FakeApns(tmp_path, tls=True) as apns:
        monkeypatch.setenv("SSL_CERT_FILE", apns.ca_file)
        with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
            runner.run(send(apns.settings))
        assert (len(apns.accepted), len(proxy.heads)) == (1, 1)
