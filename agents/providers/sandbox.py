"""Stands in for a real provider under `belfry up`, and keeps the latest messages for show."""

from collections import deque
from collections.abc import Iterator

from msgspec import Struct, field
from msgspec.structs import replace

from agents.channels import get_channel
from agents.providers.base import File, Message, Provider
from schemas.content import ChannelName
from schemas.times import now_ms, rfc3339

MESSAGES_KEPT = 50_000


class SandboxMessage(Struct, rename="camel"):
    notification_id: str
    user_id: str
    channel: ChannelName
    address: str
    subject: str | None
    body: str
    html: str | None
    silent: bool
    collapse_key: str | None
    badge: int | None
    unsubscribe_url: str | None
    sensitive: bool
    at: str
    sender: str | None = field(name="from")
    reply_to: str | None
    image: str | None
    attachments: int
    """How many. Their names and content are not kept."""


class Sandbox:
    def __init__(self) -> None:
        self._kept: deque[tuple[ChannelName, Message, int]] = deque(maxlen=MESSAGES_KEPT)
        self.total = 0

    def keep(self, channel: ChannelName, message: Message) -> None:
        self.total += 1
        if count := len(message.attachments):
            message = replace(message, attachments=[File("", "", b"")] * count)
        self._kept.append((channel, message, now_ms()))

    def erase(self, user_id: str) -> None:
        """Drop what was sent to this user, and what may name them."""
        others = (k for k in self._kept if k[1].user_id != user_id and user_id not in k[1].names)
        self._kept = deque(others, maxlen=MESSAGES_KEPT)

    def newest_first(self, user_id: str | None = None) -> Iterator[SandboxMessage]:
        for channel, sent, at_ms in reversed(self._kept):
            if user_id in (None, sent.user_id):
                yield SandboxMessage(
                    sent.notification_id,
                    sent.user_id,
                    channel,
                    sent.address,
                    sent.content.title,
                    sent.content.body,
                    sent.content.html,
                    sent.silent,
                    sent.collapse_key,
                    sent.badge,
                    sent.unsubscribe_url,
                    sent.sensitive,
                    rfc3339(at_ms),
                    sent.sender,
                    sent.reply_to,
                    sent.content.image,
                    len(sent.attachments),
                )


class SandboxProvider(Provider):
    def __init__(self, channel: ChannelName, sandbox: Sandbox) -> None:
        self.channel = channel
        self.collapses = get_channel(channel).collapses
        self._sandbox = sandbox

    async def send(self, message: Message) -> str:
        self._sandbox.keep(self.channel, message)
        return f"sandbox-{message.delivery_id}"

    async def close(self) -> None:
        """It holds no connections."""
