"""Categories, brands and layouts, as their authors write them. `docs/brands.md` describes them."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

from schemas.content import ChannelName
from schemas.templates import DocumentId

Line = Annotated[str, Meta(pattern=r"^[^\r\n]+\Z", max_length=512)]


class Category(Struct, frozen=True, omit_defaults=True):
    """What users see and choose among. One that is off by default is opt-in."""

    label: dict[str, Line] | Line = field(default_factory=dict)
    """By locale, or one for all."""
    default: dict[ChannelName, bool] | bool = True
    """For all channels, or for each. A channel that is not listed is on."""

    def is_on(self, channel: ChannelName) -> bool:
        """For a user who has made no choice."""
        return self.default if isinstance(self.default, bool) else self.default.get(channel, True)


class EmailIdentity(Struct, frozen=True, omit_defaults=True):
    sender: Line | None = field(default=None, name="from")
    reply_to: Line | None = None


class SmsIdentity(Struct, frozen=True, omit_defaults=True):
    sender: Line | None = field(default=None, name="from")


class Brand(Struct, frozen=True, omit_defaults=True):
    """Who a message is from, and how it looks."""

    email: EmailIdentity | None = None
    sms: SmsIdentity | None = None
    providers: list[Line] = field(default_factory=list)
    """Best first. A channel of which it names none may use any."""
    layout: DocumentId | None = None
    variables: dict[str, Any] = field(default_factory=dict)
    """Templates and layouts read them as `brand.NAME`."""


class LayoutText(Struct, frozen=True, omit_defaults=True):
    """What goes around each part of a mail, which `{{ content }}` stands for."""

    html: str | None = None
    body: str | None = None


class Layout(Struct, frozen=True, omit_defaults=True):
    locales: dict[str, LayoutText]
    default_locale: str | None = None
