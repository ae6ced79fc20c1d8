"""FCM's v1 API, and Google's token endpoints and metadata server."""

import json

import jwt
from aiohttp import web

from tests.support.fakes.keys import pem, rsa_key
from tests.support.fakes.script import Call, FakeProvider, Refuse
from tests.support.fakes.server import json_refusal

_PROJECT = "fake-project"
_AUDIENCE = "https://oauth2.googleapis.com/token"
_STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED"}
_STATUSES |= {404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED", 500: "INTERNAL", 503: "UNAVAILABLE"}
_LARGEST_PAYLOAD = 4096


class FakeFcm(FakeProvider):
    """`tokens` holds the access tokens that are valid. Set `key` to revoke the account's key."""

    def __init__(self, directory):
        super().__init__()
        self.tokens = []
        self.tokens_issued = 0
        self.key = rsa_key("fcm")
        self._directory = directory

    def __enter__(self):
        super().__enter__()
        account = {
            "type": "service_account",
            "project_id": _PROJECT,
            "private_key_id": "key-1",
            "private_key": pem(self.key),
            "client_email": "belfry@fake-project.example",
            "token_uri": f"{self.url}/token",
        }
        path = self._directory / f"fcm-{self.port}.json"
        path.write_text(json.dumps(account))
        self.settings = {"kind": "fcm", "base_url": self.url, "service_account_file": str(path)}
        return self

    async def handle(self, request):
        if request.path == "/token":
            return self._grant(await request.post())
        if request.path == "/sts":
            is_known = (await request.post())["subject_token"] == "workload-token"
            return self._issue() if is_known else _invalid_grant()
        if request.headers.get("Metadata-Flavor") == "Google":
            return self._metadata(request.path)
        if request.path != f"/v1/projects/{_PROJECT}/messages:send":
            return _error(Refuse(404))
        transport = request.transport
        message = (await request.json())["message"]
        data, shown = message.get("data", {}), message.get("notification", {})
        call = Call(message["token"], (shown or data).get("body"), request.headers, message)
        call.notification_id = data.get("notificationId")
        refusal = None
        if request.headers.get("Authorization", "").removeprefix("Bearer ") not in self.tokens:
            refusal = Refuse(401)
        elif len(json.dumps([data, shown], ensure_ascii=False).encode()) > _LARGEST_PAYLOAD:
            refusal = Refuse(400, "INVALID_ARGUMENT", detail={"message": "Message is too big"})
        name = f"projects/{_PROJECT}/messages/{len(self.calls)}"
        refusal = await self.play(call, name, transport, refusal)
        call.status = refusal.status if refusal else 200
        return _error(refusal) if refusal else web.json_response({"name": name})

    def _grant(self, form):
        assert form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"
        try:
            claims = jwt.decode(
                form["assertion"],
                jwt.Key.load(self.key.public_key(), "RS256"),
                ["RS256"],
                audience=_AUDIENCE,
            )
        except jwt.InvalidTokenError:
            return _invalid_grant()
        assert claims["scope"] == "https://www.googleapis.com/auth/firebase.messaging"
        return self._issue()

    def _metadata(self, path):
        if path.endswith("/token"):
            return self._issue()
        if "/service-accounts/" in path:
            return web.json_response({"email": "belfry@fake-project.iam.gserviceaccount.com"})
        return web.Response(text=_PROJECT, headers={"Metadata-Flavor": "Google"})

    def _issue(self):
        self.tokens_issued += 1
        self.tokens.append(f"token-{self.tokens_issued}")
        return web.json_response({"access_token": self.tokens[-1], "expires_in": 3599})


def _invalid_grant():
    return web.json_response({"error": "invalid_grant"}, status=400)


def _error(refusal):
    error = {"code": refusal.status, "status": _STATUSES.get(refusal.status, "UNKNOWN")}
    if refusal.reason:
        kind = "type.googleapis.com/google.firebase.fcm.v1.FcmError"
        error["details"] = [{"@type": kind, "errorCode": refusal.reason}]
    return json_refusal(refusal, {"error": error | refusal.detail})
