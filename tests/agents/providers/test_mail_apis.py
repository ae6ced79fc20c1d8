"""SendGrid and Postmark: what is sent, what a refusal means, and their webhooks."""

import pytest
from multidict import CIMultiDict
from sendgrid.helpers.eventwebhook import EventWebhook

from agents.providers.base import (
    AddressBusy,
    AddressReport,
    BadCredentials,
    DeadAddress,
    File,
    OptedOut,
    Throttled,
    Undeliverable,
    Unsubscribed,
    Unverified,
    Webhook,
)
from tests.support.fakes import Refuse
from tests.support.fakes.clients import EMAIL, failure, message

LINK = "https://belfry.example/unsubscribe/t"
LABELS = {"belfry_delivery": "delivery-1", "belfry_attempt": "2"}
BRANDED = {"sender": 'Zoë "Z", Ltd <hi@acme.example>'}
FULL = message(
    EMAIL,
    "Text",
    "Hi\r\nBcc: x@example.com",
    "<p>Text</p>",
    priority="marketing",
    reply_to="help@acme.example",
    unsubscribe_url=LINK,
    attachments=[File("reçu.pdf", "application/pdf", b"\xff\x00")],
    sensitive=True,
    **BRANDED,
)
UNSUBSCRIBE = {
    "List-Unsubscribe": f"<{LINK}>",
    "List-Unsubscribe-Post": "List-Unsubscribe=One-Click",
}


async def read(provider, body, headers):
    reports = await provider.read_webhook(Webhook("", CIMultiDict(headers), body))
    said = [each.event if isinstance(each, AddressReport) else each.outcome for each in reports]
    return [each if isinstance(each, str) else type(each) for each in said]


async def test_sendgrid_gets_every_part_of_a_mail(connect, sendgrid):
    await connect(sendgrid.settings).send(FULL)
    assert sendgrid.calls[0].payload == {
        "personalizations": [{"to": [{"email": EMAIL}]}],
        "from": {"email": "hi@acme.example", "name": 'Zoë "Z", Ltd'},
        "reply_to": {"email": "help@acme.example"},
        "subject": "Hi Bcc: x@example.com",
        "content": [
            {"type": "text/plain", "value": "Text"},
            {"type": "text/html", "value": "<p>Text</p>"},
        ],
        "custom_args": LABELS,
        "headers": UNSUBSCRIBE,
        "attachments": [{"filename": "reçu.pdf", "type": "application/pdf", "content": "/wA="}],
        "tracking_settings": {"click_tracking": {"enable": False, "enable_text": False}},
    }


async def test_postmark_gets_every_part_of_a_mail(connect, postmark):
    provider = connect(postmark.settings)
    await provider.send(FULL)
    await provider.send(message(EMAIL))
    full, plain = (call.payload for call in postmark.calls)
    assert full == {
        "From": '"Zoë \\"Z\\", Ltd" <hi@acme.example>',
        "To": EMAIL,
        "ReplyTo": "help@acme.example",
        "Subject": "Hi Bcc: x@example.com",
        "TextBody": "Text",
        "HtmlBody": "<p>Text</p>",
        "MessageStream": "broadcast",
        "Metadata": LABELS,
        "Headers": [{"Name": name, "Value": text} for name, text in UNSUBSCRIBE.items()],
        "Attachments": [{"Name": "reçu.pdf", "ContentType": "application/pdf", "Content": "/wA="}],
        "TrackLinks": "None",
    }
    assert plain["From"] == '"Shop, Inc." <no-reply@example.com>'
    assert plain["MessageStream"] == "outbound"


@pytest.mark.parametrize(
    ("kind", "refusal", "changes", "expected"),
    [
        ("sendgrid", Refuse(400), {}, Undeliverable),
        ("sendgrid", Refuse(429), {}, Throttled),
        ("sendgrid", Refuse(403, "not a verified Sender Identity"), {}, BadCredentials),
        ("sendgrid", Refuse(403, "not a verified Sender Identity"), BRANDED, AddressBusy),
        ("postmark", Refuse(422, 300), {}, Undeliverable),
        ("postmark", Refuse(422, 406), {}, DeadAddress),
        ("postmark", Refuse(422, 406), {"priority": "marketing"}, Unsubscribed),
        ("postmark", Refuse(422, 400), {}, BadCredentials),
        ("postmark", Refuse(422, 400), BRANDED, AddressBusy),
        ("postmark", Refuse(422, 1235), {}, BadCredentials),
        ("postmark", Refuse(429), {}, Throttled),
    ],
)
async def test_a_refusal_gets_its_class(connect, request, kind, refusal, changes, expected):
    fake = request.getfixturevalue(kind)
    fake.behaviour = lambda call: refusal
    assert (await failure(connect(fake.settings).send(message(EMAIL, **changes))))[0] is expected


@pytest.mark.parametrize(
    ("reason", "expected"),
    [("ManualSuppression", Unsubscribed), ("HardBounce", DeadAddress), ("SpamComplaint", OptedOut)],
)
async def test_postmark_is_asked_why_it_refused_marketing(connect, postmark, reason, expected):
    postmark.behaviour = lambda call: Refuse(422, 406)
    postmark.suppressions = {f"x{EMAIL}": "HardBounce", EMAIL: reason}
    offer = message(EMAIL, priority="marketing")
    assert await failure(connect(postmark.settings).send(offer)) == (expected, "406")


async def test_sendgrid_s_unsubscribes_do_not_stop_transactional_mail(connect, sendgrid):
    await connect(sendgrid.settings).send(message(EMAIL, priority="transactional"))
    bypass = sendgrid.calls[0].payload["mail_settings"]
    assert bypass == {"bypass_unsubscribe_management": {"enable": True}}


async def test_a_wrong_key_fails_the_check(connect, sendgrid, postmark):
    assert await failure(connect(sendgrid.settings, api_key="x").check()) == (
        BadCredentials,
        "http_401",
    )
    assert await failure(connect(postmark.settings, server_token="x").check()) == (
        BadCredentials,
        "10",
    )


@pytest.mark.parametrize(
    ("kind", "name", "fields", "expected"),
    [
        ("sendgrid", "processed", {}, ["sent"]),
        ("sendgrid", "deferred", {}, []),
        ("sendgrid", "delivered", {}, ["delivered"]),
        ("sendgrid", "open", {}, ["opened"]),
        ("sendgrid", "open", {"sg_machine_open": True}, ["delivered"]),
        ("sendgrid", "click", {"url": "https://example.com"}, ["clicked"]),
        ("sendgrid", "bounce", {"type": "bounce"}, ["bounce", DeadAddress]),
        ("sendgrid", "bounce", {"type": "blocked"}, [Undeliverable]),
        ("sendgrid", "dropped", {"reason": "Bounced Address"}, [DeadAddress]),
        ("sendgrid", "dropped", {"reason": "Spam Reporting Address"}, [OptedOut]),
        ("sendgrid", "dropped", {"reason": "Spam Content"}, [Undeliverable]),
        ("sendgrid", "dropped", {"reason": "Unsubscribed Address"}, [Unsubscribed]),
        ("sendgrid", "spamreport", {}, ["complaint"]),
        ("postmark", "Delivery", {}, ["delivered"]),
        ("postmark", "Open", {}, ["opened"]),
        ("postmark", "Click", {}, ["clicked"]),
        (
            "postmark",
            "Bounce",
            {"Type": "HardBounce", "BouncedAt": "2027-01-05T16:33:54.9070259Z"},
            ["bounce", DeadAddress],
        ),
        ("postmark", "Bounce", {"Type": "SoftBounce"}, [Undeliverable]),
        ("postmark", "Bounce", {"Type": "AutoResponder"}, []),
        ("postmark", "SpamComplaint", {"Type": "SpamComplaint"}, ["complaint"]),
        ("postmark", "SubscriptionChange", {"MessageID": None, "Metadata": None}, []),
    ],
)
async def test_an_event_becomes_its_reports(connect, request, kind, name, fields, expected):
    fake = request.getfixturevalue(kind)
    provider = connect(fake.settings)
    await provider.send(message(EMAIL))
    assert await read(provider, *fake.signed(fake.event(fake.calls[0], name, **fields))) == expected


async def test_sendgrid_s_signature_is_checked_as_its_own_library_does(connect, sendgrid):
    provider = connect(sendgrid.settings)
    message_id = await provider.send(message(EMAIL))
    body, headers = sendgrid.signed(sendgrid.event(sendgrid.calls[0], "delivered"))
    timestamp, signature = headers.values()
    assert EventWebhook(sendgrid.webhook_key).verify_signature(body.decode(), signature, timestamp)
    (report,) = await provider.read_webhook(Webhook("", headers, body))
    assert (report.delivery_id, report.attempt) == ("delivery-1", 2)
    assert report.provider_message_id == message_id

    changed = [{**headers, name: text} for name in headers for text in ("1", "é", "")]
    for forged in [(body + b" ", headers), (body, {}), *((body, each) for each in changed)]:
        with pytest.raises(Unverified):
            await read(provider, *forged)
    with pytest.raises(Unverified, match="webhook_key"):
        await read(connect(sendgrid.settings, webhook_key=None), body, headers)


async def test_one_odd_sendgrid_event_does_not_lose_its_batch(connect, sendgrid):
    provider = connect(sendgrid.settings)
    await provider.send(message(EMAIL))
    good = sendgrid.event(sendgrid.calls[0], "delivered")
    odd = [7, {}, good | {"belfry_attempt": "x"}, {"event": "open", "email": EMAIL}]
    assert await read(provider, *sendgrid.signed(*odd, good)) == ["delivered"]


async def test_postmark_s_webhook_needs_the_password(connect, postmark):
    provider, event = connect(postmark.settings), {"RecordType": "Open"}
    body, headers = postmark.signed(event)
    for forged in [postmark.signed(event, b"belfry:pass")[1], {}, {"Authorization": "Basic é"}]:
        with pytest.raises(Unverified):
            await read(provider, body, forged)
    with pytest.raises(Unverified, match="webhook_secret"):
        await read(connect(postmark.settings, webhook_secret=None), body, headers)
