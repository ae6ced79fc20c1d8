"""What users' endpoints would be: a webhook receiver, Slack, Teams and a push service."""

import html
import json
import os
from base64 import b64encode, urlsafe_b64decode, urlsafe_b64encode

import http_ece
import jwt
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from standardwebhooks import Webhook

from schemas.endpoints import PushKeys
from schemas.secret import Secret
from tests.support.fakes.script import Call, FakeProvider

SECRET = "whsec_" + b64encode(bytes(range(224, 256))).decode()


def base64url(raw):
    return urlsafe_b64encode(raw).decode().rstrip("=")


def point_of(key):
    return key.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)


class FakeEndpoint(FakeProvider):
    """Any path is an endpoint. `extras` are what a message to it needs beside its address."""

    kind = ""
    status = 200

    def __init__(self):
        super().__init__()
        self.settings = {"kind": self.kind, "allow_private": True}
        self.extras = {}

    @property
    def address(self):
        return f"{self.url}/hooks/T0%2FB0?sig=a%2Bb"

    async def handle(self, request):
        payload, text = self.read(request, await request.read())
        call = Call(self.url + request.raw_path, text, request.headers, payload)
        if refusal := await self.play(call, "accepted", request.transport):
            headers = {"Retry-After": str(refusal.retry_after)} if refusal.retry_after else {}
            return web.Response(status=refusal.status, text=refusal.reason, headers=headers)
        return web.Response(status=self.status, text="ok")


class FakeWebhook(FakeEndpoint):
    """The `standardwebhooks` library verifies each call, and answers 500 to one that fails."""

    kind = "webhook"

    def __init__(self):
        super().__init__()
        self.extras = {"secret": Secret(SECRET)}

    def read(self, request, body):
        payload = Webhook(SECRET).verify(body, dict(request.headers))
        return payload, payload["body"]


class FakeSlack(FakeEndpoint):
    kind = "slack"

    def read(self, request, body):
        payload = json.loads(body)
        return payload, html.unescape(payload["text"].partition("\n")[2])


class FakeTeams(FakeEndpoint):
    kind, status = "teams", 202

    def read(self, request, body):
        card = json.loads(body)["attachments"][0]["content"]
        return card, card["body"][-1]["inlines"][0]["text"]


class FakeWebPush(FakeEndpoint):
    """It checks the VAPID token, and `http_ece` decrypts each message as the browser would."""

    kind, status = "webpush", 201

    def __init__(self):
        super().__init__()
        self.vapid_key, self._browser_key = (ec.generate_private_key(ec.SECP256R1()) for _ in "ab")
        self._auth = os.urandom(16)
        secret = self.vapid_key.private_numbers().private_value.to_bytes(32)
        self.settings |= {"subject": "mailto:ops@example.com", "private_key": base64url(secret)}
        self.keys = {
            "p256dh": base64url(point_of(self._browser_key)),
            "auth": base64url(self._auth),
        }
        self.extras = {"keys": PushKeys(**self.keys)}

    def read(self, request, body):
        token, key = request.headers["Authorization"].removeprefix("vapid t=").split(", k=")
        assert urlsafe_b64decode(key + "==") == point_of(self.vapid_key)
        jwt.decode(
            token, jwt.Key.load(self.vapid_key.public_key(), "ES256"), ["ES256"], audience=self.url
        )
        assert len(body) <= 4096 and request.headers["Content-Encoding"] == "aes128gcm"
        plain = http_ece.decrypt(body, private_key=self._browser_key, auth_secret=self._auth)
        return json.loads(plain), json.loads(plain)["body"]
