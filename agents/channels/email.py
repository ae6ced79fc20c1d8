"""Mail, to a user's email address."""

from agents.channels.base import Channel, Destination
from schemas.content import Content
from schemas.requests import Recipient
from tables.users import User


class EmailChannel(Channel):
    name, letter, position = "email", "e", 3
    fields = ("subject", "body", "html", "from", "reply_to")
    required_fields = ("subject", "body")
    takes_layout = takes_attachments = sender_is_portable = True
    max_size = 512 * 1024
    always_links_unsubscribe = True  # In the List-Unsubscribe header.

    def destinations(self, user: User) -> list[Destination]:
        return [Destination(user.email)] if user.email else []

    def size(self, content: Content) -> int:
        """In UTF-8. Encoding a newsletter as JSON would take longer than rendering it."""
        size = 0
        for text in (content.title, content.body, content.html):
            if text:
                size += len(text) if text.isascii() else len(text.encode())
        return size

    def direct_destinations(self, to: Recipient) -> list[Destination]:
        return [Destination(to.email)] if to.email else []


EMAIL = EmailChannel()
