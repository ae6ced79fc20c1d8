"""What a message says, and the ways that it can travel."""

from collections.abc import Iterable
from typing import Literal, get_args

from msgspec import Struct

from schemas.errors import Invalid

ChannelName = Literal["push", "sms", "email", "inbox"]
Channel = ChannelName
Platform = Literal["ios", "android"]
Priority = Literal["transactional", "social", "marketing"]

PROVIDER_CHANNELS: tuple[ChannelName, ...] = ("push", "sms", "email")


class Content(Struct, gc=False, omit_defaults=True):
    """A template rendered for one channel. `title` is an email's subject."""

    body: str
    title: str | None = None
    html: str | None = None
    url: str | None = None
    data: dict[str, str] | None = None


def check_channels(names: Iterable[str], field: str = "channels") -> None:
    """Refuse a name that is no channel's."""
    if not set(names) <= set(get_args(ChannelName)):
        raise Invalid(f"must be among {', '.join(get_args(ChannelName))}", field)
