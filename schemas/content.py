"""What a message says, and the ways that it can travel."""

from importlib.util import find_spec
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Literal

from msgspec import Struct


def _channel_names() -> tuple[str, ...]:
    """The modules of `agents/channels/` are listed and not imported, since they import this one."""
    package = find_spec("agents.channels")
    assert package
    modules = iter_modules(package.submodule_search_locations)
    return tuple(module.name for module in modules if module.name != "base")


CHANNEL_NAMES = _channel_names()
if TYPE_CHECKING:
    ChannelName = str
else:  # So every decoder refuses any other name, and the JSON Schemas list these.
    ChannelName = Literal[CHANNEL_NAMES]
Platform = Literal["ios", "android", "web"]
Priority = Literal["transactional", "social", "marketing"]


class Content(Struct, gc=False, omit_defaults=True):
    """A template rendered for one channel. `title` is an email's subject."""

    body: str
    title: str | None = None
    html: str | None = None
    url: str | None = None
    data: dict[str, str] | None = None
    image: str | None = None
    """A picture's URL, for a push or an inbox row."""
    sender: str | None = None
    """A mail's From, if its template sets one."""
    reply_to: str | None = None
