"""Sends SMS through a company's own gateway, which takes JSON and answers `{"id": "…"}`."""

from typing import ClassVar

import msgspec

from agents.providers.base import DeadAddress, Message, Provider
from agents.providers.transport.http import JSON, HttpClient, endpoint, within
from agents.providers.transport.replies import accepted_as, refusal
from schemas.providers import CommonSettings
from schemas.secret import Secret


class GatewaySettings(CommonSettings, frozen=True, kw_only=True, tag="gateway"):
    channel: ClassVar[str] = "sms"

    api_key: Secret
    sender: str = "Belfry"


class Answer(msgspec.Struct):
    id: str = ""
    error: str = ""


class Gateway(Provider):
    def __init__(self, settings: GatewaySettings, webhook_url: str | None) -> None:
        self._settings = settings
        self._url = endpoint(settings.base_url or "https://sms.example.com", "/messages")
        self._headers = {"X-Api-Key": settings.api_key.reveal(), "Content-Type": JSON}
        self._http = HttpClient()

    @property
    def unwritten(self) -> int:
        return self._http.unwritten

    async def send(self, message: Message) -> str:
        sender = message.sender or self._settings.sender
        sms = {"from": sender, "to": message.address, "text": message.content.body}
        timeout = within(self._settings.timeout / 1000)
        reply = await self._http.call(
            "POST", self._url, timeout, self._headers, msgspec.json.encode(sms)
        )
        answer = reply.read(Answer) or Answer()
        if reply.ok:
            return accepted_as(answer.id)
        raise refusal(reply, answer.error, {"no_such_number": DeadAddress})

    async def close(self) -> None:
        await self._http.close()
