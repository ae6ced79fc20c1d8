"""Decides which addresses a notification goes to on one channel."""

from collections.abc import Mapping

from agents.channels import Channel
from agents.users import consent
from agents.users.consent import Refusal
from schemas.deliveries import Delivery, NotificationMeta
from schemas.documents import Category
from schemas.requests import Recipient
from tables.users import User


def is_direct(to: Recipient | None) -> bool:
    """Whether a request names its own address, so that the profile's are not used."""
    return bool(to and (to.email or to.phone))


def deliveries_for(
    about: NotificationMeta,
    user: User,
    channel: Channel,
    to: Recipient | None,
    deadline_ms: int,
    overrides_opt_outs: bool,
    opt_in: Mapping[str, Category],
) -> tuple[list[Delivery], Refusal | None]:
    """A delivery, with no content yet, for each address.

    If the channel cannot be used, it returns the reason, and one delivery to report it on.
    """
    name, direct = channel.name, to is not None and is_direct(to)
    refusal = None if overrides_opt_outs else consent.refusal(user, about, name, opt_in)
    if not refusal and user.suppressions and not direct and user.is_suppressed(name):
        refusal = Refusal("address_suppressed", user.suppressions[name])
    if refusal:
        return [unaddressed(about, channel)], refusal
    destinations = channel.direct_destinations(to) if to and direct else channel.destinations(user)
    deliveries: list[Delivery] = []
    for each in destinations:
        delivery_id = f"{about.id}-{channel.letter}{len(deliveries)}"
        delivery = Delivery(delivery_id, about, name, each.address, None, deadline_ms)
        delivery.country, delivery.platform = each.country, each.platform
        delivery.owner, delivery.address_provider = each.owner, each.provider
        if direct:
            delivery.direct, delivery.zones = True, each.zones
        deliveries.append(delivery)
    if not deliveries:
        return [unaddressed(about, channel)], Refusal("no_address")
    return deliveries, None


def unaddressed(about: NotificationMeta, channel: Channel) -> Delivery:
    """Stands for the channel in a status event, where nothing goes to a provider."""
    return Delivery(f"{about.id}-{channel.letter}0", about, channel.name, "", None, 0)
