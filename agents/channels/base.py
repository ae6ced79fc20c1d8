"""What every channel tells the router, the senders and the templates."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Literal, get_args

import msgspec

from agents.routing.hours import Rule
from schemas.content import ChannelName, Content, Platform, Priority
from schemas.deliveries import Delivery
from schemas.endpoints import PushKeys, endpoint_id
from schemas.moves import by_posted_hash
from schemas.requests import Recipient
from schemas.secret import Secret
from schemas.settings import DeliverySettings
from schemas.topics import Topic, internal
from tables.users import User

_encode = msgspec.json.Encoder().encode


class Destination(msgspec.Struct, gc=False):
    """An address, with what is needed to choose its provider and its hours."""

    address: str
    country: str = ""
    platform: Platform | None = None
    owner: str | None = None
    """The provider to try first."""
    zones: tuple[str, ...] = ()
    """Where its owner may be, if no profile says."""
    provider: str | None = None
    """The only provider that may be given it."""


class Target(msgspec.Struct, gc=False):
    """A URL to call, with what signs or encrypts the call. It is read from the user just before."""

    url: str
    secret: Secret | None = None
    keys: PushKeys | None = None


class Channel(ABC):
    """A subclass sets the attributes that have no default, and writes `destinations`."""

    name: ChannelName
    """The same as its module's."""
    letter: str
    """In lower case, for its deliveries' ids. It is stored, so it can never change."""
    position = 100
    """Its place wherever channels are listed."""
    needs_provider = True
    """Otherwise Belfry shows the message itself, as a row of the inbox."""
    is_optional = False
    """Whether it has topics and senders only where the settings name it, or a provider for it."""
    collapses = False
    """Whether a message can replace an earlier one silently, so that a group's count stays true."""

    # Content.

    fields: Sequence[str] = ("body", "title", "url", "data")
    """The fields of `schemas.templates.Section` that it takes."""
    required_fields: Sequence[str] = ("body",)
    takes_layout = takes_attachments = False
    sender_is_portable = False
    """Whether one provider can send from another's sender, as it cannot from another's number."""
    may_copy: ChannelName | None = None
    """A template may name this channel in place of a section, to use the same text."""
    max_size: int
    size_unit = "bytes"
    may_shorten = False
    """Whether a body that is too long is cut. Otherwise the message fails."""
    is_gsm_cheaper = False
    """Then numbers and dates are written within the GSM-7 alphabet where they can be."""

    # Addresses.

    dead_address: Literal["suppress", "remove_device", "remove_endpoint"] = "suppress"
    """What follows when a provider says that nothing can reach an address.

    - `suppress`: the delivery has `bounced`, and the address is suppressed for all who hold it.
    - `remove_device`: the delivery has `failed`, and its device is taken from the user's profile,
      once each provider that could own it has said so.
    - `remove_endpoint`: the same, for an endpoint.
    """
    follows_address_changes = True
    """Whether a delivery whose address has left the profile goes to the new one, or else ends."""

    # Consent and hours.

    is_in_app = False
    """Then the app has its own switch for social messages, and they need no unsubscribe link."""
    always_links_unsubscribe = False
    """Whether the link goes with the message even if its template does not show it."""
    expires_at_closing_time = False
    """Whether a provider must drop a message that it still holds when the allowed hours end."""

    def __init__(self) -> None:
        priorities = get_args(Priority) if self.needs_provider else ()
        self.topics: Mapping[Priority | None, Topic] = {
            priority: internal(f"{self.name}-{priority}", by_posted_hash) for priority in priorities
        }
        """Where its deliveries queue for their senders."""

    @property
    def has_profile_address(self) -> bool:
        """Whether its address is a field of the profile, and not a device or an endpoint."""
        return self.needs_provider and self.dead_address == "suppress"

    @abstractmethod
    def destinations(self, user: User) -> list[Destination]:
        """The user's addresses on this channel. Each gets a delivery."""

    def direct_destinations(self, to: Recipient) -> list[Destination]:
        """Those that a request gives in `to`, in place of the user's."""
        return []

    def holds(self, user: User, address: str) -> bool:
        """Whether an address that a delivery was given is still the user's."""
        for each in self.destinations(user):  # noqa: SIM110 - a generator would cost more.
            if each.address == address:
                return True
        return False

    def calls_endpoints(self, platform: Platform | None) -> bool:
        """Whether a provider for this platform calls users' own URLs, and so needs `target`."""
        return False

    def target(self, user: User, address: str) -> Target:
        """For an address that the user `holds`."""
        raise NotImplementedError

    def size(self, content: Content) -> int:
        """By default as JSON, since that is how it travels: a line break takes two bytes."""
        return len(_encode(content))

    def describe_size(self, content: Content) -> str:
        """For a preview, where the size is worth knowing."""
        return ""

    def field_problem(self, name: str) -> str | None:
        """Why a template may not set this field, such as `data.from`."""
        return None

    def legal_hours(
        self, delivery: Delivery, zones: tuple[str, ...], settings: DeliverySettings
    ) -> Rule | None:
        """When the law allows marketing to someone in these zones. None is at any time."""
        return None


class EndpointChannel(Channel):
    """Goes to the user's endpoints. A delivery holds only an endpoint's id, as a URL is secret."""

    is_optional = True
    dead_address = "remove_endpoint"
    follows_address_changes = False

    def destinations(self, user: User) -> list[Destination]:
        own = (each for each in user.endpoints if each.channel == self.name)
        return [Destination(endpoint_id(each.url), provider=each.provider) for each in own]

    def calls_endpoints(self, platform: Platform | None) -> bool:
        return True

    def target(self, user: User, address: str) -> Target:
        found = next(each for each in user.endpoints if endpoint_id(each.url) == address)
        return Target(found.url, Secret(found.secret) if found.secret else None)
