"""Sends SMS through a company's own gateway, which takes JSON and answers `{"id": "…"}`."""

from typing import ClassVar

import msgspec

from agents.providers.base import DeadAddress, Message
from agents.providers.transport.http import JSON, HttpProvider, endpoint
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


class Gateway(HttpProvider):
    def __init__(self, settings: GatewaySettings, webhook_url: str | None) -> None:
        self._settings = settings
        self._url = endpoint(settings.base_url or "https://sms.example.com", "/messages")
        super().__init__(settings, {"X-Api-Key": settings.api_key.reveal(), "Content-Type": JSON})

    async def send(self, message: Message) -> str:
        sender = message.sender or self._settings.sender
        sms = {"from": sender, "to": message.address, "text": message.content.body}
        reply = await self._call("POST", self._url, msgspec.json.encode(sms))
        answer = reply.read(Answer) or Answer()
        if reply.ok:
            return accepted_as(answer.id)
        raise refusal(reply, answer.error, {"no_such_number": DeadAddress})
