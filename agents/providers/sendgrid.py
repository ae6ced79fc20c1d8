"""Twilio SendGrid's Mail Send API, and its signed event webhook."""

from base64 import b64decode, b64encode
from contextlib import suppress
from typing import Any

import msgspec
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_der_public_key
from msgspec import Struct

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
from agents.providers.transport.replies import accepted_as, refusal
from schemas.errors import Invalid
from schemas.providers import SendgridSettings
from schemas.times import SECOND_MS
from schemas.wire import parse_json

_SIGNATURE = "X-Twilio-Email-Event-Webhook-Signature"
_TIMESTAMP = "X-Twilio-Email-Event-Webhook-Timestamp"
_PROGRESS: dict[str, Result] = {
    "processed": "sent",
    "delivered": "delivered",
    "open": "opened",
    "click": "clicked",
}
# Why SendGrid dropped a message without trying: the address is on one of its own lists.
_DROPPED: dict[str, tuple[type[DeliveryError], str]] = {
    "Bounced Address": (DeadAddress, "dropped.bounced"),
    "Spam Reporting Address": (OptedOut, "dropped.spam_report"),
    "Unsubscribed Address": (Unsubscribed, "dropped.unsubscribed"),
}
_OF_ADDRESS: dict[str, AddressEvent] = {
    "bounce": "bounce",
    "spamreport": "complaint",
    "unsubscribe": "unsubscribe",
    "group_unsubscribe": "unsubscribe",
    "group_resubscribe": "resubscribe",
}
# A tracked link goes by way of SendGrid, which would then hold the secret in it.
_UNTRACKED = {"click_tracking": {"enable": False, "enable_text": False}}


class _Event(Struct):
    event: str
    email: str = ""
    timestamp: int = 0
    type: str = "bounce"
    reason: str = ""
    sg_message_id: str = ""
    sg_event_id: str = ""
    asm_group_id: int | str | None = None
    sg_machine_open: bool = False


class _Scopes(Struct):
    scopes: list[str]


class Sendgrid(HttpProvider):
    batches_events = True

    def __init__(self, settings: SendgridSettings, webhook_url: str | None) -> None:
        self._sender = _person(*named_mailbox(settings.sender, "sender"))
        self._public_key = _public_key(settings.webhook_key) if settings.webhook_key else None
        self.sends_receipts = bool(self._public_key)
        base_url = settings.base_url or "https://api.sendgrid.com"
        self._send_url = endpoint(base_url, "/v3/mail/send")
        self._scopes_url = endpoint(base_url, "/v3/scopes")
        api_key = header_value(settings.api_key, "api_key")
        headers = {"Authorization": f"Bearer {api_key}", "Content-Type": JSON}
        super().__init__(settings, headers)

    async def send(self, message: Message) -> str:
        reply = await self._call("POST", self._send_url, large_json(self._request(message)))
        if reply.ok:
            return accepted_as(reply.headers.get("x-message-id"))
        if reply.status == 403 and b"Sender Identity" in reply.body:
            raise sender_refused(message, "sender_not_verified")
        raise refusal(reply, None, {})

    async def check(self) -> str:
        reply = await self._call("GET", self._scopes_url)
        if not reply.ok:
            raise refusal(reply, None, {})
        if "mail.send" not in (reply.read(_Scopes) or _Scopes([])).scopes:
            raise BadCredentials("no_mail_send_scope")
        return "SendGrid accepted the key, which may send mail."

    async def read_webhook(self, webhook: Webhook) -> list[DeliveryReport | AddressReport]:
        if not self._public_key:
            raise Unverified("Set webhook_key to accept this provider's events")
        try:
            signed = webhook.headers.get(_TIMESTAMP, "").encode() + webhook.body
            signature = b64decode(webhook.headers.get(_SIGNATURE, ""))
            self._public_key.verify(signature, signed, ec.ECDSA(SHA256()))
        except InvalidSignature, ValueError:
            raise Unverified(f"{_SIGNATURE} is missing or wrong") from None
        reports: list[DeliveryReport | AddressReport] = []
        for fields in parse_json(webhook.body, list[Any]):
            # If one event refused the batch, SendGrid would retry it for a day, and then drop all.
            with suppress(msgspec.ValidationError, Invalid):
                reports += _reports(msgspec.convert(fields, _Event, strict=False), fields)
        return reports

    def _request(self, message: Message) -> dict[str, object]:
        content = [{"type": "text/plain", "value": message.content.body}]
        if message.content.html:
            content.append({"type": "text/html", "value": message.content.html})
        request: dict[str, object] = {
            "personalizations": [{"to": [{"email": mailbox(message.address)}]}],
            "from": _person(*named_mailbox(message.sender)) if message.sender else self._sender,
            "subject": subject_line(message),
            "content": content,
            "custom_args": dict(attempt_labels(message)),
        }
        if message.reply_to:
            request["reply_to"] = _person(*named_mailbox(message.reply_to))
        if headers := unsubscribe_headers(message):
            request["headers"] = headers
        if message.attachments:
            request["attachments"] = [
                {
                    "filename": f.name,
                    "type": f.content_type.partition(";")[0],  # It refuses parameters.
                    "content": b64encode(f.content).decode(),
                }
                for f in message.attachments
            ]
        if message.priority == "transactional":  # Or an unsubscribe would stop a password reset.
            request["mail_settings"] = {"bypass_unsubscribe_management": {"enable": True}}
        if message.sensitive:
            request["tracking_settings"] = _UNTRACKED
        return request


def _person(name: str, address: str) -> dict[str, str]:
    return {"email": address, "name": name} if name else {"email": address}


def _public_key(text: str) -> ec.EllipticCurvePublicKey:
    with suppress(ValueError, UnsupportedAlgorithm):
        if isinstance(key := load_der_public_key(b64decode(text)), ec.EllipticCurvePublicKey):
            return key
    raise Invalid("must be the verification key that SendGrid shows, in base64", "webhook_key")


def _reports(event: _Event, fields: dict[str, Any]) -> list[DeliveryReport | AddressReport]:
    reports: list[DeliveryReport | AddressReport] = []
    if (news := _OF_ADDRESS.get(event.event)) and (news != "bounce" or event.type == "bounce"):
        group = str(event.asm_group_id) if event.event.startswith("group_") else ""
        at_ms = event.timestamp * SECOND_MS or None
        reports.append(AddressReport(event.email, news, at_ms, event.sg_event_id, group))
    if outcome := _outcome(event):
        labels = {name: str(value) for name, value in fields.items()}
        # An event's id is the one in the reply, then a dot and more.
        reports += report_for(labels, event.sg_message_id.partition(".")[0] or None, outcome)
    return reports


def _outcome(event: _Event) -> Result | None:
    match event.event:
        case "bounce" if event.type == "bounce":
            return DeadAddress("bounce")
        case "bounce":
            return Undeliverable("blocked")
        case "dropped":
            kind, code = _DROPPED.get(event.reason, (Undeliverable, "dropped"))
            return kind(code)
        case "open" if event.sg_machine_open:  # Apple's servers fetch every picture.
            return "delivered"
    return _PROGRESS.get(event.event)
