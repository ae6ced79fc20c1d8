"""Creates sample users and templates, and publishes traffic to the public topics."""

import asyncio
import random
import secrets
from collections.abc import Iterable
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from typing import Any
from zlib import crc32

import click
import msgspec
from msgspec.structs import replace

from agents.inbox.streams import Kind
from app.http.controls import publish_here
from app.http.routes import Services
from app.templates.files import load_documents
from app.urls import own_url
from schemas.content import Priority
from schemas.engagement import Engagement, record_key
from schemas.errors import Unavailable
from schemas.inbox import FeedRow
from schemas.requests import Request, request_topic
from schemas.settings import AggregationSettings, Settings
from schemas.times import SECOND_MS, Duration, now_ms
from schemas.topics import ENGAGEMENT_EVENTS, USER_UPDATES
from schemas.users import UserUpdate

DEMO_USER = "demo"
_AUDIENCE = [f"sample-{number}" for number in range(1, 41)]
_NAMES = ["Ana", "Ben", "Chen", "Dara", "Eli", "Fatima", "Gus", "Hana", "Ivo", "Jun", "Kofi"]
_PREVIEWS = [
    "Sunrise over the harbour",
    "My first sourdough",
    "We adopted a cat",
    "Day one at work",
]
_LOCALES = ["en", "en", "en", "fr", "de", "es"]
# Short enough to watch a window close.
_WINDOW = Duration(10 * SECOND_MS)
_TICK_S = 0.25
_TICKS_PER_POST = 120
_RUN = secrets.token_hex(2)

_INVITATION = """
Open that address for the dashboard, or send a code yourself:

  curl {url}/v1/notifications -d '{{"idempotencyKey": "try-{run}", "userId": "demo", \
"templateId": "login_code", "variables": {{"code": "314159", "minutes": 5}}}}'
  curl '{url}/v1/sandbox/messages?userId=demo&limit=3'

What the user `demo` receives appears below. Ctrl-C stops everything.
"""


def demo_settings(settings: Settings) -> Settings:
    aggregation = settings.aggregation
    if aggregation.window == AggregationSettings().window:
        aggregation = replace(aggregation, window=_WINDOW)
    channels = {channel: replace(own, providers=None) for channel, own in settings.channels.items()}
    return replace(settings, aggregation=aggregation, providers={}, channels=channels)


async def set_up_demo(services: Services) -> None:
    if not services.settings.delivery.enabled:
        return
    for template in load_documents(Path(__file__).with_name("templates")):
        await publish_here(services, template.records())
    updates = [
        UserUpdate(
            type="profile",
            user_id=user_id,
            email=f"{user_id}@example.com",
            phone=f"+120255501{number:02}",  # A range that is kept for fiction.
            locale=_LOCALES[number % len(_LOCALES)],
            timezone="Europe/London",
            platform="android" if number % 2 else "ios",
            token=f"device-of-{user_id}",
            categories={"marketing": False} if number % 7 == 6 else None,
        )
        for number, user_id in enumerate([DEMO_USER, *_AUDIENCE])
    ]
    await services.publisher.publish(
        USER_UPDATES, [(u.user_id, msgspec.json.encode(u)) for u in updates]
    )


async def run_demo(services: Services) -> None:
    click.echo(_INVITATION.format(url=own_url(services.settings.http), run=_RUN))
    shown = 0
    with services.agents.dependencies.streams.listening(DEMO_USER, _show_row):
        for tick in count():
            with suppress(Unavailable):
                await _publish(services, tick)
            await asyncio.sleep(_TICK_S)
            shown = _show_messages(services, shown)


def likes(user_id: str, post: int, people: int) -> Iterable[tuple[str, bytes]]:
    """Records for the engagement topic, from people who have not been seen before."""
    number = crc32(f"{_RUN} {user_id} {post}".encode())
    for _ in range(people):
        event = Engagement(
            event_id=secrets.token_hex(8),
            event_type="like",
            actor_id=f"visitor-{secrets.token_hex(4)}",
            target_user_id=user_id,
            entity_type="post",
            entity_id=f"post_{number:08x}",
            timestamp=now_ms(),
            actor_name=random.choice(_NAMES),
            entity_preview=_PREVIEWS[post % len(_PREVIEWS)],
        )
        yield record_key(event), msgspec.json.encode(event)


async def _publish(services: Services, tick: int) -> None:
    post = tick // _TICKS_PER_POST
    records = list(likes(DEMO_USER, post, tick % 6 == 0))
    for user_id in random.choices(
        _AUDIENCE, [1 / rank for rank in range(1, 41)], k=random.randint(2, 9)
    ):
        records += likes(user_id, post, 1)
    await services.publisher.publish(ENGAGEMENT_EVENTS, records)
    if not services.settings.delivery.enabled:
        return
    user_id = DEMO_USER if tick % _TICKS_PER_POST in (4, 41) else random.choice(_AUDIENCE)
    choices: list[tuple[Priority, str, dict[str, Any]]] = [
        ("transactional", "login_code", {"code": f"{random.randrange(10**6):06}", "minutes": 5}),
        (
            "transactional",
            "order_shipped",
            {"order": f"A-{1000 + tick}", "total": 19.9 + tick % 60},
        ),
        ("marketing", "weekly_offer", {"percent": 20}),
    ]
    priority, template_id, variables = choices[2 if tick % 8 == 7 else tick % 2]
    request = Request(f"{_RUN}-{tick}", template_id, user_id, variables, caller="demo")
    request.campaign_id = "this-week" if priority == "marketing" else None
    await services.publisher.publish(
        request_topic(priority), [(user_id, msgspec.json.encode(request))]
    )


def _show_row(kind: Kind, row: object) -> None:
    if isinstance(row, FeedRow) and not row.read:
        click.echo(f"  inbox  {row.rendered_text}")


def _show_messages(services: Services, since: int) -> int:
    """Print what the sandbox has taken for the demo user since it had `since` messages in all."""
    assert services.sandbox
    fresh = islice(services.sandbox.newest_first(), services.sandbox.total - since)
    for message in reversed(list(fresh)):
        if message.user_id == DEMO_USER and not (message.silent or message.sensitive):
            click.echo(f"  {message.channel:6} {message.body.splitlines()[0]}")
    return services.sandbox.total
