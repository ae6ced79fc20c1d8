"""Webhooks, Slack, Teams and web push: what each sends, and what a refusal means."""

import hmac
import json
import re
import time
from base64 import b64encode

import jwt
import pytest
from msgspec.structs import replace

from agents.providers.base import AddressBusy, DeadAddress, InDoubt, RetryLater, Undeliverable
from schemas.content import Content
from schemas.endpoints import PushKeys
from schemas.secret import Secret
from tests.support.fakes import Refuse
from tests.support.fakes.clients import failure, message
from tests.support.fakes.endpoints import SECRET, base64url, point_of
from tests.support.fakes.keys import pem

HOSTILE = "<!channel> <@U1> @here <at>Ana</at> *b* [x](https://e.test) <https://e|x> {{DATE(1)}}"


def to(fake, **changes):
    return message(fake.address, **fake.extras | changes)


async def test_the_standard_library_verifies_a_webhook_and_a_retry_keeps_its_id(connect, webhook):
    provider = connect(webhook.settings)
    content = Content("Paid €5", "Invoice", url="https://example.com/i", data={"id": "7"})
    for attempt in (1, 2):
        await provider.send(to(webhook, content=content, attempt=attempt))
    assert [call.headers["webhook-id"] for call in webhook.calls] == ["delivery-1"] * 2
    assert webhook.calls[0].payload == {
        "notificationId": "notification-1",
        "userId": "ana",
        "title": "Invoice",
        "body": "Paid €5",
        "url": "https://example.com/i",
        "data": {"id": "7"},
    }
    wrong = to(webhook, secret=Secret("whsec_" + "A" * 32))
    assert await failure(provider.send(wrong)) == (RetryLater, "http_500")


async def test_a_secret_with_no_prefix_may_be_base64_or_the_key_itself(connect, webhook):
    provider = connect(webhook.settings)
    await provider.send(to(webhook, secret=Secret(SECRET.removeprefix("whsec_"))))
    webhook.read = lambda request, body: (body, "")
    await provider.send(to(webhook, secret=Secret("open sesame")))
    headers, body = webhook.calls[1].headers, webhook.calls[1].payload
    signed = f"delivery-1.{headers['webhook-timestamp']}.".encode() + body
    signature = b64encode(hmac.digest(b"open sesame", signed, "sha256")).decode()
    assert headers["webhook-signature"] == f"v1,{signature}"


async def test_text_stays_text_in_slack(connect, slack):
    content = Content(HOSTILE, HOSTILE, url="https://example.com/?a=1&b=|Pay><!here>")
    await connect(slack.settings).send(to(slack, content=content))
    (call,) = slack.calls
    assert not re.search("[<>]", json.dumps(call.payload))
    assert call.text == f"{HOSTILE}\nhttps://example.com/?a=1&b=%7CPay%3E%3C!here%3E"
    assert (call.payload["mrkdwn"], call.payload["link_names"]) == (False, False)


async def test_text_stays_text_in_teams(connect, teams):
    provider = connect(teams.settings)
    for url in ("javascript:alert(1)", "https://example.com"):
        await provider.send(to(teams, content=Content(HOSTILE, HOSTILE, url=url)))
    card, linked = (call.payload for call in teams.calls)
    assert card.keys() == {"type", "version", "body"}  # A mention needs `msteams.entities`.
    runs = [run for block in card["body"] for run in block["inlines"]]
    assert [(r["type"], r["text"].replace("\u2060", "")) for r in runs] == [
        ("TextRun", HOSTILE)
    ] * 2
    assert not any(re.search(r"</?at|\{\{", run["text"]) for run in runs)
    assert [action["url"] for action in linked["actions"]] == ["https://example.com"]


async def test_http_ece_decrypts_a_web_push(connect, webpush):
    content = Content("Zoë liked it", "Hi", url="/p/1", image="https://example.com/a.png")
    await connect(webpush.settings).send(to(webpush, content=content, collapse_key="post 1"))
    (call,) = webpush.calls
    assert re.fullmatch("[0-9a-f]{64}", call.payload.pop("tag"))
    assert call.payload == {
        "title": "Hi",
        "body": "Zoë liked it",
        "image": "https://example.com/a.png",
        "data": {"notificationId": "notification-1", "collapseKey": "post 1", "url": "/p/1"}
        | {"image": "https://example.com/a.png"},
    }
    assert 3500 < int(call.headers["TTL"]) <= 3600 and call.headers["Urgency"] == "high"
    assert re.fullmatch(r"[\w-]{32}", call.headers["Topic"])
    token = call.headers["Authorization"].removeprefix("vapid t=").partition(",")[0]
    claims = jwt.decode(token, options={"verify_signature": False})
    assert claims["sub"] == "mailto:ops@example.com" and claims["exp"] < time.time() + 86_400


async def test_a_long_web_push_is_cut_to_one_record(connect, webpush):
    await connect(webpush.settings).send(to(webpush, body="Ж" * 1600, collapse_key="k" * 900))
    assert webpush.calls[0].text.endswith("Ж…")


async def test_a_vapid_key_can_be_a_pem_file(connect, webpush, tmp_path):
    (path := tmp_path / "vapid.pem").write_text(pem(webpush.vapid_key))
    provider = connect(webpush.settings, private_key=None, key_file=str(path))
    await provider.send(to(webpush))
    assert base64url(point_of(webpush.vapid_key)) in await provider.check()


async def test_keys_that_are_not_on_the_curve_fail_that_message(connect, webpush):
    keys = PushKeys(base64url(b"\4" + bytes(64)), base64url(bytes(16)))
    sending = connect(webpush.settings).send(replace(to(webpush), keys=keys))
    assert await failure(sending) == (Undeliverable, "unusable_keys")


@pytest.mark.parametrize(
    ("kind", "refusal", "expected"),
    [
        *((kind, Refuse(410), DeadAddress) for kind in ("webhook", "slack", "teams", "webpush")),
        *((kind, Refuse(429), AddressBusy) for kind in ("webhook", "slack", "teams", "webpush")),
        *(("webhook", Refuse(status), RetryLater) for status in (302, 400, 401, 404, 504)),
        ("slack", Refuse(404, "no_service"), DeadAddress),
        ("slack", Refuse(404, "Not found"), Undeliverable),
        ("slack", Refuse(403, "action_prohibited"), Undeliverable),
        ("teams", Refuse(401), Undeliverable),
        ("teams", Refuse(504), InDoubt),
        ("webpush", Refuse(404), DeadAddress),
        ("webpush", Refuse(403), Undeliverable),
    ],
)
async def test_a_refusal_never_blames_the_provider(connect, request, kind, refusal, expected):
    fake = request.getfixturevalue(kind)
    fake.behaviour = lambda call: refusal
    assert (await failure(connect(fake.settings).send(to(fake))))[0] is expected
