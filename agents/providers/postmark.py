"""Postmark's Email API, and its webhooks, which it authenticates with a password."""

import hmac
from base64 import b64decode, b64encode
from contextlib import suppress
from datetime import datetime
from email.utils import quote
from typing import Any

from msgspec import Struct, field

from agents.providers.base import (
    AddressEvent,
    AddressReport,
    BadCredentials,
    DeadAddress,
    DeliveryError,
    DeliveryReport,
    Message,
    OptedOut,
    Result,
    Undeliverable,
    Unsubscribed,
    Unverified,
    Webhook,
    sender_refused,
)
from agents.providers.labels import attempt_labels, report_for
from agents.providers.mime import mailbox, named_mailbox, subject_line, unsubscribe_headers
from agents.providers.transport.credentials import header_value
from agents.providers.transport.http import JSON, HttpProvider, endpoint, large_json
from agents.providers.transport.replies import ErrorClasses, Reply, accepted_as, code_for, refusal
from schemas.providers import PostmarkSettings
from schemas.times import epoch_ms
from schemas.wire import parse_json

_INACTIVE_RECIPIENT = "406"
_SENDER_NOT_CONFIRMED = ("400", "401")
_CLASSES: ErrorClasses = dict.fromkeys(
    ["10", "405", "412", "413", "422", "1235", "1236", "1480"],
    BadCredentials,
)
_PROGRESS: dict[str, Result] = {"Delivery": "delivered", "Open": "opened", "Click": "clicked"}
_DEAD = {"HardBounce", "BadEmailAddress"}
# Why an address is on a stream's suppression list. The only other reason is an unsubscribe.
_LISTED: dict[str | None, tuple[AddressEvent, type[DeliveryError]]] = {
    "HardBounce": ("bounce", DeadAddress),
    "SpamComplaint": ("complaint", OptedOut),
}
_UNSUBSCRIBED: tuple[AddressEvent, type[DeliveryError]] = "unsubscribe", Unsubscribed
# Postmark calls these bounces, though the mail has arrived or is still on its way.
_NOT_FAILURES = {
    *("Transient", "AutoResponder", "AddressChange", "ChallengeVerification"),
    *("Subscribe", "Unsubscribe", "OpenRelayTest", "SpamComplaint"),
}


class _Answer(Struct, rename="pascal"):
    error_code: int = 0
    message_id: str = field(default="", name="MessageID")


class _Event(Struct, rename="pascal"):
    record_type: str
    message_id: str | None = field(default=None, name="MessageID")
    metadata: dict[str, Any] | None = None
    type: str = ""
    email: str = ""
    bounced_at: datetime | None = None
    # Of a subscription change.
    recipient: str = ""
    message_stream: str | None = None
    changed_at: datetime | None = None
    suppress_sending: bool | None = None
    suppression_reason: str | None = None


class _Suppression(Struct, rename="pascal"):
    email_address: str
    suppression_reason: str


class _Suppressions(Struct, rename="pascal"):
    suppressions: list[_Suppression] = []


class Postmark(HttpProvider):
    def __init__(self, settings: PostmarkSettings, webhook_url: str | None) -> None:
        self._settings = settings
        self._sender = _person(*named_mailbox(settings.sender, "sender"))
        self.sends_receipts = bool(settings.webhook_secret)
        base_url = settings.base_url or "https://api.postmarkapp.com"
        self._send_url = endpoint(base_url, "/email")
        self._server_url = endpoint(base_url, "/server")
        dump = f"/message-streams/{settings.marketing_stream}/suppressions/dump"
        self._suppressions_url = endpoint(base_url, dump)
        token = header_value(settings.server_token, "server_token")
        headers = {"X-Postmark-Server-Token": token, "Content-Type": JSON, "Accept": JSON}
        super().__init__(settings, headers)

    async def send(self, message: Message) -> str:
        reply = await self._call("POST", self._send_url, large_json(self._request(message)))
        answer = reply.read(_Answer) or _Answer()
        if reply.ok and not answer.error_code:
            return accepted_as(answer.message_id)
        error = _classify(reply)
        if error.code in _SENDER_NOT_CONFIRMED:
            raise sender_refused(message, error.code)
        if error.code != _INACTIVE_RECIPIENT:
            raise error
        if message.priority != "marketing":
            raise DeadAddress(error.code)
        raise (await self._why_inactive(mailbox(message.address)))(error.code)

    async def check(self) -> str:
        reply = await self._call("GET", self._server_url)
        if not reply.ok:
            raise _classify(reply)
        return "Postmark accepted the server token."

    async def read_webhook(self, webhook: Webhook) -> list[DeliveryReport | AddressReport]:
        if not (secret := self._settings.webhook_secret):
            raise Unverified("Set webhook_secret to accept this provider's events")
        if not hmac.compare_digest(_password(webhook), secret.reveal().encode()):
            raise Unverified("The password in Authorization is missing or wrong")
        event: _Event = parse_json(webhook.body, _Event)
        if event.record_type == "SubscriptionChange" and event.suppress_sending is not None:
            return [self._subscription_change(event)]
        reports: list[DeliveryReport | AddressReport] = []
        at_ms = epoch_ms(event.bounced_at) if event.bounced_at else None
        if "SpamComplaint" in (event.record_type, event.type):
            reports.append(AddressReport(event.email, "complaint", at_ms))
        elif event.record_type == "Bounce" and event.type in _DEAD:
            reports.append(AddressReport(event.email, "bounce", at_ms))
        if outcome := _outcome(event):
            labels = {name: str(value) for name, value in (event.metadata or {}).items()}
            reports += report_for(labels, event.message_id, outcome)
        return reports

    async def _why_inactive(self, address: str) -> type[DeliveryError]:
        """The refusal does not say. Whatever the reason, the address must get no more marketing."""
        with suppress(DeliveryError):
            reply = await self._call("GET", self._suppressions_url.with_query(EmailAddress=address))
            for each in (reply.read(_Suppressions) or _Suppressions()).suppressions:
                if each.email_address.lower() == address.lower():
                    return _LISTED.get(each.suppression_reason, _UNSUBSCRIBED)[1]
        return Unsubscribed

    def _subscription_change(self, event: _Event) -> AddressReport:
        news = _LISTED.get(event.suppression_reason, _UNSUBSCRIBED)[0]
        at_ms = epoch_ms(event.changed_at) if event.changed_at else None
        report = AddressReport(
            event.recipient, news if event.suppress_sending else "resubscribe", at_ms
        )
        if event.message_stream not in (None, self._settings.marketing_stream):
            report.mailing_list = str(event.message_stream)
        if at_ms:
            report.id = f"{report.event} {report.mailing_list} {at_ms}"
        return report

    def _request(self, message: Message) -> dict[str, object]:
        settings, is_marketing = self._settings, message.priority == "marketing"
        request: dict[str, object] = {
            "From": _person(*named_mailbox(message.sender)) if message.sender else self._sender,
            "To": mailbox(message.address),
            "Subject": subject_line(message),
            "TextBody": message.content.body,
            "MessageStream": settings.marketing_stream if is_marketing else settings.stream,
            "Metadata": dict(attempt_labels(message)),
        }
        if message.content.html:
            request["HtmlBody"] = message.content.html
        if message.reply_to:
            request["ReplyTo"] = _person(*named_mailbox(message.reply_to))
        if headers := unsubscribe_headers(message):
            request["Headers"] = [{"Name": name, "Value": text} for name, text in headers.items()]
        if message.attachments:
            request["Attachments"] = [
                {
                    "Name": f.name,
                    "ContentType": f.content_type,
                    "Content": b64encode(f.content).decode(),
                }
                for f in message.attachments
            ]
        if message.sensitive:  # A tracked link would leave its secret with Postmark.
            request["TrackLinks"] = "None"
        return request


def _person(name: str, address: str) -> str:
    """Postmark encodes the name itself. Unquoted, a comma in it would start another address."""
    return f'"{quote(name)}" <{address}>' if name else address


def _classify(reply: Reply) -> DeliveryError:
    code = (reply.read(_Answer) or _Answer()).error_code
    return refusal(reply, str(code) if code else None, _CLASSES)


def _password(webhook: Webhook) -> bytes:
    scheme, _, login = webhook.headers.get("Authorization", "").partition(" ")
    try:
        return b64decode(login).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        return b""


def _outcome(event: _Event) -> Result | None:
    if event.record_type != "Bounce":
        return _PROGRESS.get(event.record_type)
    if event.type in _NOT_FAILURES:
        return None
    return (DeadAddress if event.type in _DEAD else Undeliverable)(code_for(event.type, "Bounce"))
