"""Finds the provider that a `kind` names, in Belfry or in another package, and builds it.

A kind is an entry point that names a `Provider` class. The annotation of that class's `settings`
argument is the type of its section. Only the kinds in use are imported, with their libraries.
"""

import json
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, get_type_hints

from agents.channels import provider_channels
from agents.providers.base import Provider
from schemas.errors import Invalid
from schemas.providers import CommonSettings

GROUP = "belfry.providers"
# Listed here and not in `pyproject.toml`, so that a checkout works without being installed again.
BUILT_IN = [
    EntryPoint(kind, f"agents.providers.{kind}:{kind.capitalize()}", GROUP)
    for kind in (
        *("apns", "fcm", "webpush"),
        *("twilio", "sns"),
        *("ses", "smtp", "sendgrid", "postmark"),
        *("webhook", "slack", "teams"),
    )
]


def settings_type(kind: str) -> type[CommonSettings]:
    """Raises `Invalid` if no package has this kind, or if the one that has it is faulty."""
    return _load(kind)[1]


def build_provider(settings: CommonSettings, webhook_url: str | None) -> Provider:
    """Call this inside the event loop.

    Raises:
        Invalid: naming a setting of this provider's section that cannot be used.
    """
    provider_type, _ = _load(settings.kind)
    provider = provider_type(settings, webhook_url)  # type: ignore[call-arg]
    provider.channel = settings.channel
    return provider


@cache
def _load(kind: str) -> tuple[type[Provider], type[CommonSettings]]:
    entry = _entry_for(kind)
    try:
        provider_type = entry.load()
        own_settings: Any = get_type_hints(provider_type.__init__).get("settings")
    except Exception as error:  # noqa: BLE001 - it is another package's code.
        problem = f"{entry.value} cannot be loaded ({type(error).__name__}: {error})"
        raise Invalid(problem, "kind") from None
    if rule := _broken_rule(kind, provider_type, own_settings):
        raise Invalid(f"{entry.value} must {rule}", "kind")
    return provider_type, own_settings


def _entry_for(kind: str) -> EntryPoint:
    entries = [*BUILT_IN, *entry_points(group=GROUP)]
    match [each for each in entries if each.name.lower() == kind]:
        case [entry]:
            return entry
        case []:
            known = json.dumps(sorted({each.name for each in entries}))
            raise Invalid(f"must be one of {known}, or install the package that has it", "kind")
        case several:
            owners = " and ".join(each.value for each in several)
            raise Invalid(f"{kind} is claimed by {owners}; uninstall one", "kind")


def _broken_rule(kind: str, provider_type: object, own_settings: object) -> str | None:
    if not (isinstance(provider_type, type) and issubclass(provider_type, Provider)):
        return "be a subclass of Provider"
    if missing := provider_type.__abstractmethods__:
        return f"implement {' and '.join(sorted(missing))}"
    if not (isinstance(own_settings, type) and issubclass(own_settings, CommonSettings)):
        return "annotate its `settings` argument with a subclass of CommonSettings"
    if own_settings.__struct_config__.tag != kind:
        return f'take settings that have tag="{kind}"'
    channels = [each.name for each in provider_channels()]
    if getattr(own_settings, "channel", None) not in channels:
        return f"take settings whose `channel` is one of {json.dumps(channels)}"
    return None
