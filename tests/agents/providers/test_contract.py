"""What the sender relies on, whichever provider it calls."""

import asyncio

import pytest
from msgspec import ValidationError

from agents.providers.base import InDoubt, RetryLater
from schemas.errors import Invalid
from tests.support.fakes import DROP, HANG, Refuse
from tests.support.fakes.clients import EMAIL, PHONE, TOKEN, failure, message

ADDRESSES = {"twilio": PHONE, "fcm": TOKEN, "apns": TOKEN, "smtp": EMAIL}
ADDRESSES |= {"sendgrid": EMAIL, "postmark": EMAIL}
ENDPOINTS = ["webhook", "slack", "teams", "webpush"]


@pytest.fixture(params=[*ADDRESSES, *ENDPOINTS])
def fake(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def address(fake):
    return ADDRESSES.get(fake.settings["kind"]) or fake.address


def to(fake, address, *text):
    return message(address, *text, **getattr(fake, "extras", {}))


def id_of(fake, call):
    """An endpoint gives no id, so the delivery's stands in."""
    return "delivery-1" if fake.settings["kind"] in ENDPOINTS else call.message_id


def at_port(fake, port):
    return {"port": port} if "port" in fake.settings else {"base_url": f"http://127.0.0.1:{port}"}


async def test_text_arrives_unchanged_and_the_providers_id_comes_back(connect, fake, address):
    text = 'D\'Arc & <Co> "100%" +1 &To=x\n.\nЖ 🔔'
    message_id = await connect(fake.settings).send(to(fake, address, text))
    assert [(c.address, c.text, id_of(fake, c)) for c in fake.calls] == [
        (address, text, message_id)
    ]


async def test_one_connection_serves_many_messages(connect, fake, address):
    provider = connect(fake.settings)
    for _ in range(5):
        await provider.send(to(fake, address))
    for_the_token = fake.settings["kind"] == "fcm"
    assert (len(fake.accepted), fake.connections) == (5, 1 + for_the_token)


async def test_a_reply_lost_on_a_reused_connection_is_in_doubt_and_not_resent(
    connect, fake, address
):
    provider = connect(fake.settings)
    await provider.send(to(fake, address))
    fake.behaviour = lambda call: DROP
    assert await failure(provider.send(to(fake, address))) == (InDoubt, "connection_lost")
    fake.behaviour = lambda call: None
    await provider.send(to(fake, address))
    assert len(fake.calls) == 3


async def test_an_answer_after_the_timeout_is_in_doubt(connect, fake, address, hurry):
    fake.behaviour = lambda call: HANG
    sending = failure(connect(fake.settings, timeout="1m").send(to(fake, address)))
    assert await hurry(sending, once=lambda: fake.calls) == (InDoubt, "timeout")
    assert len(fake.accepted) == 1


async def test_a_server_error_is_left_to_the_sender_to_retry(connect, fake, address):
    fake.behaviour = lambda call: Refuse(451 if "port" in fake.settings else 503)
    kind, _ = await failure(connect(fake.settings).send(to(fake, address)))
    assert (kind, len(fake.calls)) == (RetryLater, 1)


async def test_a_refused_connection_is_certainly_not_sent(connect, fake, address, closed_port):
    provider = connect(fake.settings, **at_port(fake, closed_port))
    address = address.replace(f":{fake.port}/", f":{closed_port}/")
    assert await failure(provider.send(to(fake, address))) == (RetryLater, "connect_failed")


async def test_a_handshake_that_never_ends_is_certainly_not_sent(
    connect, twilio, apns, smtp, silent_port, hurry
):
    stuck = {"timeout": "1m", "base_url": f"https://127.0.0.1:{silent_port}"}
    sends = [
        connect(twilio.settings, **stuck).send(message(PHONE)),
        connect(apns.settings, **stuck).send(message(TOKEN)),
        connect(apns.settings, timeout="1m", **at_port(apns, silent_port)).check(),
        connect(smtp.settings, timeout="1m", port=silent_port).send(message(EMAIL)),
    ]
    failures = await hurry(asyncio.gather(*map(failure, sends)))
    assert set(failures) == {(RetryLater, "connect_timeout")}


async def test_a_cancelled_send_leaves_the_provider_usable(connect, fake, address):
    provider = connect(fake.settings)
    loop = asyncio.get_running_loop()
    sending = asyncio.create_task(provider.send(to(fake, address)))
    fake.behaviour = lambda call: loop.call_soon_threadsafe(sending.cancel) and HANG
    with pytest.raises(asyncio.CancelledError):
        await sending
    fake.behaviour = lambda call: None
    assert await provider.send(to(fake, address)) == id_of(fake, fake.calls[1])


async def test_a_check_sends_nothing(connect, fake):
    assert (await connect(fake.settings).check()).endswith(".")
    assert fake.connections == (fake.settings["kind"] not in ENDPOINTS)
    assert fake.calls == []


@pytest.mark.parametrize(
    ("kind", "setting", "value"),
    [
        ("twilio", "auth_token", " "),
        ("twilio", "auth_token", None),
        ("twilio", "api_key_sid", "SK1"),
        ("twilio", "account_sid", "SK1"),
        ("twilio", "base_url", "http://a..b"),
        ("apns", "key_file", "/no/such/key.p8"),
        ("apns", "key_file", __file__),
        ("fcm", "service_account_file", __file__),
        ("smtp", "host", "mail.example.com:587"),
        ("smtp", "host", "mail..example.com"),
        ("smtp", "sender", "Belfry"),
        ("smtp", "sender", "Ana <ana@example.com>, Ben <ben@example.com>"),
        ("smtp", "password", "with-no-username"),
        ("smtp", "ca_file", __file__),
        ("sendgrid", "api_key", "two\nlines"),
        ("sendgrid", "sender", "Belfry"),
        ("sendgrid", "webhook_key", "AAAA"),
        ("postmark", "server_token", " "),
        ("postmark", "sender", "Belfry"),
        ("webpush", "subject", "ops@example.com"),
        ("webpush", "private_key", None),
        ("webpush", "private_key", "short"),
        ("webpush", "private_key", "A" * 43),
    ],
    ids=lambda value: str(value).rpartition("/")[2],
)
def test_an_unusable_setting_is_named(connect, request, kind, setting, value):
    with pytest.raises((Invalid, ValidationError), match=setting):
        connect(request.getfixturevalue(kind).settings, **{setting: value})


@pytest.mark.parametrize("fake", [*sorted(ADDRESSES.keys() - {"smtp"}), *ENDPOINTS], indirect=True)
async def test_calls_count_as_unwritten_until_they_have_a_connection(
    connect, fake, address, monkeypatch
):
    monkeypatch.setattr("agents.providers.transport.endpoints._CONNECTING_S", 60)
    provider = connect(fake.settings)
    calls = [asyncio.ensure_future(provider.send(to(fake, address))) for _ in range(5)]
    await asyncio.sleep(0)
    assert provider.unwritten == 5
    await asyncio.gather(*calls)
    assert provider.unwritten == 0
