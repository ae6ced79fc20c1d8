import json
import re

import pytest

from agents.providers.base import (
    AddressReport,
    DeadAddress,
    DeliveryReport,
    RetryLater,
    Undeliverable,
    Unverified,
    Webhook,
)
from agents.providers.subscription import CERTIFICATE, Subscription
from schemas.errors import Invalid
from schemas.providers import SesSettings
from tests.support.fakes import FakeSesTopic
from tests.support.fakes.clients import EMAIL, failure
from tests.support.fakes.keys import rsa_key
from tests.support.local import ROOT

AT = {"timestamp": "2027-01-01T00:00:00.000Z"}
AT_MS = 1_798_761_600_000


@pytest.fixture
def topic():
    with FakeSesTopic() as fake:
        yield fake


@pytest.fixture
async def read(connect, topic):
    provider = connect(topic.settings)
    return lambda envelope: provider.read_webhook(Webhook("", {}, json.dumps(envelope).encode()))


async def test_progress_names_its_attempt_and_the_certificate_is_fetched_once(read, topic):
    for kind, outcome in [("Send", "sent"), ("Delivery", "delivered")]:
        reports = await read(topic.event(kind, EMAIL, "delivery-1", attempt=2))
        assert reports == [DeliveryReport("delivery-1", 2, "ses-1", outcome)]
    assert len(topic.requests) == 1


async def test_a_permanent_bounce_ends_the_address(read, topic):
    delivery, address = await read(
        topic.event("Bounce", f"Sales, Ana <{EMAIL}>", "delivery-1", **AT)
    )
    assert isinstance(delivery.outcome, DeadAddress)
    assert address == AddressReport(EMAIL, "bounce", AT_MS)


async def test_a_transient_bounce_ends_only_the_message(read, topic):
    event = topic.event("Bounce", EMAIL, "d", bounceType="Transient", bounceSubType="MailboxFull")
    (report,) = await read(event)
    assert (type(report.outcome), report.outcome.code) == (Undeliverable, "Transient.MailboxFull")


async def test_a_complaint_counts_even_if_the_message_was_not_ours(read, topic):
    reports = await read(topic.event("Complaint", EMAIL, **AT))
    assert reports == [AddressReport(EMAIL, "complaint", AT_MS)]


async def test_news_that_changes_nothing(read, topic):
    for envelope in [
        topic.event("Open", EMAIL, "delivery-1"),
        topic.event("Complaint", EMAIL, complaintFeedbackType="not-spam"),
        topic.signed("Successfully validated SNS topic for Amazon SES event publishing."),
        topic.signed('{"eventType": "Click"}', version="1", Subject="SHA-1, with a subject"),
    ]:
        assert await read(envelope) == []


async def test_a_signed_message_that_is_no_event_says_why(read, topic):
    with pytest.raises(Invalid, match="eventType: is required"):
        await read(topic.signed("{}"))


async def test_a_subscription_is_confirmed(read, topic):
    assert await read(topic.confirmation()) == []
    assert "Action=ConfirmSubscription" in topic.requests[-1]


async def test_unsigned_and_altered_calls_are_refused(read, topic):
    genuine = topic.event("Complaint", EMAIL)
    for envelope in [
        json.loads(genuine["Message"]),
        genuine | {"Signature": ""},
        genuine | {"Signature": "né"},
        genuine | {"SignatureVersion": "3"},
        genuine | {"Message": genuine["Message"].replace("ana", "ben")},
        genuine | {"SigningCertURL": f"{topic.url}/missing.pem"},
        topic.signed(genuine["Message"], key=rsa_key("tls")),
        topic.signed(genuine["Message"], TopicArn=topic.arn + "-of-someone-else"),
        topic.confirmation() | {"Token": "altered"},
        [],
    ]:
        with pytest.raises(Unverified):
            await read(envelope)
    assert not any("Confirm" in path for path in topic.requests)


async def test_no_other_server_is_called(read, topic):
    with FakeSesTopic() as other:
        with pytest.raises(Unverified, match="SigningCertURL"):
            await read(other.event("Complaint", EMAIL))
        with pytest.raises(Invalid, match="SubscribeURL"):
            await read(topic.confirmation(SubscribeURL=other.confirmation()["SubscribeURL"]))
        assert other.connections == 0


@pytest.mark.parametrize(
    ("url", "trusted"),
    [
        ("https://sns.us-east-1.amazonaws.com/SimpleNotificationService-0a.pem", True),
        ("http://sns.us-east-1.amazonaws.com/a.pem", False),
        ("https://sns.eu-west-1.amazonaws.com/a.pem", False),
        ("https://sns.us-east-1.amazonaws.com.example/a.pem", False),
        ("https://sns.us-east-1.amazonaws.com@example.com/a.pem", False),
        ("https://sns.us-east-1.amazonaws.com/?a.pem", False),
    ],
)
def test_by_default_only_the_regions_own_host_is_trusted(url, trusted):
    settings = SesSettings(region="us-east-1", sender="a@example.com", topic_arn=FakeSesTopic.arn)
    subscription = Subscription(settings, http=None)
    assert subscription.trusts(url, CERTIFICATE) is trusted


async def test_a_certificate_that_cannot_be_fetched_is_worth_a_retry(connect, topic, closed_port):
    url = f"http://127.0.0.1:{closed_port}"
    body = json.dumps(topic.event("Send", EMAIL) | {"SigningCertURL": f"{url}/a.pem"}).encode()
    reading = connect(topic.settings, base_url=url).read_webhook(Webhook("", {}, body))
    assert await failure(reading) == (RetryLater, "connect_failed")


async def test_without_a_topic_arn_nothing_is_accepted(connect, topic):
    provider = connect(topic.settings, topic_arn=None)
    with pytest.raises(Unverified, match="topic_arn"):
        await provider.read_webhook(
            Webhook("", {}, json.dumps(topic.event("Send", EMAIL)).encode())
        )
    assert not provider.sends_receipts


def test_the_documented_delivery_policy_retries_for_nearly_the_hour_that_sns_allows():
    page = (ROOT / "docs" / "providers.md").read_text()
    policy = json.loads(re.search(r'{"healthyRetryPolicy".*', page)[0])["healthyRetryPolicy"]
    assert policy["numRetries"] <= 100
    assert policy["numRetries"] * policy["minDelayTarget"] > 3000
    assert policy["numRetries"] * policy["maxDelayTarget"] <= 3600


async def test_sns_hears_replies_through_its_own_topic(connect, topic):
    settings = {"kind": "sns", "region": "us-east-1", "base_url": topic.url}

    def reply(text, **fields):
        said = {"originationNumber": "+12025550101", "inboundMessageId": "m1", "messageBody": text}
        return Webhook("", {}, json.dumps(topic.signed(json.dumps(said), **fields)).encode())

    provider = connect(settings, topic_arn=topic.arn)
    for text, event in (("Stop.", "stop"), ("START", "start")):
        expected = AddressReport("+12025550101", event, id="m1")
        assert await provider.read_webhook(reply(text)) == [expected]
    assert await provider.read_webhook(reply("Stop by at five")) == []
    with pytest.raises(Unverified, match="TopicArn"):
        await provider.read_webhook(reply("STOP", TopicArn=f"{topic.arn}-other"))
    with pytest.raises(Unverified, match="topic_arn"):
        await connect(settings).read_webhook(reply("STOP"))
