"""Slack's incoming webhooks."""

from html import escape
from urllib.parse import quote

import msgspec

from agents.providers.base import DeadAddress, Message
from agents.providers.transport.endpoints import EndpointProvider, endpoint_refusal
from agents.providers.transport.http import JSON
from schemas.content import Content
from schemas.providers import SlackSettings

_HEADERS = {"Content-Type": JSON}
_AS_PLAIN_TEXT = dict.fromkeys(["mrkdwn", "link_names", "unfurl_links", "unfurl_media"], False)
_GONE = {b"no_service", b"no_team", b"channel_not_found", b"invalid_token"}


class Slack(EndpointProvider):
    def __init__(self, settings: SlackSettings, webhook_url: str | None) -> None:
        super().__init__(settings, webhook_url)

    async def send(self, message: Message) -> str:
        reply = await self._client.post(message.address, _HEADERS, _payload(message.content))
        if reply.ok:
            return message.delivery_id  # Slack gives none.
        if reply.status in (403, 404) and reply.body in _GONE:
            raise DeadAddress(reply.body.decode())
        raise endpoint_refusal(reply)


def _payload(content: Content) -> bytes:
    """Slack reads a mention or a link only between `<` and `>`, and styles only in `mrkdwn`."""
    lines = filter(None, (content.title, content.body))
    text = escape("\n".join(lines), quote=False)
    if content.url and content.url.startswith(("https://", "http://")):
        # Quoted, since a `|` in it would start a label of the writer's choice.
        text += f"\n{escape(quote(content.url, safe="%/:?#[]@!$&'()*+,;="), quote=False)}"
    return msgspec.json.encode({"text": text, **_AS_PLAIN_TEXT})
