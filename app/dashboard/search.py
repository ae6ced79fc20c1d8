"""Finding a notification, and its timeline."""

import unicodedata
from contextlib import suppress
from typing import Any

from aiohttp import web

from agents.documents import TemplateUnreadable
from agents.runtime.futures import together
from app.dashboard.rendering import Visit, page
from app.dashboard.steps import by_step
from app.explain import lookup
from app.explain.lookup import Finding
from app.explain.stories import Story
from app.http.routes import Routes
from schemas.errors import Invalid, NotFound

routes = Routes()

_PAGE = 20


@routes.add("GET", "/dashboard/search")
@page
async def search(visit: Visit) -> web.Response:
    """One box takes all four kinds of name, since their shapes do not tell them apart."""
    get, pasted = visit.client.get, visit.query("q").strip()
    if not (text := _visible(pasted)):
        return visit.show("search", findings=[], remarks=[])
    if (wanted := lookup.as_id(text)) and (story := await lookup.notification(get, wanted)):
        return _show_story(visit, story)
    findings: list[Finding] = []
    for name in dict.fromkeys((pasted, text)):  # An id may really hold such marks.
        findings += [await lookup.user(get, name, _PAGE), await lookup.key(get, name, _PAGE)]
    remark = "Give the whole of a notification id, user id, address or idempotency key."
    try:
        findings[:0] = await lookup.address(get, text, _PAGE)
    except Invalid as error:
        remark = f"An address {error.problem}."
    known = [each for each in findings if each.is_known]
    if not known and findings[0].kind == "Address" and ("@" in text or text.startswith("+")):
        known = findings[:1]  # It says that no profile holds it.
    return await _show_findings(visit, known, remarks=[remark, lookup.NO_TRACE], text=text)


def _visible(text: str) -> str:
    """Without the direction marks and zero-width characters that come with copied text."""
    return "".join(each for each in text if unicodedata.category(each) != "Cf").strip()


@routes.add("GET", "/dashboard/user")
@page
async def show_user(visit: Visit) -> web.Response:
    if not (user_id := visit.query("id")):
        raise Invalid("is required", "id")
    finding = await lookup.user(visit.client.get, user_id, _PAGE, visit.query("cursor"))
    return await _show_findings(visit, [finding])


@routes.add("GET", "/dashboard/notification")
@page
async def show_notification(visit: Visit) -> web.Response:
    wanted = lookup.as_id(visit.query("id"))
    if not (story := wanted and await lookup.notification(visit.client.get, wanted)):
        raise NotFound("No notification of the last 30 days has this id")
    return _show_story(visit, story)


async def _show_findings(visit: Visit, findings: list[Finding], **values: Any) -> web.Response:
    users = {
        each.name: await _user_details(visit, each.name)
        for each in findings
        if each.kind == "User" and each.is_known
    }
    return visit.show("search", findings=findings, users=users, **values)


async def _user_details(visit: Visit, user_id: str) -> dict[str, Any]:
    """The API's replies as one. An erased user has none of them, and a new one only some."""
    parts = ("preferences/effective", "audiences", "endpoints")
    asked = (visit.client.get(f"{lookup.api_path('users', user_id)}/{part}") for part in parts)
    return {name: value for reply in await together(asked) for name, value in (reply or {}).items()}


def _show_story(visit: Visit, story: Story) -> web.Response:
    compiled = None
    with suppress(TemplateUnreadable):
        template_id = story.summary.template_id or ""
        compiled = visit.services.agents.controls.template(template_id, story.template_version)
    steps = by_step(compiled.steps, story.summary.per_channel) if compiled else []
    return visit.show("notification", story=story, steps=steps)
