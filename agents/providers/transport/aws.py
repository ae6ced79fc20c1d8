"""Providers that call an AWS service, with credentials from the usual chain."""

import asyncio
import hmac
from functools import lru_cache
from hashlib import sha256
from time import monotonic

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import ReadOnlyCredentials
from botocore.exceptions import BotoCoreError, ClientError
from botocore.session import Session
from yarl import URL

from agents.providers.base import BadCredentials, Throttled
from agents.providers.transport.credentials import Renewed
from agents.providers.transport.http import HttpProvider, within
from agents.providers.transport.replies import ErrorClasses, Reply
from schemas.providers import SesSettings, SnsSettings
from schemas.times import MINUTE_MS, SECOND_MS, now_ms

# botocore renews credentials at least ten minutes before they end, whenever it is asked for them.
_KEEP_CREDENTIALS_MS = MINUTE_MS
_HEX_DIGEST_LENGTH = 64

COMMON_CLASSES: ErrorClasses = {
    **dict.fromkeys(["Throttling", "ThrottlingException"], Throttled),
    **dict.fromkeys(["AccessDenied", "AccessDeniedException", "NotAuthorized"], BadCredentials),
    **dict.fromkeys(["ExpiredToken", "ExpiredTokenException", "RequestExpired"], BadCredentials),
    **dict.fromkeys(["IncompleteSignature", "InvalidSignatureException"], BadCredentials),
    **dict.fromkeys(["InvalidClientTokenId", "UnrecognizedClientException"], BadCredentials),
}
"""Reasons that any service may give, some of them with status 400."""


def aws_url(service: str, region: str) -> str:
    return f"https://{service}.{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}"


class _Signer:
    """Signs requests that differ only in their bodies, with Signature Version 4.

    botocore is slow, so it signs one empty request. Each of the three texts that it makes on the
    way ends in a digest, and only those depend on the body.
    """

    def __init__(self, auth: SigV4Auth, empty: AWSRequest) -> None:
        auth.add_auth(empty)
        self._headers = dict(empty.headers)
        del empty.headers["Authorization"]
        canonical = auth.canonical_request(empty)
        texts = canonical, auth.string_to_sign(empty, canonical), self._headers["Authorization"]
        self._canonical, self._to_sign, self._authorization = (
            text[:-_HEX_DIGEST_LENGTH] for text in texts
        )
        key = f"AWS4{auth.credentials.secret_key}".encode()
        for part in auth.credential_scope(empty).split("/"):
            key = hmac.digest(key, part.encode(), "sha256")
        self._key = key

    def headers(self, body: bytes) -> dict[str, str]:
        canonical = self._canonical + sha256(body).hexdigest()
        to_sign = self._to_sign + sha256(canonical.encode()).hexdigest()
        signature = hmac.digest(self._key, to_sign.encode(), "sha256").hex()
        return self._headers | {"Authorization": self._authorization + signature}


class AwsProvider(HttpProvider):
    """Signs its calls. botocore only finds credentials and signs: its client would block."""

    def __init__(self, settings: SesSettings | SnsSettings, content_type: str) -> None:
        super().__init__(settings, {"Content-Type": content_type})
        self._service, self._region = settings.kind, settings.region
        self._session: Session | None = None
        self._credentials = Renewed(lambda: asyncio.to_thread(self._load_credentials))
        self._signer = lru_cache(maxsize=1)(self._new_signer)

    @property
    def unwritten(self) -> int:
        return self._credentials.waiting + super().unwritten

    async def _call(self, method: str, url: URL, body: bytes | None = None) -> Reply:
        until = monotonic() + self._timeout_s
        credentials = await self._credentials.get(self._timeout_s / 2)
        signer = self._signer(credentials, method, url, now_ms() // SECOND_MS)
        headers = signer.headers(body or b"")
        reply = await self._http.call(method, url, within(until - monotonic()), headers, body)
        if reply.status == 403:
            # A new session reads the credentials file again, so a repair needs no restart.
            self._session = None
            self._credentials.discard(credentials)
        return reply

    async def close(self) -> None:
        self._credentials.close()
        await super().close()

    def _new_signer(
        self, credentials: ReadOnlyCredentials, method: str, url: URL, second: int
    ) -> _Signer:
        """A signature holds its time, so `second` is here to expire the cached signer."""
        empty = AWSRequest(method, str(url), self._headers)
        return _Signer(SigV4Auth(credentials, self._service, self._region), empty)

    def _load_credentials(self) -> tuple[ReadOnlyCredentials, int]:
        """Find credentials, and how long to keep them. Blocks on files, programs or AWS."""
        try:
            session = self._session = self._session or Session()
            if found := session.get_credentials():
                return found.get_frozen_credentials(), _KEEP_CREDENTIALS_MS
        except (BotoCoreError, ClientError, OSError, RuntimeError, ValueError) as error:
            self._session = None
            raise BadCredentials(type(error).__name__) from None
        self._session = None
        raise BadCredentials("NoCredentialsError")
