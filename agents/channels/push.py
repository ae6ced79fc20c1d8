"""Push notifications, to each of a user's devices."""

import re

from agents.channels.base import Channel, Destination, Target
from agents.users import devices
from schemas.content import Content, Platform
from tables.users import User

# APNs or FCM would refuse the push.
_RESERVED_KEY = re.compile(r"data\.(aps|from|message_type|google\..*|gcm\..*)")


class PushChannel(Channel):
    name, letter, position = "push", "p", 1
    collapses = True
    fields = (*Channel.fields, "image")
    may_copy = "inbox"
    # APNs and FCM take 4,096 bytes. The rest is for the token, the ids and the badge.
    max_size = 4096 - 700
    may_shorten = True
    dead_address = "remove_device"
    follows_address_changes = False
    is_in_app = True

    def destinations(self, user: User) -> list[Destination]:
        return [
            Destination(d.token, "", d.platform, d.owner, (), d.provider)
            for d in devices.distinct(user.devices)
        ]

    def holds(self, user: User, address: str) -> bool:
        for device in user.devices:  # noqa: SIM110 - a generator would cost more.
            if devices.has_token(device, address):
                return True
        return False

    def calls_endpoints(self, platform: Platform | None) -> bool:
        return platform == "web"

    def target(self, user: User, address: str) -> Target:
        return Target(address, keys=next(d.keys for d in user.devices if d.token == address))

    def describe_size(self, content: Content) -> str:
        return f"{self.size(content):,} of {self.max_size:,} bytes"

    def field_problem(self, name: str) -> str | None:
        return "is a key that push providers reserve" if _RESERVED_KEY.fullmatch(name) else None


PUSH = PushChannel()
