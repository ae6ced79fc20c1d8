"""Gets and renews the tokens that log in to Kafka: from an OAuth server, or signed for MSK."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from importlib.util import find_spec
from time import monotonic, time
from typing import Annotated

import msgspec
from aiokafka.abc import AbstractTokenProvider

from schemas.errors import Unavailable, is_plain_word
from schemas.settings import KafkaSettings

_TIMEOUT_S = 5
# While the old token is still good, a slow server holds up a request for no longer than this.
_SHORT_WAIT_S = 0.5
_RETRY_S = 1
_SERVER = "kafka.oauth_token_url"


class LoginFailed(OSError):
    """As an `OSError`, it makes aiokafka log it and connect again later."""


class _Grant(msgspec.Struct):
    """RFC 6749, section 5.1."""

    access_token: Annotated[str, msgspec.Meta(pattern=r"^[!-~]+\Z")]
    expires_in: Annotated[float, msgspec.Meta(gt=0)] = 300


class _Refusal(msgspec.Struct):
    error: str = ""


class BearerTokens(AbstractTokenProvider):  # type: ignore[misc]
    """Shares one token among a process's connections, and renews it halfway through its life."""

    def __init__(self, fetch: Callable[[], _Grant], extensions: Mapping[str, str]) -> None:
        self._fetch, self._extensions = fetch, extensions
        self._token = ""
        self._asked_at = self._renew_at = self._expires_at = 0.0
        self._thread = ThreadPoolExecutor(1, "kafka-token")
        self._renewal: Future[str | None] | None = None

    async def token(self) -> str:
        if (now := monotonic()) < self._renew_at:
            return self._token
        if not self._renewal or (self._renewal.done() and now > self._asked_at + _RETRY_S):
            self._asked_at, self._renewal = now, self._thread.submit(self._renew)
        renewal = asyncio.wrap_future(self._renewal)
        is_good = now + _SHORT_WAIT_S < self._expires_at
        await asyncio.wait([renewal], timeout=_SHORT_WAIT_S if is_good else _TIMEOUT_S)
        if monotonic() < self._expires_at:
            return self._token
        problem = renewal.done() and renewal.result()
        raise LoginFailed(problem or "no token came in time to log in with.")

    def extensions(self) -> Mapping[str, str]:
        return self._extensions

    def note_refusal(self) -> None:
        """A broker has refused the token, so the next login asks for another."""
        self._renew_at = 0

    def _renew(self) -> str | None:
        """Returns what went wrong, if anything did."""
        began = monotonic()
        try:
            grant = self._fetch()
        except LoginFailed as error:
            return str(error)
        self._token, self._expires_at = grant.access_token, began + grant.expires_in
        self._renew_at = began + grant.expires_in / 2
        return None


def tokens_for(settings: KafkaSettings) -> BearerTokens | None:
    """None for a mechanism that takes a password."""
    if settings.sasl_mechanism == "AWS_MSK_IAM":
        if not settings.aws_region:
            raise Unavailable("AWS_MSK_IAM needs the setting kafka.aws_region")
        if not find_spec("aws_msk_iam_sasl_signer"):
            raise Unavailable("AWS_MSK_IAM needs AWS's signer: install Belfry with the extra [msk]")
        return _shared(_sign_for_msk, (settings.aws_region,), ())
    if settings.sasl_mechanism != "OAUTHBEARER":
        return None
    url, client, secret = (
        settings.oauth_token_url,
        settings.oauth_client_id,
        settings.oauth_client_secret,
    )
    if not (url and client and secret):
        raise Unavailable(
            f"OAUTHBEARER needs the settings {_SERVER}, kafka.oauth_client_id and "
            "kafka.oauth_client_secret"
        )
    arguments = url, client, secret.reveal(), settings.oauth_scope, settings.oauth_audience
    return _shared(_ask_server, arguments, tuple(settings.oauth_extensions.items()))


@cache
def _shared(
    fetch: Callable[..., _Grant],
    arguments: tuple[str | None, ...],
    extensions: tuple[tuple[str, str], ...],
) -> BearerTokens:
    return BearerTokens(partial(fetch, *arguments), dict(extensions))


def _ask_server(
    url: str, client: str, secret: str, scope: str | None, audience: str | None
) -> _Grant:
    """The client credentials grant. No error quotes the reply, which may hold a secret."""
    import requests

    form = {"grant_type": "client_credentials", "scope": scope, "audience": audience}
    login = client, secret
    try:
        reply = requests.post(url, form, auth=login, timeout=_TIMEOUT_S, allow_redirects=False)
    except (OSError, ValueError) as error:
        raise LoginFailed(f"{_SERVER} cannot be reached ({type(error).__name__}).") from None
    try:
        if reply.status_code == 200:
            return msgspec.json.decode(reply.content, type=_Grant, strict=False)
        code = msgspec.json.decode(reply.content, type=_Refusal).error
    except ValueError:
        code = ""
    raise LoginFailed(
        f"{_SERVER} answered {reply.status_code} ({code if is_plain_word(code) else 'no token'}). "
        "Check it, kafka.oauth_client_id, kafka.oauth_client_secret and kafka.oauth_scope."
    )


def _sign_for_msk(region: str) -> _Grant:
    from aws_msk_iam_sasl_signer import MSKAuthTokenProvider

    try:
        token, expires_ms = MSKAuthTokenProvider.generate_auth_token(region)
    except Exception as error:  # noqa: BLE001 - with no credentials, it raises AttributeError.
        raise LoginFailed(
            f"no AWS credentials were found to log in with ({type(error).__name__})."
        ) from None
    # Temporary credentials may end before the signature does, and signing again is cheap.
    return _Grant(token, min(expires_ms / 1000 - time(), 60))
