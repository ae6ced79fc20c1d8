"""Decides what the settings forbid: templates for a caller, and addresses for any message."""

import re
from collections.abc import Iterable
from fnmatch import translate
from glob import escape

from schemas.addresses import clean_email, clean_phone
from schemas.deliveries import Delivery
from schemas.errors import Invalid
from schemas.settings import Settings
from schemas.status import Why

_USER = "user:"
_PHONE_PATTERN = re.compile(r"\+[0-9*]+")
_PHONE_PUNCTUATION = re.compile(r"[\s().-]")


class Guards:
    def __init__(self, settings: Settings) -> None:
        """Raises `Invalid` for a pattern in `delivery.allow` that could match nothing."""
        self.templates = {
            name: _compile(caller.templates)
            for name, caller in settings.callers.items()
            if caller.templates is not None
        }
        """For each caller that is restricted, what its templates' ids must match."""
        self._countries = {
            name: {country.upper() for country in channel.countries}
            for name, channel in settings.channels.items()
            if channel.countries is not None
        }
        allow = settings.delivery.allow
        self._allows_all = allow is None or "*" in allow
        patterns = [_clean(each.strip()) for each in allow or () if each != "*"]
        self._users = _compile(p.removeprefix(_USER) for p in patterns if p.startswith(_USER))
        addresses = [each for each in patterns if not each.startswith(_USER)]
        # By channel, since a URL or a device token may be made to end like an email address.
        self._addresses = {
            "email": _compile(each for each in addresses if "@" in each),
            "sms": _compile(each for each in addresses if "@" not in each),
        }
        self.restricts_addresses = bool(self._countries) or not self._allows_all

    def forbids_template(self, caller: str | None, template_id: str) -> bool:
        allowed = self.templates.get(caller or "")
        return bool(allowed and not allowed.match(template_id))

    def reason_to_stop(self, delivery: Delivery) -> Why | None:
        if not (self._allows_all or self._is_listed(delivery)):
            return "not_allowed"
        countries = self._countries.get(delivery.channel)
        if countries is not None and delivery.country not in countries:
            return "country_not_allowed"
        return None

    def _is_listed(self, delivery: Delivery) -> bool:
        """A listed user's own addresses are allowed, but `to` could name anyone's."""
        if not delivery.direct and self._users.match(delivery.about.user_id):
            return True
        allowed = self._addresses.get(delivery.channel)
        return bool(allowed and allowed.match(delivery.address.lower()))


def _clean(pattern: str) -> str:
    """The pattern in the spelling that addresses are stored in."""
    field, is_exact = "delivery.allow", "*" not in pattern
    if pattern.startswith(_USER):
        return pattern
    if "@" in pattern:
        return (clean_email(pattern, field) if is_exact else pattern).lower()
    if _PHONE_PATTERN.fullmatch(digits := _PHONE_PUNCTUATION.sub("", pattern)):
        return clean_phone(digits, field) if is_exact else digits
    raise Invalid(f"{pattern!r} is not like *@example.com, +1202555* or user:qa-*", field)


def _compile(patterns: Iterable[str]) -> re.Pattern[str]:
    """Matches all of a text that fits any of the patterns. Only `*` is special."""
    globs = ("*".join(map(escape, each.split("*"))) for each in patterns)
    return re.compile("|".join(map(translate, globs)) or "(?!)")
