import asyncio

import pytest

from agents.providers.base import (
    AddressBusy,
    BadCredentials,
    DeadAddress,
    RetryLater,
    Throttled,
    Undeliverable,
)
from schemas.times import DAY_MS, HOUR_MS, MINUTE_MS, now_ms
from tests.support.fakes import FakeFcm, Refuse
from tests.support.fakes.clients import TOKEN, failure, message
from tests.support.fakes.keys import rsa_key


@pytest.fixture
async def provider(connect, fcm):
    return connect(fcm.settings)


async def test_an_alert(provider, fcm):
    await provider.send(message(TOKEN, collapse_key="like:p1", deadline_ms=now_ms() + 99 * DAY_MS))
    assert fcm.calls[0].payload == {
        "token": TOKEN,
        "notification": {"title": "Sign in", "body": "Your code is 123456"},
        "data": {"notificationId": "notification-1", "collapseKey": "like:p1"},
        "android": {"ttl": "2419200s", "priority": "HIGH", "notification": {"tag": "like:p1"}},
    }


async def test_a_silent_update_is_data_alone(provider, fcm):
    await provider.send(message(TOKEN, collapse_key="like:p1", silent=True, badge=3))
    sent = fcm.calls[0].payload
    assert "notification" not in sent | sent["android"]
    assert (sent["data"]["badge"], sent["android"]["collapse_key"]) == ("3", "like:p1")
    assert sent["android"]["ttl"] == "0s"  # Never stored, so it cannot evict an alert.


async def test_an_oversized_message_keeps_its_token_and_an_unregistered_one_goes(provider, fcm):
    fcm.behaviour = lambda call: Refuse(404, "UNREGISTERED")
    oversized = message("first", title="x" * 5000)
    assert await failure(provider.send(oversized)) == (Undeliverable, "INVALID_ARGUMENT")
    assert await failure(provider.send(message("second"))) == (DeadAddress, "UNREGISTERED")
    assert [call.address for call in fcm.calls] == ["first", "second"]


PROJECT_QUOTA = {
    "@type": "type.googleapis.com/google.rpc.ErrorInfo",
    "reason": "RATE_LIMIT_EXCEEDED",
}
FCM_QUOTA = {"errorCode": "QUOTA_EXCEEDED"}
NOT_A_TOKEN = {"message": "The registration token is not a valid FCM registration token"}


@pytest.mark.parametrize(
    ("refusal", "kind"),
    [
        (Refuse(400, "INVALID_ARGUMENT", detail=NOT_A_TOKEN), DeadAddress),
        (Refuse(404), BadCredentials),
        (Refuse(401, "THIRD_PARTY_AUTH_ERROR"), BadCredentials),
        (Refuse(403, "SENDER_ID_MISMATCH"), BadCredentials),
        (Refuse(500, "INTERNAL"), RetryLater),
    ],
)
async def test_errors_are_classed_by_code(provider, fcm, refusal, kind):
    fcm.behaviour = lambda call: refusal
    assert (await failure(provider.send(message(TOKEN))))[0] is kind


@pytest.mark.parametrize(
    ("refusal", "kind", "wait_ms"),
    [
        (Refuse(429), Throttled, MINUTE_MS),
        (Refuse(429, retry_after=5, detail={"details": [PROJECT_QUOTA]}), Throttled, 5000),
        (Refuse(429, detail={"details": [FCM_QUOTA, PROJECT_QUOTA]}), Throttled, MINUTE_MS),
        (Refuse(429, "QUOTA_EXCEEDED", retry_after=5), AddressBusy, 5000),
        (Refuse(429, "QUOTA_EXCEEDED", detail={"message": "Device rate"}), AddressBusy, MINUTE_MS),
    ],
)
async def test_quotas(provider, fcm, refusal, kind, wait_ms):
    fcm.behaviour = lambda call: refusal
    with pytest.raises(kind) as raised:
        await provider.send(message(TOKEN))
    assert raised.value.after_ms == wait_ms


async def test_another_projects_token_does_not_pause_a_working_provider(provider, fcm):
    await provider.send(message(TOKEN))
    fcm.behaviour = lambda call: Refuse(403, "SENDER_ID_MISMATCH")
    assert await failure(provider.send(message("stray"))) == (Undeliverable, "SENDER_ID_MISMATCH")


async def test_sends_share_one_token_until_it_is_old(provider, fcm, monkeypatch):
    await asyncio.gather(*(provider.send(message(TOKEN)) for _ in range(20)))
    assert fcm.tokens_issued == 1
    monkeypatch.setattr("agents.providers.transport.credentials.now_ms", lambda: now_ms() + HOUR_MS)
    await provider.send(message(TOKEN))
    assert fcm.calls[-1].headers["Authorization"] == "Bearer token-2"


async def test_a_revoked_token_is_replaced(provider, fcm):
    await provider.send(message(TOKEN))
    fcm.tokens.clear()
    assert await failure(provider.send(message(TOKEN))) == (BadCredentials, "UNAUTHENTICATED")
    await provider.send(message(TOKEN))
    assert len(fcm.accepted) == 2


async def test_a_revoked_key_blames_us(provider, fcm):
    fcm.key = rsa_key("tls")
    assert await failure(provider.send(message(TOKEN))) == (BadCredentials, "invalid_grant")
    assert await failure(provider.check()) == (BadCredentials, "invalid_grant")
    assert fcm.calls == []


async def test_a_silent_token_endpoint_leaves_no_message_in_doubt(connect, tmp_path):
    class Silent(FakeFcm):
        async def handle(self, request):
            await asyncio.Event().wait()

    with Silent(tmp_path) as fcm:
        provider = connect(fcm.settings, timeout="200ms")
        assert await failure(provider.send(message(TOKEN))) == (RetryLater, "credentials_timeout")
