"""Decides, just before a call, whether a delivery is still wanted, and in which hours it may go."""

from collections.abc import Mapping

from agents.channels import get_channel
from agents.routing import hours
from agents.users import consent, profiles
from schemas.deliveries import Delivery
from schemas.documents import Category
from schemas.settings import DeliverySettings
from schemas.status import Status, Why
from tables.users import User


def reason_to_stop(
    delivery: Delivery,
    user: User,
    opt_in: Mapping[str, Category],
    *,
    cancelled_by_caller: bool,
    cancelled_by_operator: bool,
) -> tuple[Status, Why] | tuple[Status, Why, str | None] | None:
    about, channel = delivery.about, delivery.channel
    if user.was_erased_since(about.submitted_ms):
        return "cancelled", "erased"
    if cancelled_by_caller:
        return "cancelled", "cancelled_by_caller"
    if cancelled_by_operator:
        return "cancelled", "cancelled_by_operator"
    if (refusal := consent.refusal(user, about, channel, opt_in)) and (
        not consent.overrides_opt_outs(about, required=delivery.required, direct=delivery.direct)
    ):
        return "suppressed", *refusal
    if delivery.suppressed or (
        user.suppressions and not delivery.direct and user.is_suppressed(channel)
    ):
        return "suppressed", "address_suppressed"
    if delivery.over_limit:
        return "suppressed", "recipient_limit"
    if about.priority == "marketing" and (
        delivery.unsubscribed or (not delivery.direct and channel in user.unsubscribed)
    ):
        return "suppressed", "address_unsubscribed"
    return None


def hours_of(delivery: Delivery, user: User, settings: DeliverySettings) -> dict[Why, hours.Rule]:
    """The rules that limit when it may go, by the reason that each gives for a wait."""
    priority = delivery.about.priority
    if priority == "transactional" or delivery.silent:
        return {}
    zone, default = profiles.zone_of(user), settings.default_timezone
    rules: dict[Why, hours.Rule] = {}
    if user.quiet:
        rules["quiet_hours"] = hours.outside_quiet_hours(user.quiet, zone or default)
    if priority == "marketing":
        zones = delivery.zones or ((zone,) if zone else user.phone_zones or (default,))
        if legal := get_channel(delivery.channel).legal_hours(delivery, zones, settings):
            rules["legal_hours"] = legal
    return rules
