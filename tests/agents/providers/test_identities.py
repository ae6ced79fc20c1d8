"""What a brand or a request adds to a message: its sender, reply-to, files and image."""

import json
import random
from base64 import b64decode, b64encode
from email import message_from_bytes, policy

import pytest
from botocore.validate import validate_parameters

from agents.providers.base import AddressBusy, BadCredentials, File
from agents.providers.mime import Composer
from schemas.content import Content
from tests.agents.providers.test_aws import SEND_EMAIL, SES, SNS, UNVERIFIED, aws  # noqa: F401
from tests.support.fakes import Refuse
from tests.support.fakes.clients import EMAIL, PHONE, TOKEN, failure, message
from tests.support.scenes import Scene

PDF = b"%PDF-1.7\n" + random.Random(2).randbytes(300_000)
RECEIPT = """
category = "orders"
priority = "transactional"
channels = ["email"]
locales.en.email = { subject = "For {{ user.name }}", html = "<p>Thanks, {{ user.name }}</p>" }
"""
BRAND = """
email = { from = "Café Müller <hi@mueller.example>", reply_to = "Hilfé <help@mueller.example>" }
layout = "main"
variables.name = "Café Müller"
"""


@pytest.fixture(scope="module")
def receipt():
    world = Scene()
    world.document("layouts", "main", 'locales.en.html = "<h1>{{ brand.name }}</h1>{{ content }}"')
    world.document("brands", "cafe", BRAND)
    world.template("receipt", RECEIPT)
    world.update("ana", data={"name": "Zoë 王"})
    files = [{"name": "Rechnung für 王.pdf", "content": b64encode(PDF).decode()}]
    world.send("receipt", brand="cafe", attachments=files)
    return world.email.accepted[0]


def assert_reads_back(mail):
    assert str(mail["From"]) == "Café Müller <hi@mueller.example>"
    assert str(mail["Reply-To"]) == "Hilfé <help@mueller.example>"
    assert mail["Subject"] == "For Zoë 王"
    assert mail.get_body(["html"]).get_content() == "<h1>Café Müller</h1><p>Thanks, Zoë 王</p>"
    assert mail.get_body(["plain"]).get_content().splitlines() == [
        "Café Müller",
        "",
        "Thanks, Zoë 王",
    ]
    (file,) = mail.iter_attachments()
    assert (file.get_filename(), file.get_content_type()) == (
        "Rechnung für 王.pdf",
        "application/pdf",
    )
    assert file.get_content() == PDF
    assert [part.defects for part in mail.walk()] == [[]] * 5


async def test_a_receipt_reads_back_through_smtp(connect, smtp, receipt):
    await connect(smtp.settings).send(receipt)
    assert_reads_back(smtp.calls[0].payload)


async def test_a_receipt_reads_back_through_ses(connect, aws, receipt):  # noqa: F811
    await connect(SES, base_url=aws.url).send(receipt)
    sent = json.loads(aws.requests[0][1])
    validate_parameters(sent, SEND_EMAIL)
    assert sent["FromEmailAddress"].endswith("?= <hi@mueller.example>")
    raw = b64decode(sent["Content"]["Raw"]["Data"])
    assert_reads_back(message_from_bytes(raw, policy=policy.default))


@pytest.mark.parametrize("name", ["a b.txt", 'a"b;c.txt', "=?utf-8?q?a?=", "🔔é" * 127, "a" * 255])
def test_a_files_name_reads_back(name):
    sent = message(EMAIL, attachments=[File(name, "text/plain", b".\r\n--=_files--")])
    raw = Composer("a@example.com").compose(sent, EMAIL)
    (file,) = message_from_bytes(raw, policy=policy.default).iter_attachments()
    assert file.get_payload(decode=True) == b".\r\n--=_files--"
    assert file.get_filename() == name or "=?" in name
    assert max(map(len, raw.split(b"\r\n"))) < 998


async def test_ses_is_given_the_sender_and_a_refusal_of_it_pauses_nothing(connect, aws):  # noqa: F811
    provider = connect(SES, base_url=aws.url)
    mail = message(EMAIL, sender="Zen <hi@zen.example>", reply_to="help@zen.example")
    await provider.send(mail)
    sent = json.loads(aws.requests[0][1])
    assert (sent["FromEmailAddress"], sent["ReplyToAddresses"]) == (mail.sender, [mail.reply_to])
    body = json.dumps({"message": UNVERIFIED + "hi@zen.example"})
    aws.reply = {"status": 400, "text": body, "headers": {"x-amzn-errortype": "MessageRejected"}}
    assert await failure(provider.send(mail)) == (AddressBusy, "IdentityNotVerified")


async def test_a_relays_refusal_of_a_brands_sender_pauses_nothing(connect, smtp):
    smtp.refused[EMAIL] = "553 5.7.1 Sender address rejected: not owned by user"
    provider = connect(smtp.settings)
    assert (await failure(provider.send(message(EMAIL, sender="a@zen.example"))))[0] is AddressBusy
    assert (await failure(provider.send(message(EMAIL))))[0] is BadCredentials


async def test_an_sms_has_its_brands_sender(connect, twilio, aws):  # noqa: F811
    text = message(PHONE, sender="Zen")
    await connect(twilio.settings).send(text)
    assert twilio.calls[0].payload["From"] == "Zen"
    twilio.behaviour = lambda call: Refuse(400, "21212")
    assert await failure(connect(twilio.settings).send(text)) == (AddressBusy, "21212")
    aws.reply = {"text": "<MessageId>sns-1</MessageId>"}
    await connect(SNS, base_url=aws.url, sender="Acme").send(text)
    assert b"StringValue=Zen&" in aws.requests[0][1]


async def test_a_push_has_its_image(connect, apns, fcm):
    push = message(TOKEN, content=Content("Hi", image="https://a.example/a.png"))
    for fake in (apns, fcm):
        await connect(fake.settings).send(push)
    to_apple, to_google = apns.calls[0].payload, fcm.calls[0].payload
    assert (to_apple["image"], to_apple["aps"]["mutable-content"]) == (push.content.image, 1)
    assert to_google["notification"]["image"] == push.content.image
