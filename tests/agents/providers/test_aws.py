"""SES and SNS against moto, and against a scripted server for what moto never says."""

import asyncio
import json
from email import message_from_string, policy
from urllib.parse import quote

import boto3
import pytest
from aiohttp import web
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.session import Session
from botocore.validate import validate_parameters
from moto.core import DEFAULT_ACCOUNT_ID
from moto.ses.models import ses_backends
from moto.sns.models import Subscription, sns_backends

from agents.providers.base import (
    BadCredentials,
    DeliveryReport,
    InDoubt,
    RetryLater,
    Throttled,
    Undeliverable,
    Webhook,
)
from tests.support.fakes import FakeSesTopic
from tests.support.fakes.clients import EMAIL, PHONE, failure, message
from tests.support.fakes.server import LoopbackServer

REGION = "us-east-1"
SNS = {"kind": "sns", "region": REGION}
SES = {"kind": "ses", "region": REGION, "sender": "Belfry <no-reply@example.com>"}
UNVERIFIED = "Email address is not verified. These failed the check in region US-EAST-1: "
SEND_EMAIL = Session().get_service_model("sesv2").operation_model("SendEmail").input_shape


def decoded(subject):
    return message_from_string(f"Subject: {subject}", policy=policy.default)["Subject"]


class ScriptedAws(LoopbackServer):
    async def handle(self, request):
        self.requests.append((request, await request.read()))
        return web.Response(**self.reply)


@pytest.fixture
def aws():
    with ScriptedAws() as server:
        server.requests, server.reply = [], {"text": '{"MessageId": "ses-1"}'}
        yield server


async def test_sns_sends_an_sms(connect, moto):
    provider = connect(SNS, base_url=moto, sender="Belfry")
    message_id = await provider.send(message(PHONE, "D'Arc & <Co> +1 Ж"))
    backend = sns_backends[DEFAULT_ACCOUNT_ID][REGION]
    assert "accepted" in await provider.check()
    assert backend.sms_messages == {message_id: (PHONE, "D'Arc & <Co> +1 Ж")}
    assert await failure(provider.send(message("0x"))) == (Undeliverable, "InvalidParameter")


async def test_ses_sends_once_its_sender_is_verified(connect, moto):
    with FakeSesTopic(moto) as topic:
        provider = connect(topic.settings)
        mail = message(EMAIL, title="Привет", html="<p>Hi</p>")
        assert await failure(provider.send(mail)) == (BadCredentials, "IdentityNotVerified")
        ses = boto3.client("sesv2", REGION, endpoint_url=moto)
        ses.create_email_identity(EmailIdentity="example.com")
        message_id = await provider.send(mail)
    (sent,) = ses_backends[DEFAULT_ACCOUNT_ID][REGION].sent_messages
    assert (sent.id, sent.destinations) == (message_id, {"ToAddresses": [EMAIL]})
    assert (decoded(sent.subject), sent.body) == ("Привет", "<p>Hi</p>")


@pytest.mark.parametrize("title", ["Hi", "=?utf-8?q?a?=", "Привет 🔔 " * 30 + "!"])
@pytest.mark.parametrize("url", [None, "https://belfry.example/u/" + "t" * 880])
@pytest.mark.parametrize("html", [None, '<p class="a">Zoë 🔔</p>\n' * 3000], ids=["plain", "html"])
async def test_ses_is_given_each_part_as_its_api_describes(connect, aws, title, url, html):
    mail = message(EMAIL, "Zoë\n.", title, html, unsubscribe_url=url)
    await connect(SES, base_url=aws.url).send(mail)
    sent = json.loads(aws.requests[0][1])
    validate_parameters(sent, SEND_EMAIL)
    content = sent["Content"]["Simple"]
    subject = content["Subject"]["Data"]
    assert (subject.isascii(), subject.isprintable(), decoded(subject)) == (True, True, title)
    texts = {"Text": "Zoë\n."} | ({"Html": html} if html else {})
    assert content["Body"] == {k: {"Data": text, "Charset": "UTF-8"} for k, text in texts.items()}
    headers = [f"{each['Name']}: {each['Value']}" for each in content.get("Headers", [])]
    one_click = [f"List-Unsubscribe: <{url}>", "List-Unsubscribe-Post: List-Unsubscribe=One-Click"]
    assert headers == (one_click if url else [])


async def test_an_event_signed_by_moto_is_accepted(connect):
    backend = sns_backends[DEFAULT_ACCOUNT_ID][REGION]
    with FakeSesTopic() as topic:
        ours = topic.event("Delivery", EMAIL, "delivery-1")
        subscription = Subscription(
            DEFAULT_ACCOUNT_ID, backend.create_topic("ses-events"), topic.url, "http"
        )
        theirs = subscription.get_post_data(ours["Message"], "id-1", None)
        # The certificate's URL is not signed, so it can be moved to loopback.
        topic.certificate = backend._message_public_keys[
            theirs["SigningCertURL"].rpartition("/")[2]
        ].decode()
        body = json.dumps(theirs | {"SigningCertURL": ours["SigningCertURL"]}).encode()
        reports = await connect(topic.settings).read_webhook(Webhook("", {}, body))
    assert reports == [DeliveryReport("delivery-1", 1, "ses-1", "delivered")]


@pytest.mark.parametrize("path", ["", "/behind a/gateway"])
async def test_each_signature_covers_its_request_as_it_arrives(connect, aws, monkeypatch, path):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "session")
    aws.reply = {"text": '{"MessageId": "ses-1", "SendingEnabled": true}'}
    provider = connect(SES, base_url=aws.url + quote(path))
    for text in ("One", "Two"):
        await provider.send(message(EMAIL, text))
    await provider.check()
    names = ["content-type", "host", "x-amz-date", "x-amz-security-token"]
    signer = SigV4Auth(Credentials("testing", "testing", "session"), "ses", REGION)
    for request, body in aws.requests:
        headers = {name: request.headers[name] for name in names}
        arrived = AWSRequest(request.method, str(request.url), headers, body)
        arrived.context["timestamp"] = request.headers["x-amz-date"]
        text = signer.string_to_sign(arrived, signer.canonical_request(arrived))
        assert request.headers["Authorization"] == (
            f"AWS4-HMAC-SHA256 Credential={signer.scope(arrived)}, "
            f"SignedHeaders={';'.join(names)}, Signature={signer.signature(text, arrived)}"
        )


async def test_a_signature_carries_the_current_time(connect, aws):
    provider = connect(SES, base_url=aws.url)
    await provider.send(message(EMAIL))
    await asyncio.sleep(1)
    await provider.send(message(EMAIL))
    first, second = (request.headers["x-amz-date"] for request, _ in aws.requests)
    assert first < second


async def test_ses_labels_each_attempt(connect, aws):
    await connect(SES, base_url=aws.url, configuration_set="belfry").send(message(EMAIL))
    sent = json.loads(aws.requests[0][1])
    tags = {tag["Name"]: tag["Value"] for tag in sent["EmailTags"]}
    assert tags == {"belfry_delivery": "delivery-1", "belfry_attempt": "2"}
    assert sent["ConfigurationSetName"] == "belfry"


async def test_sns_marks_only_transactional_messages_as_such(connect, aws):
    aws.reply = {"text": "<MessageId>sns-1</MessageId>"}
    provider = connect(SNS, base_url=aws.url)
    for priority in ("transactional", "marketing"):
        await provider.send(message(PHONE, priority=priority))
    assert b"=Transactional" in aws.requests[0][1]
    assert b"=Promotional" in aws.requests[1][1]


@pytest.mark.parametrize(
    ("status", "reason", "text", "kind"),
    [
        (429, "TooManyRequestsException", "", Throttled),
        (400, "SendingPausedException:urn", "", BadCredentials),
        (403, "UnrecognizedClientException", "", BadCredentials),
        (400, "MessageRejected", UNVERIFIED + f"example.com, {EMAIL}", BadCredentials),
        (400, "MessageRejected", UNVERIFIED + EMAIL, Undeliverable),
        (400, "MessageRejected", "Contains a virus", Undeliverable),
        (500, "InternalFailure", "", RetryLater),
        (200, "", "Not SES", InDoubt),
    ],
)
async def test_ses_errors(connect, aws, status, reason, text, kind):
    body = json.dumps({"message": text})
    aws.reply = {"status": status, "headers": {"X-Amzn-ErrorType": reason}, "text": body}
    provider = connect(SES, base_url=aws.url)
    assert ((await failure(provider.send(message(EMAIL))))[0], len(aws.requests)) == (kind, 1)


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [
        (400, "Throttling", Throttled),
        (403, "AuthorizationError", BadCredentials),
        (500, "InternalError", RetryLater),
    ],
)
async def test_sns_errors(connect, aws, status, code, kind):
    aws.reply = {"status": status, "text": f"<Error><Code>{code}</Code></Error>"}
    provider = connect(SNS, base_url=aws.url)
    assert await failure(provider.send(message(PHONE))) == (kind, code)
    assert await failure(provider.check()) == (kind, code)
    assert len(aws.requests) == 2


async def test_the_ses_check_reads_the_account(connect, aws):
    provider = connect(SES, base_url=aws.url)
    aws.reply = {"text": '{"SendingEnabled": true, "ProductionAccessEnabled": false}'}
    assert "sandbox" in await provider.check()
    aws.reply = {"text": '{"SendingEnabled": false}'}
    assert await failure(provider.check()) == (BadCredentials, "SendingPausedException")
    assert {(r.method, r.path) for r, _ in aws.requests} == {("GET", "/v2/email/account")}


async def test_missing_credentials_can_be_supplied_without_a_restart(connect, aws, monkeypatch):
    provider = connect(SES, base_url=aws.url)
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert await failure(provider.send(message(EMAIL))) == (
        BadCredentials,
        "PartialCredentialsError",
    )
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
    assert await provider.send(message(EMAIL)) == "ses-1"
