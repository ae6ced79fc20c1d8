"""Renders a message for its reader, and again at its call if only its variables were stored."""

from collections.abc import Mapping
from typing import Any

import msgspec

from agents.routing import branding
from agents.templates import CompiledTemplate
from agents.templates.context import NO_CONTEXT, Context
from agents.unit_of_work import UnitOfWork
from agents.users import profiles
from schemas.content import ChannelName, Content
from schemas.deliveries import Delivery, NotificationMeta, RenderArgs
from schemas.requests import Recipient
from tables.users import User


def render(
    uow: UnitOfWork,
    template: CompiledTemplate,
    channel: ChannelName,
    variables: Mapping[str, Any],
    user: User,
    about: NotificationMeta,
) -> Content:
    """Render for a user's own locale and profile, with the brand and layout of `about`."""
    uow.batch.check_time()
    context = NO_CONTEXT
    if about.brand or about.layout or template.reads:
        context = branding.context_for_user(uow.controls, about, template, user)
    return template.render(channel, variables, *locales_for(uow, user, None), context)


def render_again(uow: UnitOfWork, delivery: Delivery, args: RenderArgs) -> Content:
    """The content that it had when it was routed. Raises `TemplateUnreadable`."""
    uow.batch.check_time()
    about = delivery.about
    template = uow.controls.template(about.template_id or "", about.template_version)
    assert template, "Versions of templates are never deleted"
    variables, context = msgspec.json.decode(args.variables), NO_CONTEXT
    if about.brand or about.layout or args.user:
        context = branding.context_for(uow.controls, about, msgspec.json.decode(args.user or "{}"))
    locales = (args.locale, args.zone, args.default_locale)
    return template.render(delivery.channel, variables, *locales, context)


def args_if_shorter(
    length: int, variables: Mapping[str, Any], locales: tuple[str, str, str], context: Context
) -> RenderArgs | None:
    """What to store in place of long content, if that would be less."""
    encoded = msgspec.json.encode(variables).decode()
    profile = msgspec.json.encode(context.user).decode() if context.user else ""
    return RenderArgs(encoded, *locales, profile) if len(encoded) + len(profile) < length else None


def locales_for(uow: UnitOfWork, user: User, to: Recipient | None) -> tuple[str, str, str]:
    """The locale, the time zone and the locale to fall back on."""
    defaults = uow.settings
    locale = (to and to.locale) or user.locale or defaults.default_locale
    zone = (to and to.timezone) or profiles.zone_of(user) or defaults.default_timezone
    return locale, zone, defaults.default_locale
