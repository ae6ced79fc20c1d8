"""Signed calls to one AWS service, with credentials from the usual chain."""

import asyncio
from time import monotonic

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import ReadOnlyCredentials
from botocore.exceptions import BotoCoreError, ClientError
from botocore.session import Session
from yarl import URL

from agents.providers.base import BadCredentials, Throttled
from agents.providers.transport.credentials import Renewed
from agents.providers.transport.http import HttpClient, within
from agents.providers.transport.replies import ErrorClasses, Reply
from schemas.times import MINUTE_MS, SECOND_MS

# botocore renews credentials at least ten minutes before they end, whenever it is asked for them.
_KEEP_CREDENTIALS_MS = MINUTE_MS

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


class AwsClient:
    """Makes signed calls. botocore only finds credentials and signs: its client would block."""

    def __init__(self, service: str, region: str, content_type: str, timeout_ms: int) -> None:
        self.http = HttpClient()
        self._service = service
        self._region = region
        self._content_type = content_type
        self._timeout_s = timeout_ms / SECOND_MS
        self._session: Session | None = None
        self._credentials = Renewed(lambda: asyncio.to_thread(self._load_credentials))

    @property
    def unwritten(self) -> int:
        return self._credentials.waiting + self.http.unwritten

    async def call(self, method: str, url: URL, body: bytes | None = None) -> Reply:
        until = monotonic() + self._timeout_s
        credentials = await self._credentials.get(self._timeout_s / 2)
        request = AWSRequest(method, str(url), {"Content-Type": self._content_type}, body)
        SigV4Auth(credentials, self._service, self._region).add_auth(request)
        headers = dict(request.headers)
        reply = await self.http.call(method, url, within(until - monotonic()), headers, body)
        if reply.status == 403:
            # A new session reads the credentials file again, so a repair needs no restart.
            self._session = None
            self._credentials.discard(credentials)
        return reply

    async def close(self) -> None:
        self._credentials.close()
        await self.http.close()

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
