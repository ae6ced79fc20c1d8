"""The in-app inbox, which Belfry keeps itself. `agents/inbox/` holds its rows."""

from agents.channels.base import Channel, Destination
from tables.users import User


class InboxChannel(Channel):
    name, letter, position = "inbox", "i", 4
    needs_provider = False
    fields = (*Channel.fields, "image")
    max_size = 16 * 1024
    may_shorten = True
    is_in_app = True

    def destinations(self, user: User) -> list[Destination]:
        """Everyone has one inbox, which needs no address."""
        return [Destination("")]


INBOX = InboxChannel()
