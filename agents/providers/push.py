"""What APNs, FCM and web push messages have in common."""

from collections.abc import Callable
from hashlib import sha256

from msgspec.structs import replace

from agents.providers.base import Message
from agents.templates.characters import shorten

_LONGEST_COLLAPSE_ID = 64
_MAX_PAYLOAD_BYTES = 4096
_ELLIPSIS_BYTES = len("…".encode())


def fitted_payload(
    message: Message, encode: Callable[[Message], bytes], most: int = _MAX_PAYLOAD_BYTES
) -> bytes:
    """Encode the message within the providers' limit, if that can be done.

    The rendered content leaves room for usual ids, but a collapse key can take kilobytes. Then
    the body is cut. If that is not enough, the app gets the key's hash in place of the key.
    """
    payload = encode(message)
    if (excess := len(payload) - most) <= 0:
        return payload
    body = message.content.body
    kept = body.encode()[: -excess - _ELLIPSIS_BYTES].decode(errors="ignore")
    if kept:
        content = replace(message.content, body=shorten(body, len(kept)))
        return encode(replace(message, content=content))
    if message.collapse_key and (hashed := collapse_id(message)) != message.collapse_key:
        return fitted_payload(replace(message, collapse_key=hashed), encode, most)
    return payload


def collapse_id(message: Message) -> str:
    """The id by which a push replaces an earlier one on the device, so a repeat is harmless."""
    key = message.collapse_key or message.notification_id
    fits_a_header = key.isascii() and key.isprintable() and " " not in key
    if fits_a_header and len(key) <= _LONGEST_COLLAPSE_ID:
        return key
    return sha256(key.encode()).hexdigest()


def app_data(message: Message) -> dict[str, str]:
    """The custom keys that the app receives. They include a silent update's title and body."""
    content = message.content
    data = {**(content.data or {}), "notificationId": message.notification_id}
    if message.collapse_key:
        data["collapseKey"] = message.collapse_key
    if content.url:
        data["url"] = content.url
    if content.image:
        data["image"] = content.image
    if message.silent:
        data |= shown_text(message)
    return data


def shown_text(message: Message) -> dict[str, str]:
    title, body = message.content.title, message.content.body
    return {"title": title, "body": body} if title else {"body": body}
