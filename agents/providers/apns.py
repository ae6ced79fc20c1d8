"""Apple Push Notification service, with token authentication."""

import ssl
from time import monotonic
from urllib.parse import quote

import jwt
import orjson
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec import Struct

from agents.providers.base import (
    AddressBusy,
    BadCredentials,
    DeadAddress,
    DeliveryError,
    Message,
    Provider,
    RetryLater,
    Undeliverable,
)
from agents.providers.push import app_data, collapse_id, fitted_payload, shown_text
from agents.providers.transport.credentials import private_key, read_key_file
from agents.providers.transport.http import endpoint
from agents.providers.transport.http2 import IDLE_CUT, Headers, Http2Connection
from agents.providers.transport.replies import ErrorClasses, Reply, accepted_as, refusal
from schemas.errors import Invalid
from schemas.providers import ApnsSettings
from schemas.times import MINUTE_MS, SECOND_MS, now_ms

# Apple refuses a token after an hour, and a new one within 20 minutes of the last.
_TOKEN_LIFE_MS = 40 * MINUTE_MS
_SOONEST_RENEWAL_MS = 20 * MINUTE_MS

_GONE = {"Unregistered", "ExpiredToken"}
_NOT_OURS = {"BadDeviceToken", "DeviceTokenNotForTopic"}
_CLASSES: ErrorClasses = {
    "BadPath": Undeliverable,
    "IdleTimeout": RetryLater,
    "TooManyRequests": AddressBusy,
    "BadTopic": BadCredentials,
    "MissingTopic": BadCredentials,
    "TopicDisallowed": BadCredentials,
    "TooManyProviderTokenUpdates": BadCredentials,
}


class _Refusal(Struct):
    reason: str = ""
    timestamp: int | None = None


class Apns(Provider):
    platform = "ios"
    collapses = True

    def __init__(self, settings: ApnsSettings, webhook_url: str | None) -> None:
        key = private_key(read_key_file(settings.key_file, "key_file"), "key_file")
        if not (isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name == "secp256r1"):
            raise Invalid("the file is not an APNs signing key (.p8, on curve P-256)", "key_file")
        self._key = jwt.Key.load(key, "ES256")
        self._settings = settings
        self._timeout_s = settings.timeout / SECOND_MS
        self._url = endpoint(settings.base_url or "https://api.push.apple.com", "/3/device/")
        self._tls = None
        if self._url.scheme == "https":
            self._tls = ssl.create_default_context()
            self._tls.set_alpn_protocols(["h2"])
        self._fixed_headers = [
            (b":method", b"POST"),
            (b":scheme", self._url.scheme.encode()),
            (b":authority", self._url.raw_authority.encode()),
            (b"apns-topic", settings.bundle_id.encode()),
        ]
        self._connection: Http2Connection | None = None
        self._sign()

    @property
    def unwritten(self) -> int:
        return self._connection.unwritten if self._connection else 0

    async def send(self, message: Message) -> str:
        if now_ms() - self._signed_ms > _TOKEN_LIFE_MS:
            self._sign()
        connection, signed_ms = self._connected(), self._signed_ms
        path = self._url.raw_path + quote(message.address, safe="")
        headers = [
            (b":path", path.encode()),
            *self._fixed_headers,
            (b"authorization", self._authorization),
            *_delivery_headers(message),
        ]
        give_up_at, payload = monotonic() + self._timeout_s, fitted_payload(message, _payload)
        try:
            reply = await connection.request(headers, payload, self._timeout_s)
        except RetryLater as unsent:
            if unsent.code != IDLE_CUT or monotonic() >= give_up_at:
                raise
            connection = self._connected()  # A stale connection is no failure of APNs.
            reply = await connection.request(headers, payload, give_up_at - monotonic())
        if reply.ok:
            return accepted_as(reply.headers.get("apns-id"))
        error = _classify(reply)
        if error.code == "UnrelatedKeyIdInToken":
            connection.retire(error.code)  # A connection is bound to the first key that it saw.
        # If a young token has expired, our clock is wrong and another would fare no better.
        if error.code == "ExpiredProviderToken" and now_ms() - signed_ms >= _SOONEST_RENEWAL_MS:
            if signed_ms == self._signed_ms:
                self._sign()
            raise RetryLater(error.code)
        raise error

    async def check(self) -> str:
        await self._connected().opened()
        return "The key loads and APNs answers. Only a send proves that Apple accepts the key."

    async def close(self) -> None:
        if self._connection:
            self._connection.close("closed")

    def _connected(self) -> Http2Connection:
        if not self._connection or self._connection.retired:
            self._connection = Http2Connection(self._url, self._tls, self._timeout_s / 2)
        return self._connection

    def _sign(self) -> None:
        self._signed_ms = now_ms()
        claims = {"iss": self._settings.team_id, "iat": self._signed_ms // SECOND_MS}
        token = jwt.encode(claims, self._key, "ES256", {"kid": self._settings.key_id})
        self._authorization = f"bearer {token}".encode()


def _delivery_headers(message: Message) -> Headers:
    # To Apple a badge is something that the user sees, so a background push may not carry one.
    background = message.silent and message.badge is None
    # APNs keeps one push for an offline device. A silent update must not take an alert's place.
    expires_s = 0 if message.silent else message.deadline_ms // SECOND_MS
    return [
        (b"apns-push-type", b"background" if background else b"alert"),
        (b"apns-priority", b"5" if message.silent else b"10"),
        (b"apns-expiration", b"%d" % expires_s),
        (b"apns-collapse-id", collapse_id(message).encode()),
    ]


def _payload(message: Message) -> bytes:
    aps: dict[str, object] = (
        {"content-available": 1}
        if message.silent
        else {"alert": shown_text(message), "sound": "default"}
    )
    if message.content.image and not message.silent:
        aps["mutable-content"] = 1  # The app's service extension fetches it.
    if message.badge is not None:
        aps["badge"] = message.badge
    return orjson.dumps({**app_data(message), "aps": aps})


def _classify(reply: Reply) -> DeliveryError:
    body = reply.read(_Refusal) or _Refusal()
    if body.reason in _GONE:
        return DeadAddress(body.reason, body.timestamp)
    if body.reason in _NOT_OURS:
        return DeadAddress(body.reason, suspect=True)
    return refusal(reply, body.reason, _CLASSES)
