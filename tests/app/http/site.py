"""Two workers with fake providers. Worker 0 is `home`: it owns every user that `user_id` gives."""

import json
import secrets
import tomllib
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from itertools import count
from pathlib import Path

from aiohttp import web

from app.http.peers import FORWARDED
from tests.support.broker import free_port
from tests.support.deployment import Deployment, until
from tests.support.fakes import FakeFcm, FakeSesTopic, FakeSmtp, FakeTwilio
from tests.support.fakes.server import LoopbackServer

TEMPLATES = Path(__file__).parents[3] / "examples" / "templates"
ORIGIN = "https://app.example.com"
SECRET = "the-secret-that-signs-tokens"
SCOPES = ("send", "users", "read")
KEYS = {name: f"key-of-{name}" for name in (*SCOPES, "rival", "limited")}
VARIABLES = {
    "otp": {"code": "314159", "minutes": 5},
    "password_reset": {"token": "abc"},
    "receipt": {"order": "A-1", "total": 19.9},
    "spring_sale": {"percent": 20},
}

_AWS_LOGIN = ("env", "AWS_ACCESS_KEY_ID=fake", "AWS_SECRET_ACCESS_KEY=fake")
_numbers = count(1000)


class _SesThatAccepts(LoopbackServer):
    async def handle(self, request):
        return web.json_response({"MessageId": "ses-1"})


class Site(ExitStack):
    def start(self, bootstrap, directory):
        self.twilio, self.smtp = self.enter_context(FakeTwilio()), self.enter_context(FakeSmtp())
        self.fcm = self.enter_context(FakeFcm(directory))
        self.ses = self.enter_context(FakeSesTopic(self.enter_context(_SesThatAccepts()).url))
        fakes = {"texts": self.twilio, "mail": self.smtp, "android": self.fcm, "ses": self.ses}
        callers = {scope: {"key": KEYS[scope], "scopes": [scope]} for scope in SCOPES}
        callers["rival"] = {"key": KEYS["rival"], "scopes": ["send"]}
        callers["limited"] = {"key": KEYS["limited"], "scopes": ["send"], "rate_per_second": 2}
        port = free_port()
        http = {
            "public_url": f"http://127.0.0.1:{port}",
            "cors_origins": [ORIGIN],
            "secret": SECRET,
        }
        self.deployment = self.enter_context(
            Deployment(
                bootstrap,
                directory,
                kafka={"session_timeout": "30s"},  # So that a stall moves no user from `home`.
                providers={name: fake.settings for name, fake in fakes.items()},
                channels={"email": {"providers": ["mail", "ses"]}},
                callers=callers,
                http=http,
                log={"level": "debug"},
            )
        )
        # Links and webhooks lead to the worker that must pass them on.
        self.workers = [
            self.deployment.worker(prefix=_AWS_LOGIN, wait=False),
            self.deployment.worker(prefix=_AWS_LOGIN, wait=False, http={"port": port}),
        ]
        self.home, self.away = self.apis = [each.wait_until_ready().api for each in self.workers]
        self.deployment.until_shared_by(2)
        until(lambda: all(worker.ready for worker in self.workers))
        for file in TEMPLATES.iterdir():
            self.home.put(f"/v1/templates/{file.stem}", tomllib.loads(file.read_text("utf-8")))

    def user_id(self, owner=None):
        """One that is new, and that `owner` answers for without passing the request on."""

        def candidate():
            name = f"u{secrets.token_hex(5)}"
            path = f"/v1/users/{name}/inbox"
            return (owner or self.home).ask(
                "GET", path, None, {FORWARDED: "1"}
            ).status == 200 and name

        return until(candidate)

    def user(self, owner=None):
        name = self.user_id(owner)
        profile = {"email": f"{name}@example.com", "phone": f"+1202555{next(_numbers)}"}
        return User(self.home.put(f"/v1/users/{name}", profile))

    def mail_for(self, user):
        return [call for call in self.smtp.accepted if call.address == user.email]

    def texts_for(self, user):
        return [call for call in self.twilio.accepted if call.address == user.phone]


class User:
    def __init__(self, profile):
        self.id, self.email, self.phone = profile["userId"], profile["email"], profile["phone"]
        self.path = f"/v1/users/{self.id}"

    def request(self, template="otp", **fields):
        return {
            "idempotencyKey": secrets.token_hex(6),
            "userId": self.id,
            "templateId": template,
            "variables": VARIABLES.get(template, {}),
        } | fields

    def like(self, actor, **fields):
        return {
            "event_id": secrets.token_hex(6),
            "event_type": "like",
            "actor_id": actor.lower(),
            "actor_name": actor,
            "target_user_id": self.id,
            "entity_type": "post",
            "entity_id": f"post_{self.id}",
            "timestamp": "2024-03-15T10:30:00Z",
        } | fields


def send(api, request):
    return api.post("/v1/notifications", request)["notificationId"]


def reaches(api, notification_id, status):
    """Returns the notification once it has this status."""

    def current():
        return api.get(f"/v1/notifications/{notification_id}")

    return until(lambda: (now := current())["status"] == status and now, why=current)


def fault(reply):
    """A problem's status and field."""
    assert reply.headers["Content-Type"] == "application/problem+json", reply[:2]
    assert reply.body["status"] == reply.status
    return reply.status, reply.body.get("field")


@contextmanager
def stream(api, path, headers=None, method="GET"):
    """Yields the response, and an iterator of its server-sent events as (name, data)."""
    connection = HTTPConnection("127.0.0.1", api.port, timeout=20)
    try:
        connection.request(method, path, headers=headers or {})
        response = connection.getresponse()
        yield response, _events(response)
    finally:
        connection.close()


def _events(response):
    for line in response:
        assert not line.startswith(b":"), "Nothing came but a keep-alive"
        if line.startswith(b"event: "):
            yield line[7:].strip().decode(), json.loads(next(response).removeprefix(b"data: "))
