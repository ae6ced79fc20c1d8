"""A message in Slack or Teams, through each of a user's incoming webhooks."""

from agents.channels.base import EndpointChannel
from schemas.content import Content


class ChatChannel(EndpointChannel):
    name, letter, position = "chat", "c", 6
    fields = ("body", "title", "url")
    # What Slack takes in one block. Teams takes more.
    max_size, size_unit = 3000, "characters"
    may_shorten = True

    def size(self, content: Content) -> int:
        return len(content.title or "") + len(content.body)


CHAT = ChatChannel()
