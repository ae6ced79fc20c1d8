"""Under `belfry up`: what the sandbox was sent, and the demo user's inbox."""

from itertools import islice

from aiohttp import web
from msgspec.structs import replace

from agents.channels import all_channels
from agents.providers.sandbox import SandboxMessage
from app.dashboard.rendering import Visit, action, email, page
from app.demo import DEMO_USER, likes
from app.explain.lookup import api_path
from app.http.routes import Routes
from schemas.addresses import masked
from schemas.errors import NotFound
from schemas.topics import ENGAGEMENT_EVENTS

routes = Routes()

_USER = f"/v1/users/{DEMO_USER}"
_MESSAGES_SHOWN = 30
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
    templates = services.agents.controls.readable_templates()
    # A token can change the user's inbox and preferences, so it is only for those who could.
    issued = visit.may_act and await visit.client.send("POST", f"{_USER}/token?ttlSeconds=86400")
    return visit.show(
        "sandbox",
        messages=shown,
        only=only,
        channels_with_html=_CHANNELS_WITH_HTML,
        demo_user=DEMO_USER,
        token=issued and issued["token"],
        plain_templates=[each.id for each in templates if not each.template.sensitive],
        waiting=await _waiting(visit),
    )


@routes.add("GET", "/dashboard/sandbox/message")
@page
async def show_message(visit: Visit) -> web.Response:
    return visit.show("message", message=_email_in_question(visit))


@routes.add("GET", "/dashboard/sandbox/email")
@page
async def show_email(visit: Visit) -> web.Response:
    return email(_email_in_question(visit).html or "")


@routes.add("POST", "/dashboard/sandbox/likes")
@action
async def send_likes(visit: Visit) -> None:
    people = visit.call.number("people", 1, _MOST_LIKES)
    await visit.services.publisher.publish(ENGAGEMENT_EVENTS, likes(DEMO_USER, _POST, people))


@routes.add("POST", "/dashboard/sandbox/flush")
@action
async def flush(visit: Visit) -> None:
    await visit.client.send("POST", "/v1/aggregation/flush", {"aggregation_key": _group()})


def _group() -> str:
    """The aggregation key of the post that the buttons like."""
    return next(iter(likes(DEMO_USER, _POST, 1)))[0]


async def _waiting(visit: Visit) -> tuple[int, str] | None:
    """How many of the buttons' likes the row does not show yet, and when their window ends."""
    window = await visit.client.get(api_path("aggregation/window", key := _group()))
    if not (window and window["window_expires_at"]):
        return None
    rows = (await visit.client.get(f"{_USER}/inbox?category=like&limit=200"))["items"]
    shown = next((row["params"]["count"] for row in rows if row["collapse_key"] == key), 1)
    return (
        (window["count"] - shown, window["window_expires_at"]) if window["count"] > shown else None
    )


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
