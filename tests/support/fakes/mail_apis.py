"""SendGrid's and Postmark's APIs, and the webhooks that each would send."""

import json
import uuid
from base64 import b64encode

from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tests.support.fakes.script import Call, FakeProvider, Refuse
from tests.support.fakes.server import json_refusal

SENDER = "Shop, Inc. <no-reply@example.com>"


class FakeSendGrid(FakeProvider):
    def __init__(self):
        super().__init__()
        self._key = ec.generate_private_key(ec.SECP256R1())
        der = self._key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        self.webhook_key = b64encode(der).decode()

    @property
    def settings(self):
        own = {"api_key": "SG.key", "sender": SENDER, "webhook_key": self.webhook_key}
        return {"kind": "sendgrid", "base_url": self.url} | own

    async def handle(self, request):
        if request.headers.get("Authorization") != "Bearer SG.key":
            return web.json_response({"errors": [{"message": "bad key"}]}, status=401)
        if request.path == "/v3/scopes":
            return web.json_response({"scopes": ["mail.send"]})
        assert request.path == "/v3/mail/send"
        mail, message_id = await request.json(), uuid.uuid4().hex
        address = mail["personalizations"][0]["to"][0]["email"]
        call = Call(address, mail["content"][0]["value"], request.headers, mail)
        if refusal := await self.play(call, message_id, request.transport):
            return json_refusal(refusal, {"errors": [{"message": refusal.reason}]})
        return web.Response(status=202, headers={"X-Message-Id": message_id})

    def event(self, call, name, **fields):
        ids = {"sg_event_id": uuid.uuid4().hex, "sg_message_id": f"{call.message_id}.filter-1.0"}
        usual = {"event": name, "email": call.address, "timestamp": int(call.at)}
        return usual | ids | call.payload["custom_args"] | fields

    def signed(self, *events):
        """A webhook's body and headers."""
        body, prefix = json.dumps(events).encode() + b"\r\n", "X-Twilio-Email-Event-Webhook"
        signature = b64encode(self._key.sign(b"1800000000" + body, ec.ECDSA(SHA256()))).decode()
        return body, {f"{prefix}-Timestamp": "1800000000", f"{prefix}-Signature": signature}


class FakePostmark(FakeProvider):
    def __init__(self):
        super().__init__()
        self.suppressions = {}
        """By address, the reason that the broadcast stream lists."""

    @property
    def settings(self):
        own = {"server_token": "token", "sender": SENDER, "webhook_secret": "pass:word"}
        return {"kind": "postmark", "base_url": self.url} | own

    async def handle(self, request):
        if request.headers.get("X-Postmark-Server-Token") != "token":
            return json_refusal(Refuse(401), {"ErrorCode": 10, "Message": "Bad token"})
        if request.path == "/server":
            return web.json_response({"ID": 1})
        if request.path == "/message-streams/broadcast/suppressions/dump":
            listed = [
                {"EmailAddress": address, "SuppressionReason": reason, "Origin": "Recipient"}
                for address, reason in self.suppressions.items()
                if request.query["EmailAddress"] in address
            ]
            return web.json_response({"Suppressions": listed})
        assert request.path == "/email"
        mail, message_id = await request.json(), str(uuid.uuid4())
        assert all(len(name) <= 20 and len(text) <= 80 for name, text in mail["Metadata"].items())
        call = Call(mail["To"], mail["TextBody"], request.headers, mail)
        if refusal := await self.play(call, message_id, request.transport):
            return json_refusal(refusal, {"ErrorCode": refusal.reason or 0, "Message": "No"})
        return web.json_response({"ErrorCode": 0, "Message": "OK", "MessageID": message_id})

    def event(self, call, name, **fields):
        usual = {"RecordType": name, "MessageID": call.message_id, "Email": call.address}
        return usual | {"Metadata": call.payload["Metadata"]} | fields

    def signed(self, event, login=b"belfry:pass:word"):
        """A webhook's body and headers."""
        return json.dumps(event).encode(), {"Authorization": f"Basic {b64encode(login).decode()}"}
