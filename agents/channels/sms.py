"""Text messages, to a user's phone number."""

from agents.channels.base import Channel, Destination
from agents.routing import hours
from agents.templates.sms import sms_segments
from schemas.addresses import locate_phone
from schemas.content import Content
from schemas.deliveries import Delivery
from schemas.requests import Recipient
from schemas.settings import DeliverySettings
from tables.users import User


class SmsChannel(Channel):
    name, letter, position = "sms", "s", 2
    fields = ("body",)
    max_size, size_unit = 1600, "characters"
    is_gsm_cheaper = True
    expires_at_closing_time = True  # A carrier's queue must not carry it into the night.

    def destinations(self, user: User) -> list[Destination]:
        return [Destination(user.phone, user.country)] if user.phone else []

    def direct_destinations(self, to: Recipient) -> list[Destination]:
        if not to.phone:
            return []
        country, zones = locate_phone(to.phone)
        return [Destination(to.phone, country, zones=(to.timezone,) if to.timezone else zones)]

    def size(self, content: Content) -> int:
        return len(content.body)

    def describe_size(self, content: Content) -> str:
        encoding, segments = sms_segments(content.body)
        plural = "s" * (segments != 1)
        return f"{len(content.body)} characters, {encoding}, {segments} segment{plural}"

    def legal_hours(
        self, delivery: Delivery, zones: tuple[str, ...], settings: DeliverySettings
    ) -> hours.Rule:
        return hours.legal_hours(delivery.address, delivery.country, zones, settings.sms_hours)


SMS = SmsChannel()
