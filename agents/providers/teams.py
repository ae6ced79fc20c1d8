"""Microsoft Teams, through a workflow's incoming webhook, which takes an Adaptive Card."""

import re

import msgspec

from agents.providers.base import Message
from agents.providers.transport.endpoints import EndpointProvider, endpoint_refusal
from agents.providers.transport.http import JSON
from schemas.content import Content
from schemas.providers import TeamsSettings

_HEADERS = {"Content-Type": JSON}
# Even in plain text, Teams reads `<at>` as a mention, and `{{DATE(…)}}` as a date to format.
_MARKUP = re.compile(r"<(?=/?at\b)|\{(?=\{)", re.IGNORECASE)
_WORD_JOINER = "\u2060"


class Teams(EndpointProvider):
    def __init__(self, settings: TeamsSettings, webhook_url: str | None) -> None:
        super().__init__(settings, webhook_url)

    async def send(self, message: Message) -> str:
        reply = await self._client.post(message.address, _HEADERS, _payload(message.content))
        if reply.ok:
            return message.delivery_id  # Teams gives none.
        raise endpoint_refusal(reply)


def _payload(content: Content) -> bytes:
    blocks = [_plain(content.title, weight="Bolder")] if content.title else []
    card = {"type": "AdaptiveCard", "version": "1.2", "body": [*blocks, _plain(content.body)]}
    if content.url and content.url.startswith(("https://", "http://")):
        card["actions"] = [{"type": "Action.OpenUrl", "title": content.url, "url": content.url}]
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return msgspec.json.encode({"type": "message", "attachments": [attachment]})


def _plain(text: str, **style: str) -> dict[str, object]:
    """A `TextRun`, because a `TextBlock` would read the text as Markdown."""
    if "<" in text or "{{" in text:  # The pattern is slow to search for.
        text = _MARKUP.sub(rf"\g<0>{_WORD_JOINER}", text)
    run = {"type": "TextRun", "text": text, **style}
    return {"type": "RichTextBlock", "inlines": [run]}
