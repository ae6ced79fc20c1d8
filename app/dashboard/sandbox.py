"""Under `belfry up`: what the sandbox was sent, and the demo user's inbox."""

from itertools import islice

import msgspec
from aiohttp import web
from msgspec.structs import replace

from agents.channels import all_channels
from agents.providers.sandbox import SandboxMessage
from app.dashboard.rendering import Visit, email, page
from app.demo import DEMO_USER, likes
from app.http.routes import Call, Routes, Services
from schemas.addresses import masked
from schemas.errors import NotFound
from schemas.inbox import Feed, FeedRow
from schemas.topics import ENGAGEMENT_EVENTS

routes = Routes()

_MESSAGES_SHOWN, _ROWS_SHOWN = 30, 8
_MOST_LIKES = 1000
# The demo's own traffic counts its posts up from zero.
_POST = -1
# Their messages have a page of their own.
_CHANNELS_WITH_HTML = {channel.name for channel in all_channels() if "html" in channel.fields}


@routes.add("GET", "/dashboard/sandbox")
@page
async def show_sandbox(visit: Visit) -> web.Response:
    services, only = visit.services, visit.query("user")
    assert services.sandbox
    messages = islice(services.sandbox.newest_first(only or None), _MESSAGES_SHOWN)
    shown = list(map(_fit_to_show, messages))
    inbox = await visit.client.get(f"/v1/users/{DEMO_USER}/inbox?limit={_ROWS_SHOWN}")
    feed = msgspec.convert(inbox, Feed)
    return visit.show(
        "sandbox",
        messages=shown,
        only=only,
        channels_with_html=_CHANNELS_WITH_HTML,
        demo_user=DEMO_USER,
        unread=feed.unread,
        rows=[_row_to_show(services, row) for row in feed.items],
        # A session can only read, so there are buttons only where no key is needed.
        may_act=services.keys.is_open,
    )


@routes.add("GET", "/dashboard/sandbox/message")
@page
async def show_message(visit: Visit) -> web.Response:
    return visit.show("message", message=_email_in_question(visit))


@routes.add("GET", "/dashboard/sandbox/email")
@page
async def show_email(visit: Visit) -> web.Response:
    return email(_email_in_question(visit).html or "")


@routes.add("POST", "/dashboard/sandbox/likes", "send", status=204)
async def send_likes(services: Services, call: Call) -> None:
    people = call.number("people", 1, _MOST_LIKES)
    await services.publisher.publish(ENGAGEMENT_EVENTS, likes(DEMO_USER, _POST, people))


def _email_in_question(visit: Visit) -> SandboxMessage:
    assert visit.services.sandbox
    wanted = visit.query("id")
    for message in visit.services.sandbox.newest_first(visit.query("user")):
        if message.notification_id == wanted and message.channel in _CHANNELS_WITH_HTML:
            return _fit_to_show(message)
    raise NotFound("The sandbox no longer has this email")


def _fit_to_show(message: SandboxMessage) -> SandboxMessage:
    shown = replace(message, address=masked(message.address))
    return replace(shown, subject=None, body="", html=None) if message.sensitive else shown


def _row_to_show(services: Services, row: FeedRow) -> FeedRow:
    template = services.agents.controls.template(row.template_id)
    if template and not template.template.sensitive:
        return row
    return replace(row, title=None, rendered_text="")
