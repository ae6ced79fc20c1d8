"""Applies a message's brand: its layout and variables, who it is from, and which providers."""

from collections.abc import Collection
from typing import Any

from agents.channels import Channel
from agents.controls import Controls
from agents.templates import CompiledTemplate
from agents.templates.context import EVERY_KEY, Context
from agents.unit_of_work import UnitOfWork
from agents.users.consent import Refusal
from schemas.deliveries import Delivery, NotificationMeta
from schemas.documents import Brand
from schemas.errors import Invalid
from schemas.templates import quoted_id
from tables.users import User

_PROFILE_FIELDS = ("email", "phone", "locale", "timezone")


def pin(
    controls: Controls, about: NotificationMeta, template: CompiledTemplate, brand_id: str | None
) -> None:
    """Fix the versions of its brand and layout. `brand_id` overrides the template's.

    Raises:
        Invalid: if either does not exist.
        TemplateUnreadable
    """
    brand_id, layout_id = brand_id or template.template.brand, template.template.layout
    if brand_id:
        if not (brand := controls.brand(brand_id)):
            raise Invalid(f"there is no brand {quoted_id(brand_id)}", "brand")
        layout_id = brand.layout if layout_id is None else layout_id
    if layout_id and not controls.layout(layout_id):
        raise Invalid(f"there is no layout {quoted_id(layout_id)}", "layout")
    about.brand, about.brand_version = brand_id, controls.brands.current.get(brand_id or "")
    about.layout = layout_id or None
    about.layout_version = controls.layouts.current.get(layout_id or "")


def context_for(
    controls: Controls, about: NotificationMeta, profile: dict[str, Any] | None = None
) -> Context:
    """With the versions that it was admitted with. Raises `TemplateUnreadable`."""
    brand = {"id": about.brand, **_brand(controls, about).variables} if about.brand else {}
    layout = controls.layout(about.layout, about.layout_version) if about.layout else None
    return Context(profile or {}, brand, layout)


def context_for_user(
    controls: Controls, about: NotificationMeta, template: CompiledTemplate, user: User
) -> Context:
    """With as much of the profile as the template and the layout read."""
    context = context_for(controls, about)
    keys: Collection[str] = template.reads.get("user", ())
    if context.layout and "user" in context.layout.reads:
        keys = {*keys, *context.layout.reads["user"]}
    if not keys:
        return context
    whole = (
        {"id": about.user_id} | {name: getattr(user, name) for name in _PROFILE_FIELDS} | user.data
    )
    shown = whole if EVERY_KEY in keys else {key: whole[key] for key in keys if key in whole}
    return Context(shown, context.brand, context.layout)


def bind(
    uow: UnitOfWork, deliveries: list[Delivery], channel: Channel
) -> tuple[list[Delivery], Refusal | None]:
    """Give them their brand's sender and providers, and leave out those for other brands' apps.

    If that leaves none, it returns the reason, and one delivery to report it on.
    """
    brand, router = _brand(uow.controls, deliveries[0].about), uow.dependencies.provider_router
    providers = router.allowed(channel.name, brand.providers)
    identity = getattr(brand, channel.name, None)
    kept = []
    for each in deliveries:
        owner = each.address_provider or each.owner
        if providers and owner in router.dispatchers and owner not in providers:
            continue
        each.providers = providers
        if identity:
            each.sender, each.reply_to = identity.sender, getattr(identity, "reply_to", None)
        if channel.needs_provider and not each.sender:
            _keep_first_sender(uow, each, channel)
        kept.append(each)
    return (kept, None) if kept else (deliveries[:1], Refusal("no_address"))


def _keep_first_sender(uow: UnitOfWork, delivery: Delivery, channel: Channel) -> None:
    """The brand names no sender, so its best provider's stands, whichever provider is called."""
    settings = uow.dependencies.settings.providers
    names = [each.name for each in uow.dependencies.provider_router.routes(delivery)]
    senders = [getattr(settings.get(name), "sender", None) for name in names]
    if len(set(senders)) < 2:
        return
    if channel.sender_is_portable:
        delivery.sender = senders[0]
    else:
        pairs = zip(names, senders, strict=True)
        delivery.providers = tuple(name for name, sender in pairs if sender == senders[0])


def _brand(controls: Controls, about: NotificationMeta) -> Brand:
    brand = controls.brand(about.brand or "", about.brand_version)
    assert brand, "Versions of documents are never deleted"
    return brand
