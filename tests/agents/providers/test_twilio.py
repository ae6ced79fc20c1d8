import asyncio
from urllib.parse import urlsplit

import pytest
from multidict import CIMultiDict

from agents.providers.base import (
    AddressReport,
    BadCredentials,
    DeadAddress,
    DeliveryReport,
    InDoubt,
    OptedOut,
    RetryLater,
    Throttled,
    Undeliverable,
    Unverified,
    Webhook,
)
from schemas.times import DAY_MS, MINUTE_MS, now_ms
from tests.support.fakes import Refuse
from tests.support.fakes.clients import PHONE, WEBHOOK_URL, failure, message


def webhook(url, body, headers):
    return Webhook(urlsplit(url).query, CIMultiDict(headers), body)


@pytest.fixture
async def provider(connect, twilio):
    return connect(twilio.settings)


@pytest.fixture
async def callback(provider, twilio):
    """Signs a report on a message that was really sent."""
    await provider.send(message(PHONE))
    (call,) = twilio.calls
    url = call.payload["StatusCallback"]
    return lambda *status, **key: twilio.signed(url, twilio.status_form(call, *status), **key)


@pytest.mark.parametrize(
    ("left_ms", "least_s", "most_s"),
    [(5 * MINUTE_MS, 240, 300), (DAY_MS, 36_000, 36_000), (-1, 1, 1)],
)
async def test_the_deadline_becomes_the_validity_period(provider, twilio, left_ms, least_s, most_s):
    await provider.send(message(PHONE, deadline_ms=now_ms() + left_ms))
    assert least_s <= int(twilio.calls[0].payload["ValidityPeriod"]) <= most_s


async def test_a_messaging_service_with_no_webhook(connect, twilio):
    provider = connect(twilio.settings, webhook_url=None, sender="MG" + "1" * 32)
    await provider.send(message(PHONE))
    assert set(twilio.calls[0].payload) == {"MessagingServiceSid", "To", "Body", "ValidityPeriod"}
    assert not provider.sends_receipts


async def test_calls_do_not_queue_for_connections(provider, twilio):
    everyone = asyncio.Barrier(300)

    async def answer_together(call):
        await everyone.wait()

    twilio.behaviour = answer_together
    sids = await asyncio.gather(*(provider.send(message(PHONE)) for _ in range(300)))
    assert len(set(sids)) == 300


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [
        (400, 21211, DeadAddress),
        (400, 21635, DeadAddress),
        (400, 21612, Undeliverable),
        (400, 21610, OptedOut),
        (400, 21617, Undeliverable),
        (400, 21408, Undeliverable),
        (400, 21608, Undeliverable),
        (400, 21606, BadCredentials),
        (404, None, BadCredentials),
        (302, None, BadCredentials),
        (429, 20429, Throttled),
        (500, 20500, RetryLater),
        (504, None, InDoubt),
    ],
)
async def test_errors_are_classed_by_code(provider, twilio, status, code, kind):
    twilio.behaviour = lambda call: Refuse(status, code)
    assert await failure(provider.send(message(PHONE))) == (kind, str(code or f"http_{status}"))


async def test_retry_after_is_passed_on(provider, twilio):
    twilio.behaviour = lambda call: Refuse(429, 20429, retry_after=7)
    with pytest.raises(Throttled) as raised:
        await provider.send(message(PHONE))
    assert raised.value.after_ms == 7000


async def test_a_wrong_token_blames_us(connect, twilio):
    provider = connect(twilio.settings, auth_token="wrong")
    assert await failure(provider.send(message(PHONE))) == (BadCredentials, "20003")
    assert await failure(provider.check()) == (BadCredentials, "20003")


async def test_a_token_saved_with_its_newline_works(connect, twilio):
    assert "active" in await connect(twilio.settings, auth_token=twilio.auth_token + "\n").check()


async def test_an_api_key_sends_and_the_auth_token_verifies(connect, twilio):
    sid, secret = twilio.api_key
    provider = connect(twilio.settings, api_key_sid=sid, api_key_secret=secret, auth_token="other")
    assert await provider.check() == "Twilio accepted the API key."
    await provider.send(message(PHONE))
    assert "StatusCallback" in twilio.accepted[0].payload
    form = twilio.reply_form(PHONE, "STOP")
    assert await provider.read_webhook(webhook(*twilio.signed(WEBHOOK_URL, form, "other")))
    with pytest.raises(Unverified):
        await provider.read_webhook(webhook(*twilio.signed(WEBHOOK_URL, form, secret)))


async def test_an_api_key_alone_asks_for_no_callback(connect, twilio):
    sid, secret = twilio.api_key
    settings = twilio.settings | {"api_key_sid": sid, "auth_token": None}
    provider = connect(settings, api_key_secret=secret)
    await provider.send(message(PHONE))
    assert "StatusCallback" not in twilio.accepted[0].payload
    assert "Without auth_token" in await provider.check()
    with pytest.raises(Unverified, match="auth_token"):
        await provider.read_webhook(webhook(*twilio.signed(WEBHOOK_URL, {"Body": "STOP"})))
    revoked = connect(settings, api_key_secret="revoked")
    assert await failure(revoked.check()) == (BadCredentials, "20003")


async def test_a_suspended_account_fails_the_check(provider, twilio):
    twilio.account_status = "suspended"
    assert await failure(provider.check()) == (BadCredentials, "account_suspended")


@pytest.mark.parametrize("status", ["sent", "delivered"])
async def test_a_callback_names_its_attempt(provider, twilio, callback, status):
    reports = await provider.read_webhook(webhook(*callback(status)))
    assert reports == [DeliveryReport("delivery-1", 2, twilio.calls[0].message_id, status)]


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        (21635, DeadAddress),
        (30001, Throttled),
        # Another sender, or another day, may reach these numbers.
        (30003, Undeliverable),
        (30005, Undeliverable),
        (30006, Undeliverable),
        (30007, Undeliverable),
    ],
)
async def test_a_failure_by_callback_is_classed_too(provider, callback, code, kind):
    (report,) = await provider.read_webhook(webhook(*callback("undelivered", code)))
    assert (type(report.outcome), report.outcome.code) == (kind, str(code))


async def test_a_callback_about_another_programs_message_is_ignored(provider, twilio):
    signed = twilio.signed(WEBHOOK_URL, {"MessageSid": "SM1", "MessageStatus": "delivered"})
    assert await provider.read_webhook(webhook(*signed)) == []


@pytest.mark.parametrize(
    ("fields", "events"),
    [
        ({"Body": "STOP"}, ["stop"]),
        ({"Body": " unsubscribe.\n"}, ["stop"]),
        ({"Body": "opt out"}, ["stop"]),
        ({"Body": "Start"}, ["start"]),
        ({"Body": "arrêt", "OptOutType": "STOP"}, ["stop"]),
        ({"Body": "I can't stop smiling 🙂"}, []),
        ({"Body": ""}, []),
    ],
)
async def test_replies(provider, twilio, fields, events):
    signed = twilio.signed(WEBHOOK_URL, twilio.reply_form(PHONE, "") | fields)
    reports = await provider.read_webhook(webhook(*signed))
    assert reports == [AddressReport(PHONE, event, id="SM1") for event in events]


async def test_twilio_may_sign_the_url_with_its_port(provider, twilio):
    url = WEBHOOK_URL.replace(".example", ".example:443")
    signed = twilio.signed(url, twilio.reply_form(PHONE, "STOP"))
    assert await provider.read_webhook(webhook(*signed)) == [AddressReport(PHONE, "stop", id="SM1")]


async def test_a_shared_key_is_accepted_only_if_it_is_set(connect, provider, twilio, callback):
    call = webhook(*callback("delivered", secret="shared", algorithm="HMAC_SHA256"))
    (report,) = await connect(twilio.settings, webhook_secret="shared").read_webhook(call)
    assert report.outcome == "delivered"
    with pytest.raises(Unverified):
        await provider.read_webhook(call)


async def test_unsigned_and_altered_calls_are_refused(provider, callback):
    url, body, headers = callback("sent")
    for call in [
        (url, body, {}),
        (url, body, {"X-Twilio-Signature": "né"}),
        callback("sent", secret="another token"),
        (url.replace("delivery-1", "delivery-2"), body, headers),
        (url, body.replace(b"=sent", b"=delivered"), headers),
        (url, body + b"&ErrorCode=30006", headers),
        (url, b"\xff", headers),
        (url, b"a=1&" * 10_000, headers),
    ]:
        with pytest.raises(Unverified):
            await provider.read_webhook(webhook(*call))
