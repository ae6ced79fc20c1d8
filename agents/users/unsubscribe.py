"""The link that ends marketing, or one category of social messages."""

from collections.abc import Sequence

import msgspec

from agents.channels import Channel, get_channel
from agents.runtime.faults import EVENT_S
from agents.templates import CompiledTemplate
from agents.unit_of_work import UnitOfWork
from agents.users import tokens
from schemas.addresses import fingerprint
from schemas.content import Priority
from schemas.deliveries import Delivery
from schemas.requests import address_in_user_id

_NO_PUBLIC_URL = (
    "Messages with an unsubscribe link wait, because the link would lead nowhere. "
    "Set http.public_url."
)


class Link(msgspec.Struct, array_like=True, frozen=True, gc=False):
    user_id: str
    category: str = "marketing"
    """What one click ends."""
    address: bytes | None = None
    """The fingerprint of the address that it was sent to."""
    own_category: str | None = None
    """For marketing, the message's own category."""
    brand: str | None = None
    locale: str | None = None
    """The request's, if it gave one."""

    @property
    def scopes(self) -> tuple[str | None, str]:
        """The categories that its page offers: the message's own, and the one for its class."""
        whole = "marketing" if self.category == "marketing" else "engagement"
        own = self.own_category or self.category
        return None if own == whole else own, whole


def needs_link(template: CompiledTemplate, channel: Channel, priority: Priority | None) -> bool:
    if priority == "transactional" or (priority == "social" and channel.is_in_app):
        return False
    return channel.always_links_unsubscribe or template.uses_unsubscribe_url


def can_link(uow: UnitOfWork) -> bool:
    if not uow.dependencies.public_url:
        uow.dependencies.group.faults.report("no_public_url", "", _NO_PUBLIC_URL, for_s=EVENT_S)
    return bool(uow.dependencies.public_url)


def url_for(uow: UnitOfWork, delivery: Delivery, locale: str | None = None) -> str:
    about, secret, link = delivery.about, uow.controls.secrets[0], None
    user_id, category, brand = about.user_id, about.category, about.brand
    if about.priority == "social":
        link = Link(user_id, category or "engagement", None, None, brand, locale)
    elif get_channel(delivery.channel).always_links_unsubscribe:
        link = Link(user_id, "marketing", fingerprint(delivery.address), category, brand, locale)
    elif (declared := category and uow.controls.is_declared(category)) or brand or delivery.direct:
        address = fingerprint(delivery.address) if delivery.direct else None
        link = Link(user_id, "marketing", address, category if declared else None, brand)
    # Where the user's id says it all, the link is kept short: an SMS is paid for by its length.
    if not link or (not link.own_category and link == _plain_link(about.user_id)):
        token = tokens.issue(secret, "unsubscribe", about.user_id)
    else:
        token = tokens.issue(secret, "unsubscribe-from", msgspec.json.encode(link).decode())
    return f"{uow.dependencies.public_url}/unsubscribe/{token}"


def read_link(secrets: Sequence[bytes], token: str) -> Link | None:
    if claim := tokens.verify(secrets, "unsubscribe", token, 0):
        return _plain_link(claim[0])
    claim = tokens.verify(secrets, "unsubscribe-from", token, 0)
    return msgspec.json.decode(claim[0], type=Link) if claim else None


def _plain_link(user_id: str) -> Link:
    return Link(user_id, address=address_in_user_id(user_id))
