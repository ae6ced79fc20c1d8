"""APNs, on hypercorn's HTTP/2 server."""

import asyncio
import json
import uuid
from contextlib import suppress
from functools import partial

import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.asyncio.tcp_server import TCPServer
from hypercorn.asyncio.worker_context import WorkerContext
from hypercorn.config import Config

from tests.support.fakes.keys import pem, server_tls
from tests.support.fakes.script import Call, FakeProvider, Refuse

_TEAM, _KEY_ID, _BUNDLE = "TEAM123456", "KEY1234567", "com.example.app"


class FakeApns(FakeProvider):
    """With `tls`, a client must trust `ca_file`. `config` is hypercorn's."""

    def __init__(self, directory, tls=False):
        super().__init__()
        self.config = Config.from_mapping(keep_alive_timeout=3600, keep_alive_max_requests=2**31)
        self._directory = directory
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._verified = set()
        self._tls, self.ca_file = server_tls(directory) if tls else (None, None)
        if tls:
            self._tls.set_alpn_protocols(["h2"])

    def __enter__(self):
        super().__enter__()
        path = self._directory / f"apns-{self.port}.p8"
        path.write_text(pem(self._key))
        self.settings = {
            "kind": "apns",
            "base_url": self.url.replace("http", "https") if self._tls else self.url,
            "team_id": _TEAM,
            "key_id": _KEY_ID,
            "key_file": str(path),
            "bundle_id": _BUNDLE,
        }
        return self

    def listening_tls(self):
        return self._tls

    def protocol(self):
        # hypercorn's `serve` would hide the connection, which `DROP` needs.
        async def serve(reader, writer):
            protocol.transport, protocol.task = writer.transport, asyncio.current_task()
            app = ASGIWrapper(partial(self._answer, writer.transport))
            with suppress(asyncio.CancelledError):
                await TCPServer(
                    app, self._loop, self.config, WorkerContext(None), {}, reader, writer
                )

        protocol = asyncio.StreamReaderProtocol(asyncio.StreamReader(), serve)
        return protocol

    async def _answer(self, transport, scope, receive, send):
        assert (scope["http_version"], scope["method"]) == ("2", "POST")
        body, more = b"", True
        while more:
            event = await receive()
            if event["type"] == "http.disconnect":
                return
            body, more = body + event["body"], event["more_body"]
        headers = {name.decode(): value.decode() for name, value in scope["headers"]}
        payload = json.loads(body)
        text = payload["aps"].get("alert", payload).get("body")
        call = Call(scope["path"].removeprefix("/3/device/"), text, headers, payload)
        call.notification_id = payload.get("notificationId")
        apns_id = str(uuid.uuid4())
        refusal = await self.play(call, apns_id, transport, self._objection(headers, body))
        call.status = refusal.status if refusal else 200
        reply_headers, reply = [(b"apns-id", apns_id.encode())], b""
        if refusal:
            reply = json.dumps({"reason": refusal.reason or "", **refusal.detail}).encode()
            if refusal.retry_after is not None:
                reply_headers.append((b"retry-after", str(refusal.retry_after).encode()))
        await send({"type": "http.response.start", "status": call.status, "headers": reply_headers})
        await send({"type": "http.response.body", "body": reply})

    def _objection(self, headers, body):
        if not self._signed_by_team(headers.get("authorization", "").removeprefix("bearer ")):
            return Refuse(403, "InvalidProviderToken")
        if headers.get("apns-topic") != _BUNDLE:
            return Refuse(400, "DeviceTokenNotForTopic")
        if len(headers.get("apns-collapse-id", "").encode()) > 64:
            return Refuse(400, "BadCollapseId")
        return Refuse(413, "PayloadTooLarge") if len(body) > 4096 else None

    def _signed_by_team(self, token):
        if token not in self._verified:
            with suppress(jwt.InvalidTokenError):
                options = {"require": ["iat"], "verify_iat": False}  # Tests move the clock.
                key = jwt.Key.load(self._key.public_key(), "ES256")
                jwt.decode(token, key, ["ES256"], options, issuer=_TEAM)
                if jwt.get_unverified_header(token)["kid"] == _KEY_ID:
                    self._verified.add(token)
        return token in self._verified
