"""Decides which addresses a notification goes to on one channel."""

from agents.channels import Channel
from agents.users import consent
from schemas.deliveries import Delivery, NotificationMeta
from schemas.requests import Recipient
from schemas.status import Why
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
) -> tuple[list[Delivery], Why | None]:
    """A delivery, with no content yet, for each address.

    If the channel cannot be used, it returns the reason, and one delivery to report it on.
    """
    name, direct = channel.name, is_direct(to)
    why = None if overrides_opt_outs else consent.channel_opt_out(user, name)
    if not why and user.suppressions and not direct and user.is_suppressed(name):
        why = "address_suppressed"
    if why:
        return [unaddressed(about, channel)], why
    destinations = channel.direct_destinations(to) if to and direct else channel.destinations(user)
    deliveries: list[Delivery] = []
    for each in destinations:
        delivery_id = f"{about.id}-{channel.letter}{len(deliveries)}"
        delivery = Delivery(delivery_id, about, name, each.address, None, deadline_ms)
        delivery.country, delivery.platform = each.country, each.platform
        delivery.direct, delivery.zones, delivery.owner = direct, each.zones, each.owner
        delivery.address_provider = each.provider
        deliveries.append(delivery)
    return (deliveries, None) if deliveries else ([unaddressed(about, channel)], "no_address")


def unaddressed(about: NotificationMeta, channel: Channel) -> Delivery:
    """Stands for the channel in a status event, where nothing goes to a provider."""
    return Delivery(f"{about.id}-{channel.letter}0", about, channel.name, "", None, 0)
