"""Templates, filled in with made-up variables."""

from contextlib import suppress
from typing import NamedTuple

from aiohttp import web

from agents.channels import Channel
from agents.channels.email import EMAIL
from agents.routing import branding
from agents.runtime.faults import Fault
from agents.templates import CompiledTemplate, RenderError
from app.dashboard.rendering import Visit, email, page
from app.http.routes import Routes
from app.templates.preview import channels_of, sample_context
from app.templates.samples import sample_variables
from schemas.content import ChannelName, Content
from schemas.deliveries import NotificationMeta
from schemas.errors import Invalid, NotFound

routes = Routes()

# The types alone would make "[first_actor] and 3 others interacted with your [entity type]".
_ENGAGEMENT = {
    "count": 4,
    "others_count": 3,
    "first_actor": "Ana",
    "recent_actors": ["Dara", "Chen", "Ben"],
    "event_type": "like",
    "entity_type": "post",
}


class Preview(NamedTuple):
    channel: ChannelName
    content: Content | None
    note: str = ""


@routes.add("GET", "/dashboard/templates")
@page
async def list_templates(visit: Visit) -> web.Response:
    controls = visit.services.agents.controls
    return visit.show("templates", templates=controls.readable_templates(), faults=_faults(visit))


@routes.add("GET", "/dashboard/template")
@page
async def show_template(visit: Visit) -> web.Response:
    compiled, locale = _chosen(visit)
    previews = [_preview(visit, compiled, channel, locale) for channel in channels_of(compiled)]
    controls, brand = visit.services.agents.controls, visit.query("brand")
    about = NotificationMeta("", "", 0)
    with suppress(Invalid):  # Each preview says so.
        branding.pin(controls, about, compiled, brand)
    return visit.show(
        "template",
        compiled=compiled,
        locale=locale,
        previews=previews,
        brands=sorted(controls.brands.current),
        brand=brand,
        about=about,
        faults=_faults(visit),
    )


@routes.add("GET", "/dashboard/template/email")
@page
async def show_email(visit: Visit) -> web.Response:
    compiled, locale = _chosen(visit)
    content = _preview(visit, compiled, EMAIL, locale).content
    if not (content and content.html):
        raise NotFound("This template makes no HTML email")
    return email(content.html)


def _faults(visit: Visit) -> list[Fault]:
    kinds = ("document_fault", "template_unreadable")
    return [each for each in visit.services.runtime.group.faults.active() if each.kind in kinds]


def _chosen(visit: Visit) -> tuple[CompiledTemplate, str]:
    if not (compiled := visit.services.agents.controls.template(visit.query("id"))):
        raise NotFound("There is no such template")
    locales, default = compiled.template.locales, visit.services.settings.delivery.default_locale
    wanted = (visit.query("locale"), compiled.template.default_locale or default, *locales)
    return compiled, next(each for each in wanted if each in locales)


def _preview(visit: Visit, compiled: CompiledTemplate, channel: Channel, locale: str) -> Preview:
    defaults = visit.services.settings.delivery
    given = _ENGAGEMENT if compiled.template.priority == "social" else {}
    try:
        content = compiled.render(
            channel.name,
            sample_variables(compiled, given),
            locale,
            defaults.default_timezone,
            defaults.default_locale,
            sample_context(visit.services.agents.controls, compiled, visit.query("brand")),
        )
    except (RenderError, Invalid) as error:
        return Preview(channel.name, None, f"It cannot be shown with made-up variables: {error}")
    return Preview(channel.name, content, channel.describe_size(content))
