"""Access tokens for FCM, from a service account's key or Application Default Credentials."""

import json
from datetime import UTC
from typing import Any, NamedTuple

import google.auth
from google.auth import exceptions
from google.auth.transport.requests import Request
from google.oauth2 import service_account

from agents.providers.base import BadCredentials, DeliveryError, RetryLater
from agents.providers.transport.credentials import read_key_file
from agents.providers.transport.replies import code_for
from schemas.errors import Invalid
from schemas.providers import FcmSettings
from schemas.times import MINUTE_MS, SECOND_MS, epoch_ms, now_ms

_SETTING = "service_account_file"
_SCOPES = ["https://www.googleapis.com/auth/firebase.messaging"]
_RENEW_EARLY_MS = 4 * MINUTE_MS
# google-auth lets Python's own errors through when a file or a reply has the wrong shape.
_ERRORS = (exceptions.GoogleAuthError, OSError, ValueError, TypeError, LookupError, AttributeError)


class Authorization(NamedTuple):
    project_id: str
    headers: dict[str, str]


class _TimedRequest(Request):
    """google-auth's transport, with our timeout in place of its two minutes."""

    def __init__(self, timeout_s: float) -> None:
        super().__init__()
        self._defaults = {"timeout": timeout_s}

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return super().__call__(*arguments, **self._defaults | options)  # type: ignore[no-untyped-call]


class GoogleCredentials:
    def __init__(self, settings: FcmSettings) -> None:
        path = settings.service_account_file
        self._key = _load_key(path) if path else None
        self._project_id = settings.project_id
        self._timeout_s = settings.timeout / SECOND_MS

    def fetch(self) -> tuple[Authorization, int]:
        """Get a new token, and how many milliseconds to keep it. Blocks, so run it in a thread."""
        request = _TimedRequest(self._timeout_s)
        try:
            credentials, project_id = self._key or google.auth.default(_SCOPES, request)
            credentials.refresh(request)
        except _ERRORS as error:
            raise _classify(error) from None
        if not (project_id := self._project_id or project_id):
            raise BadCredentials("project_id_not_set")
        headers: dict[str, str] = {}
        credentials.apply(headers)
        expiry = credentials.expiry
        life_ms = epoch_ms(expiry.replace(tzinfo=UTC)) - now_ms() if expiry else MINUTE_MS
        return Authorization(project_id, headers), max(life_ms - _RENEW_EARLY_MS, life_ms // 2)


def _load_key(path: str) -> tuple[Any, str | None]:
    text = read_key_file(path, _SETTING)
    try:
        key = service_account.Credentials.from_service_account_info(  # type: ignore[no-untyped-call]
            json.loads(text), scopes=_SCOPES
        )
    except _ERRORS:  # The library's message could quote the key.
        problem = "the file is not a service account's JSON key"
        raise Invalid(f"{problem} (client_email, private_key, token_uri)", _SETTING) from None
    return key, key.project_id


def _classify(error: Exception) -> DeliveryError:
    """Never `InDoubt`: whatever became of the call for a token, no message has been sent."""
    if isinstance(error, exceptions.DefaultCredentialsError):
        return BadCredentials("no_default_credentials")
    if any(isinstance(each, exceptions.TransportError) for each in (error, error.__cause__)):
        return RetryLater("token_unreachable")
    reply = next((each for each in error.args if isinstance(each, dict)), {})
    code = code_for(str(reply.get("error", "")), "token_refused")
    return RetryLater(code) if getattr(error, "retryable", False) else BadCredentials(code)
