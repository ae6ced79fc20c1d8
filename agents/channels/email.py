"""Mail, to a user's email address."""

from agents.channels.base import Channel, Destination
from schemas.content import Content
from schemas.requests import Recipient
from tables.users import User

_LONGEST_CHARACTER_BYTES = 4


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
        """In UTF-8. Far below the limit it is an upper bound, as encoding a newsletter is slow."""
        texts = content.title or "", content.body, content.html or ""
        most = _LONGEST_CHARACTER_BYTES * sum(map(len, texts))
        return most if most <= self.max_size else sum(len(text.encode()) for text in texts)

    def direct_destinations(self, to: Recipient) -> list[Destination]:
        return [Destination(to.email)] if to.email else []


EMAIL = EmailChannel()
