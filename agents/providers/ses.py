"""Email through Amazon SES v2, and its events, which arrive through SNS."""

from base64 import b64encode
from datetime import datetime
from typing import Literal

from msgspec import Struct

from agents.providers.base import (
    AddressReport,
    BadCredentials,
    DeadAddress,
    DeliveryError,
    DeliveryReport,
    Message,
    Result,
    Throttled,
    Undeliverable,
    Webhook,
    sender_refused,
)
from agents.providers.labels import attempt_labels, report_for
from agents.providers.mime import (
    Composer,
    composer_for,
    mailbox,
    split_address,
    subject,
    unfolded,
    unsubscribe_headers,
)
from agents.providers.subscription import Subscription
from agents.providers.transport.aws import COMMON_CLASSES, AwsProvider, aws_url
from agents.providers.transport.http import JSON, endpoint, large_json
from agents.providers.transport.replies import ErrorClasses, Reply, accepted_as, code_for, refusal
from schemas.errors import Invalid
from schemas.providers import SesSettings
from schemas.times import epoch_ms
from schemas.wire import parse_json

_CLASSES: ErrorClasses = {
    **COMMON_CLASSES,
    "TooManyRequestsException": Throttled,
    "LimitExceededException": Throttled,
    "AccountSuspendedException": BadCredentials,
    "SendingPausedException": BadCredentials,
    "MailFromDomainNotVerifiedException": BadCredentials,
    "NotFoundException": BadCredentials,
}
# SES publishes this sentence, and not an event, when the topic is attached to it.
_GREETING = "Successfully validated SNS topic"


class _Answer(Struct, rename="pascal"):
    message_id: str = ""


class _Account(Struct, rename="pascal"):
    sending_enabled: bool
    production_access_enabled: bool = False


class _Recipient(Struct, rename="camel"):
    email_address: str


class _Feedback(Struct, rename="camel"):
    """A bounce or a complaint."""

    timestamp: datetime | None = None
    bounce_type: str = ""
    bounce_sub_type: str | None = None
    bounced_recipients: list[_Recipient] = []
    complaint_feedback_type: str | None = None
    complained_recipients: list[_Recipient] = []


class _Mail(Struct, rename="camel"):
    message_id: str | None = None
    tags: dict[str, list[str]] = {}


class _Event(Struct, rename="camel"):
    mail: _Mail | None = None
    event_type: str = ""
    notification_type: str = ""  # Its name in the notices of an identity, which carry no tags.
    bounce: _Feedback | None = None
    complaint: _Feedback | None = None


class Ses(AwsProvider):
    def __init__(self, settings: SesSettings, webhook_url: str | None) -> None:
        self.sends_receipts = bool(settings.configuration_set and settings.topic_arn)
        self._composer = Composer(settings.sender)
        self._fixed_fields: dict[str, object] = {}
        if settings.configuration_set:
            self._fixed_fields["ConfigurationSetName"] = settings.configuration_set
        base_url = settings.base_url or aws_url("email", settings.region)
        self._send_url = endpoint(base_url, "/v2/email/outbound-emails")
        self._account_url = endpoint(base_url, "/v2/email/account")
        super().__init__(settings, JSON)
        self._subscription = Subscription(settings, self._http)

    async def send(self, message: Message) -> str:
        recipient = mailbox(message.address)
        composer = self._composer.for_message(message)
        request = {
            "FromEmailAddress": composer.sender,
            **self._fixed_fields,
            "Destination": {"ToAddresses": [recipient]},
            "Content": {"Simple": _simple_content(message)},
            "EmailTags": [{"Name": k, "Value": v} for k, v in attempt_labels(message)],
        }
        if message.attachments:  # SES does not say how it would write a name that is not ASCII.
            mail = composer.compose(message, recipient)
            request["Content"] = {"Raw": {"Data": b64encode(mail).decode()}}
        elif message.reply_to:
            request["ReplyToAddresses"] = [composer_for(message.reply_to).sender]
        reply = await self._call("POST", self._send_url, large_json(request))
        if reply.ok:
            return accepted_as((reply.read(_Answer) or _Answer()).message_id)
        error = _classify(reply)
        if error.code == "MessageRejected" and _blames_sender(reply, composer.address, recipient):
            raise sender_refused(message, "IdentityNotVerified")
        if error.code == "MailFromDomainNotVerifiedException":
            raise sender_refused(message, error.code)
        raise error

    async def check(self) -> str:
        reply = await self._call("GET", self._account_url)
        if not reply.ok:
            raise _classify(reply)
        if not (account := reply.read(_Account)):
            raise BadCredentials("unreadable_reply")
        if not account.sending_enabled:
            raise BadCredentials("SendingPausedException")
        if not account.production_access_enabled:
            return "SES accepted the AWS credentials. Its sandbox reaches verified addresses only."
        return "SES accepted the AWS credentials."

    async def read_webhook(self, webhook: Webhook) -> list[DeliveryReport | AddressReport]:
        published = await self._subscription.receive(webhook.body)
        if published is None or published.startswith(_GREETING):
            return []
        event: _Event = parse_json(published.encode(), _Event)
        return [*_delivery_reports(event), *_address_reports(event)]


def _blames_sender(reply: Reply, sender: str, recipient: str) -> bool:
    text = reply.body.decode(errors="replace").lower()
    # SES's sandbox refuses unverified recipients too, and one must not pause all the rest.
    if f': {recipient.lower()}"' in text:
        return False
    return "not verified" in text or sender.lower() in text


def _simple_content(message: Message) -> dict[str, object]:
    """The parts for SES to assemble. A raw mail would have to be encoded twice, and is larger."""
    texts = {"Text": message.content.body}
    if message.content.html:
        texts["Html"] = message.content.html
    content: dict[str, object] = {
        "Subject": {"Data": unfolded(subject(message))},
        "Body": {part: {"Data": text, "Charset": "UTF-8"} for part, text in texts.items()},
    }
    if headers := unsubscribe_headers(message):
        content["Headers"] = [{"Name": name, "Value": value} for name, value in headers.items()]
    return content


def _classify(reply: Reply) -> DeliveryError:
    return refusal(reply, reply.headers.get("x-amzn-errortype", "").partition(":")[0], _CLASSES)


def _delivery_reports(event: _Event) -> list[DeliveryReport]:
    outcome = _outcome(event)
    if not (outcome and event.mail):
        return []
    labels = {name: values[0] for name, values in event.mail.tags.items() if values}
    return report_for(labels, event.mail.message_id, outcome)


def _outcome(event: _Event) -> Result | None:
    match event.event_type or event.notification_type:
        case "Send":
            return "sent"
        case "Delivery":
            return "delivered"
        case "Reject":
            return Undeliverable("Reject")
        case "Bounce" if bounce := event.bounce:
            code = code_for(f"{bounce.bounce_type}.{bounce.bounce_sub_type or 'General'}", "Bounce")
            # SES reports a transient bounce only once it has given up retrying.
            return DeadAddress(code) if bounce.bounce_type == "Permanent" else Undeliverable(code)
        case "Bounce":
            raise Invalid("is required", "bounce")
        case "":
            raise Invalid("is required", "eventType")
    return None


def _address_reports(event: _Event) -> list[AddressReport]:
    if (bounce := event.bounce) and bounce.bounce_type == "Permanent":
        return _each(bounce.bounced_recipients, "bounce", bounce.timestamp)
    if (complaint := event.complaint) and complaint.complaint_feedback_type != "not-spam":
        return _each(complaint.complained_recipients, "complaint", complaint.timestamp)
    return []


def _each(
    recipients: list[_Recipient], event: Literal["bounce", "complaint"], at: datetime | None
) -> list[AddressReport]:
    addresses = (split_address(recipient.email_address)[1] for recipient in recipients)
    return [AddressReport(a, event, epoch_ms(at) if at else None) for a in addresses if a]
