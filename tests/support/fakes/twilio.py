"""Twilio's Messages API, and the webhooks that Twilio sends."""

import re
import secrets
from base64 import b64encode
from urllib.parse import parse_qsl, urldefrag, urlencode

from aiohttp import web
from twilio.request_validator import RequestValidator

from tests.support.fakes.script import Call, FakeProvider, Refuse
from tests.support.fakes.server import json_refusal, post

_LABELS = re.compile(r"belfry_delivery=([^&]+)&belfry_attempt=(\d+)")
_WRONG_LOGIN = Refuse(401, 20003)


class FakeTwilio(FakeProvider):
    account_sid = "AC" + "0" * 32
    auth_token = "fake-auth-token"
    api_key = ("SK" + "1" * 32, "fake-key-secret")
    """A Standard key, which may not read the account."""
    sender = "+15005550006"
    account_status = "active"

    def __init__(self):
        super().__init__()
        login = b64encode(f"{self.account_sid}:{self.auth_token}".encode()).decode()
        self._authorization = f"Basic {login}"
        self._key_authorization = f"Basic {b64encode(':'.join(self.api_key).encode()).decode()}"
        self._account = f"/2010-04-01/Accounts/{self.account_sid}"

    @property
    def settings(self):
        return {
            "kind": "twilio",
            "base_url": self.url,
            "account_sid": self.account_sid,
            "auth_token": self.auth_token,
            "sender": self.sender,
        }

    def post_status(self, call, status, error_code=None, url=None):
        """Report on a call, by default to its own StatusCallback. Returns the HTTP status."""
        return post(
            *self.signed(
                url or call.payload["StatusCallback"], self.status_form(call, status, error_code)
            )
        )

    def post_reply(self, url, number, text, sid=None):
        """An inbound message, such as STOP or START. Returns the HTTP status."""
        form = self.reply_form(number, text, sid or f"SM{secrets.token_hex(16)}")
        return post(*self.signed(url, form))

    def status_form(self, call, status, error_code=None):
        form = {"MessageSid": call.message_id, "MessageStatus": status, "SmsStatus": status}
        form |= {"AccountSid": self.account_sid, "From": self.sender, "To": call.address}
        return form | ({"ErrorCode": str(error_code)} if error_code else {})

    def reply_form(self, number, text, sid="SM1"):
        form = {"MessageSid": sid, "SmsStatus": "received", "Body": text}
        return form | {"AccountSid": self.account_sid, "From": number, "To": self.sender}

    def signed(self, url, form, secret=None, algorithm=None):
        """The URL, body and headers of a webhook, signed by Twilio's own library."""
        url = urldefrag(url).url
        validator = RequestValidator(secret or self.auth_token)
        headers = {
            "Content-Type": "application/x-www-form-urlencoded",
            "X-Twilio-Signature": validator.compute_signature(url, form, algorithm),
        }
        if algorithm:
            headers["X-Twilio-Webhooks-Signature-Settings"] = f"key=shared,algorithm={algorithm}"
        return url, urlencode(form).encode(), headers

    async def handle(self, request):
        known = request.headers.get("Authorization") == self._authorization
        if request.method == "GET" and request.path == f"{self._account}.json":
            account = {"sid": self.account_sid, "status": self.account_status, "type": "Full"}
            return web.json_response(account) if known else _error(_WRONG_LOGIN)
        known |= request.headers.get("Authorization") == self._key_authorization
        if request.method == "GET" and request.path == f"{self._account}/Messages.json":
            return web.json_response({"messages": []}) if known else _error(_WRONG_LOGIN)
        if request.method != "POST" or request.path != f"{self._account}/Messages.json":
            return _error(Refuse(404, 20404) if known else _WRONG_LOGIN)
        transport = request.transport
        form = dict(parse_qsl((await request.read()).decode()))
        call = Call(form.get("To"), form.get("Body"), request.headers, form)
        if labels := _LABELS.search(form.get("StatusCallback", "")):
            call.delivery_id, call.attempt = labels[1], int(labels[2])
        sid = f"SM{len(self.calls):032x}"
        refusal = await self.play(call, sid, transport, None if known else _WRONG_LOGIN)
        call.status = refusal.status if refusal else 201
        if refusal:
            return _error(refusal)
        body = f'{{"sid":"{sid}","status":"queued","error_code":null}}'.encode()
        return web.Response(body=body, status=201, content_type="application/json")


def _error(refusal):
    error = {"code": refusal.reason and int(refusal.reason), "status": refusal.status}
    return json_refusal(refusal, error | refusal.detail)
