"""An OAuth server that grants unsigned tokens, which a test's broker accepts."""

import json
import time
from base64 import b64encode, urlsafe_b64encode

from aiohttp import web

from tests.support.fakes.server import LoopbackServer

CLIENT, CLIENT_SECRET = "belfry", "the~client.secret"


class FakeOAuth(LoopbackServer):
    """The scope `stale` gets a token that has expired, and `brief` one that lasts 4 seconds."""

    def __init__(self):
        self.forms, self.tokens, self.is_down = [], [], False

    def settings(self, **changes):
        return {
            "sasl_mechanism": "OAUTHBEARER",
            "oauth_token_url": f"{self.url}/token",
            "oauth_client_id": CLIENT,
            "oauth_client_secret": CLIENT_SECRET,
        } | changes

    async def handle(self, request):
        self.forms.append(form := dict(await request.post()))
        if self.is_down or request.path != "/token":
            return web.Response(status=503 if self.is_down else 200, text="<html>")
        login = b64encode(f"{CLIENT}:{CLIENT_SECRET}".encode()).decode()
        if request.headers.get("Authorization") != f"Basic {login}":
            return web.json_response({"error": "invalid_client"}, status=401)
        life_s = 4 if form.get("scope") == "brief" else 600
        ends = time.time() + (-1 if form.get("scope") == "stale" else life_s)
        parts = (json.dumps(each) for each in ({"alg": "none"}, {"sub": CLIENT, "exp": ends}))
        token = "".join(
            urlsafe_b64encode(each.encode()).decode().rstrip("=") + "." for each in parts
        )
        self.tokens.append(token)
        return web.json_response({"access_token": token, "expires_in": str(life_s)})
