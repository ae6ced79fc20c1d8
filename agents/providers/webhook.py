"""Posts JSON to a user's endpoint, signed as Standard Webhooks specifies."""

import hmac
from base64 import b64decode, b64encode
from contextlib import suppress

import msgspec

from agents.providers.base import DeadAddress, Message, RetryLater
from agents.providers.transport.endpoints import EndpointProvider, endpoint_refusal
from agents.providers.transport.http import JSON
from schemas.providers import WebhookSettings
from schemas.times import SECOND_MS, now_ms


class Webhook(EndpointProvider):
    def __init__(self, settings: WebhookSettings, webhook_url: str | None) -> None:
        super().__init__(settings, webhook_url)

    async def send(self, message: Message) -> str:
        assert message.secret, "An endpoint of this channel cannot be added without one"
        body, at_s = _payload(message), now_ms() // SECOND_MS
        signed = f"{message.delivery_id}.{at_s}.".encode() + body
        signatures = (hmac.digest(key, signed, "sha256") for key in _keys(message.secret.reveal()))
        headers = {
            "Content-Type": JSON,
            "webhook-id": message.delivery_id,
            "webhook-timestamp": str(at_s),
            "webhook-signature": " ".join(f"v1,{b64encode(each).decode()}" for each in signatures),
        }
        reply = await self._client.post(message.address, headers, body)
        if reply.ok:
            return message.delivery_id
        error = endpoint_refusal(reply)
        # The specification retries all but 410: a receiver drops a repeat by its `webhook-id`.
        raise error if isinstance(error, DeadAddress | RetryLater) else RetryLater(error.code)


def _payload(message: Message) -> bytes:
    content = message.content
    return msgspec.json.encode(
        {
            "notificationId": message.notification_id,
            "userId": message.user_id,
            "title": content.title,
            "body": content.body,
            "url": content.url,
            "data": content.data or {},
        }
    )


def _keys(secret: str) -> list[bytes]:
    """A secret with no prefix may be meant as text or as base64, so each reading signs."""
    keys = [] if secret.startswith("whsec_") else [secret.encode()]
    digits = secret.removeprefix("whsec_").rstrip("=")
    with suppress(ValueError):
        keys.insert(0, b64decode(digits + "=" * (-len(digits) % 4), b"-_", validate=True))
    return keys
