"""Access tokens for a Google service account."""

from urllib.parse import urlencode

import jwt
import msgspec
from cryptography.hazmat.primitives.asymmetric import rsa
from msgspec import Struct
from yarl import URL

from agents.providers.base import BadCredentials, InDoubt, RetryLater
from agents.providers.transport.credentials import private_key, read_key_file
from agents.providers.transport.http import FORM, HttpClient, within
from agents.providers.transport.replies import code_for
from schemas.errors import Invalid
from schemas.providers import Line, Url
from schemas.times import MINUTE_MS, SECOND_MS, now_ms

_SETTING = "service_account_file"
_SCOPE = "https://www.googleapis.com/auth/firebase.messaging"
_GRANT = "urn:ietf:params:oauth:grant-type:jwt-bearer"
_ASSERTION_LIFE_S = 3600
_RENEW_EARLY_MS = 4 * MINUTE_MS


class _AccountFile(Struct):
    project_id: Line
    client_email: str
    private_key: str
    private_key_id: str = ""
    token_uri: Url = "https://oauth2.googleapis.com/token"


class _Grant(Struct):
    access_token: str = ""
    expires_in: int = 3600
    error: str = ""


class ServiceAccount:
    def __init__(self, path: str) -> None:
        try:
            self._file = msgspec.json.decode(read_key_file(path, _SETTING), type=_AccountFile)
            self._token_url = URL(self._file.token_uri)
        except ValueError as error:
            raise Invalid(f"the file is not a service account key ({error})", _SETTING) from None
        key = private_key(self._file.private_key, _SETTING)
        if not isinstance(key, rsa.RSAPrivateKey):
            raise Invalid("the file's private_key is not an RSA key", _SETTING)
        self._key = key
        self.project_id = self._file.project_id

    async def fetch_token(self, http: HttpClient, within_s: float) -> tuple[str, int]:
        """A token for FCM, and how many milliseconds to keep it."""
        form = urlencode({"grant_type": _GRANT, "assertion": self._assertion()}).encode()
        try:
            headers = {"Content-Type": FORM}
            reply = await http.call("POST", self._token_url, within(within_s), headers, form)
        except InDoubt as error:
            # Whatever became of this call, no message has been sent.
            raise RetryLater(f"token_{error.code}") from None
        grant = reply.read(_Grant) or _Grant()
        if reply.ok and grant.access_token:
            life_ms = grant.expires_in * SECOND_MS
            return grant.access_token, max(life_ms - _RENEW_EARLY_MS, life_ms // 2)
        code = code_for(grant.error, f"token_http_{reply.status}")
        passing = reply.status >= 500 or reply.status in (408, 429)
        raise RetryLater(code) if passing else BadCredentials(code)

    def _assertion(self) -> str:
        now_s = now_ms() // SECOND_MS
        claims = {
            "iss": self._file.client_email,
            "scope": _SCOPE,
            "aud": self._file.token_uri,
            "iat": now_s,
            "exp": now_s + _ASSERTION_LIFE_S,
        }
        return jwt.encode(claims, self._key, "RS256", {"kid": self._file.private_key_id})
