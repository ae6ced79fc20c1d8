"""Web Push (RFC 8030), encrypted as in RFC 8291, and authorised with VAPID (RFC 8292)."""

import os
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256

import jwt
import msgspec
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from agents.providers.base import DeadAddress, Message, Undeliverable
from agents.providers.push import app_data, collapse_id, fitted_payload, shown_text
from agents.providers.transport.credentials import private_key, read_key_file
from agents.providers.transport.endpoints import EndpointProvider, endpoint_refusal, split_url
from schemas.endpoints import PushKeys
from schemas.errors import Invalid
from schemas.providers import WebpushSettings
from schemas.times import DAY_MS, HOUR_MS, SECOND_MS, now_ms

_CURVE = ec.SECP256R1()
_RECORD_BYTES = 4096
_MAX_PAYLOAD_BYTES = 3993  # What is left of a record after its header, delimiter and tag.
_LONGEST_TTL_MS = 28 * DAY_MS
# A token lasts for two of these, since services refuse one that is good for over a day.
_TOKEN_PERIOD_MS = 6 * HOUR_MS


class Webpush(EndpointProvider):
    platform = "web"
    collapses = True

    def __init__(self, settings: WebpushSettings, webhook_url: str | None) -> None:
        key = _vapid_key(settings)
        self._key, self._public_key = jwt.Key.load(key, "ES256"), _text(_point(key))
        self._subject = settings.subject
        self._authorization = lru_cache(1024)(self._sign)
        super().__init__(settings, webhook_url)

    async def send(self, message: Message) -> str:
        if not message.keys:
            raise Undeliverable("unusable_keys")
        url, at_ms = split_url(message.address)[0], now_ms()
        origin = f"{url.scheme}://{url.host_port_subcomponent}"
        headers = {
            "Authorization": self._authorization(origin, at_ms // _TOKEN_PERIOD_MS),
            "Content-Encoding": "aes128gcm",
            "Content-Type": "application/octet-stream",
            "TTL": str(min(max(message.deadline_ms - at_ms, 0), _LONGEST_TTL_MS) // SECOND_MS),
            "Urgency": "high" if message.priority == "transactional" else "normal",
            # The push service can read this header, and allows it 32 characters.
            "Topic": _text(sha256(collapse_id(message).encode()).digest()[:24]),
        }
        body = _encrypt(fitted_payload(message, _payload, _MAX_PAYLOAD_BYTES), message.keys)
        reply = await self._client.post(message.address, headers, body)
        if reply.ok:
            return message.delivery_id  # The service's id is a URL that can cancel the message.
        raise DeadAddress("http_404") if reply.status == 404 else endpoint_refusal(reply)

    async def check(self) -> str:
        return f"Pages must subscribe with the applicationServerKey {self._public_key}."

    def _sign(self, origin: str, period: int) -> str:
        expires_s = (period + 2) * _TOKEN_PERIOD_MS // SECOND_MS
        claims = {"aud": origin, "exp": expires_s, "sub": self._subject}
        return f"vapid t={jwt.encode(claims, self._key, 'ES256')}, k={self._public_key}"


def _payload(message: Message) -> bytes:
    """Its fields are the options of `showNotification`."""
    options = {**shown_text(message), "tag": collapse_id(message), "data": app_data(message)}
    if message.content.image:
        options["image"] = message.content.image
    return msgspec.json.encode(options)


def _encrypt(payload: bytes, keys: PushKeys) -> bytes:
    """One `aes128gcm` record, with a new key and salt."""
    their_point, salt = _bytes(keys.p256dh), os.urandom(16)
    own_key = ec.generate_private_key(_CURVE)
    try:
        their_key = ec.EllipticCurvePublicKey.from_encoded_point(_CURVE, their_point)
    except ValueError:
        raise Undeliverable("unusable_keys") from None
    own_point = _point(own_key)
    context = b"WebPush: info\0" + their_point + own_point
    shared = own_key.exchange(ec.ECDH(), their_key)
    material = HKDF(SHA256(), 32, _bytes(keys.auth), context).derive(shared)
    key = HKDF(SHA256(), 16, salt, b"Content-Encoding: aes128gcm\0").derive(material)
    nonce = HKDF(SHA256(), 12, salt, b"Content-Encoding: nonce\0").derive(material)
    header = salt + _RECORD_BYTES.to_bytes(4) + len(own_point).to_bytes() + own_point
    return header + AESGCM(key).encrypt(nonce, payload + b"\x02", None)  # 2 ends the last record.


def _vapid_key(settings: WebpushSettings) -> ec.EllipticCurvePrivateKey:
    if settings.key_file and not settings.private_key:
        key = private_key(read_key_file(settings.key_file, "key_file"), "key_file")
        if isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name == _CURVE.name:
            return key
        raise Invalid("must hold a P-256 key", "key_file")
    if settings.key_file or not settings.private_key:
        raise Invalid("or else key_file is required, and not both", "private_key")
    with suppress(ValueError):
        if len(number := _bytes(settings.private_key.reveal().strip())) == 32:
            return ec.derive_private_key(int.from_bytes(number), _CURVE)
    raise Invalid("must be 32 bytes in base64url; a PEM file goes in key_file", "private_key")


def _point(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)


def _text(raw: bytes) -> str:
    return urlsafe_b64encode(raw).decode().rstrip("=")


def _bytes(text: str) -> bytes:
    return urlsafe_b64decode(text + "==")
