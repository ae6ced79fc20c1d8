"""Firebase Cloud Messaging, HTTP v1, for Android."""

import asyncio
from time import monotonic

import orjson
from msgspec import Struct, field
from yarl import URL

from agents.providers.base import (
    AddressBusy,
    BadCredentials,
    DeadAddress,
    DeliveryError,
    Message,
    Throttled,
    Undeliverable,
)
from agents.providers.push import app_data, collapse_id, fitted_payload, shown_text
from agents.providers.transport.credentials import Renewed
from agents.providers.transport.google import Authorization, GoogleCredentials
from agents.providers.transport.http import JSON, HttpProvider, endpoint, within
from agents.providers.transport.replies import ErrorClasses, Reply, accepted_as, refusal
from schemas.providers import FcmSettings
from schemas.times import DAY_MS, MINUTE_MS, SECOND_MS, now_ms

_LONGEST_TTL_MS = 28 * DAY_MS
_QUOTA_WAIT_MS = MINUTE_MS  # FCM counts its quota by the minute.

_CLASSES: ErrorClasses = {
    "UNREGISTERED": DeadAddress,
    "QUOTA_EXCEEDED": Throttled,
    "SENDER_ID_MISMATCH": BadCredentials,
}


class _Violation(Struct):
    field: str = ""


class _Detail(Struct, rename="camel"):
    error_code: str = ""
    reason: str = ""  # Of an ErrorInfo.
    field_violations: list[_Violation] = []


class _Error(Struct):
    status: str = ""
    message: str = ""
    details: list[_Detail] = []

    @property
    def reason(self) -> str:
        return next((d.error_code for d in self.details if d.error_code), self.status)

    @property
    def blames_token(self) -> bool:
        fields = {violation.field for d in self.details for violation in d.field_violations}
        return "message.token" in fields or "not a valid FCM registration token" in self.message

    @property
    def blames_device(self) -> bool:
        """Whether a 429 is one device's. Only the project's quota has `RATE_LIMIT_EXCEEDED`."""
        of_project = any(detail.reason == "RATE_LIMIT_EXCEEDED" for detail in self.details)
        return not of_project and (
            self.reason == "QUOTA_EXCEEDED" or "device" in self.message.lower()
        )


class _Answer(Struct):
    name: str = ""
    error: _Error = field(default_factory=_Error)


class Fcm(HttpProvider):
    platform = "android"
    collapses = True

    def __init__(self, settings: FcmSettings, webhook_url: str | None) -> None:
        self._google = GoogleCredentials(settings)
        self._projects_url = endpoint(
            settings.base_url or "https://fcm.googleapis.com", "/v1/projects"
        )
        self._access = Renewed(self._authorise)
        self._project_works = False
        super().__init__(settings)

    @property
    def unwritten(self) -> int:
        return self._access.waiting + super().unwritten

    async def send(self, message: Message) -> str:
        until = monotonic() + self._timeout_s
        url, (_, headers) = access = await self._access.get(self._timeout_s / 2)
        body = fitted_payload(message, _request)
        reply = await self._http.call("POST", url, within(until - monotonic()), headers, body)
        answer = reply.read(_Answer) or _Answer()
        if reply.ok:
            self._project_works = True
            return accepted_as(answer.name)
        if reply.status == 401:
            self._access.discard(access)
        raise self._classify(reply, answer.error)

    async def check(self) -> str:
        _, authorization = await self._access.get(self._timeout_s * 2)
        return f"Google issued a token for project {authorization.project_id}."

    async def close(self) -> None:
        self._access.close()
        await super().close()

    async def _authorise(self) -> tuple[tuple[URL, Authorization], int]:
        """The URL comes with the token, because default credentials also name the project."""
        authorization, keep_ms = await asyncio.to_thread(self._google.fetch)
        authorization.headers["Content-Type"] = JSON
        url = self._projects_url / authorization.project_id / "messages:send"
        return (url, authorization), keep_ms

    def _classify(self, reply: Reply, error: _Error) -> DeliveryError:
        if error.reason == "INVALID_ARGUMENT" and error.blames_token:
            return DeadAddress(error.reason)
        # One token from another project must not pause a provider that reaches all the others.
        if error.reason == "SENDER_ID_MISMATCH" and self._project_works:
            return Undeliverable(error.reason)
        failure = refusal(reply, error.reason, _CLASSES)
        if isinstance(failure, Throttled):
            kind = AddressBusy if error.blames_device else Throttled
            return kind(failure.code, failure.after_ms or _QUOTA_WAIT_MS)
        return failure


def _request(message: Message) -> bytes:
    tag, data, image = collapse_id(message), app_data(message), message.content.image
    ttl_ms = min(max(message.deadline_ms - now_ms(), 0), _LONGEST_TTL_MS)
    android: dict[str, object] = {"ttl": f"{ttl_ms // SECOND_MS}s"}
    # `token` also takes an installation id.
    request = {"token": message.address, "data": data, "android": android}
    if message.badge is not None:
        data["badge"] = str(message.badge)
    if message.silent:
        # Android shows nothing for data alone. The app finds what to update by its tag.
        data["tag"] = tag
        # FCM stores four collapse keys for an offline device, so this could evict an alert.
        android |= {"priority": "NORMAL", "collapse_key": tag, "ttl": "0s"}
    else:
        if image:  # A second copy would count against the payload's limit.
            del data["image"]
        request["notification"] = shown_text(message) | ({"image": image} if image else {})
        android |= {"priority": "HIGH", "notification": {"tag": tag}}
    return orjson.dumps({"message": request})
