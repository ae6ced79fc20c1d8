"""A campaign's totals and progress."""

from collections import defaultdict
from itertools import islice
from typing import Literal

from msgspec import Struct

from agents.runtime.batch import Batch
from agents.runtime.futures import together
from app.http.peers import FORWARDED
from app.http.routes import Call, Routes, Services, up_to
from schemas.deliveries import NotificationMeta
from schemas.errors import NotFound, Unavailable
from schemas.ids import key_for
from schemas.status import IN_PROGRESS
from schemas.times import rfc3339
from tables.campaigns import ACCEPTED, CAMPAIGNS, EMPTY, REACTIONS, WHOLE, Totals, total_of

routes = Routes()

MAX_LISTED = 2000
"""With more campaigns than this on a partition, the list has only some of them."""


class Progress(Struct):
    recipients: int
    """The notifications admitted so far. It grows while an audience is being read."""
    waiting: int
    """The notifications and deliveries that are queued or deferred."""
    finished: int
    """Those that have an outcome."""


class Campaign(Struct, rename="camel"):
    campaign_id: str
    status: Literal["sending", "paused", "cancelled", "done", "empty"]
    """`empty` says that its audience had no members."""
    progress: Progress
    totals: dict[str, dict[str, int]]
    """By channel, how many deliveries have each status now."""
    notifications: dict[str, int]
    """By status, those that wait or have ended before reaching a channel."""
    started_at: str
    updated_at: str


class Campaigns(Struct):
    items: list[Campaign]
    """The most recently active first."""


class _Share(Struct):
    """One worker's answer to another."""

    partitions: list[int]
    totals: list[Totals]


@routes.add("GET", "/v1/campaigns", "read", reply=Campaigns, query={"limit": up_to(500)})
async def list_campaigns(services: Services, call: Call) -> Campaigns | _Share:
    """The campaigns of the last 90 days."""
    limit = call.number("limit", 50, 500)
    if FORWARDED in call.request.headers:
        return _own_share(services, b"")
    found = sorted(await _gather(services, call, b""), key=lambda each: -each.updated_ms)
    return Campaigns([_view(services, each) for each in found[:limit]])


@routes.add("GET", "/v1/campaigns/{id:.+}", "read", "send", reply=Campaign, errors=(404,))
async def read_campaign(services: Services, call: Call) -> Campaign | _Share:
    """A campaign's totals by channel and status, and its progress."""
    key = key_for(call["id"])
    if FORWARDED in call.request.headers:
        return _own_share(services, key)
    for totals in await _gather(services, call, key):
        return _view(services, totals)
    raise NotFound("no such campaign", "id")


def _own_share(services: Services, prefix: bytes) -> _Share:
    def read(batch: Batch) -> list[Totals]:
        return [totals for _, totals in islice(batch.scan(CAMPAIGNS, prefix), MAX_LISTED)]

    runtime, agent = services.runtime, services.agents.route
    own = [number for number, url in enumerate(runtime.owners) if url == runtime.url]
    return _Share(own, [totals for number in own for totals in runtime.read(agent, number, read)])


async def _gather(services: Services, call: Call, prefix: bytes) -> list[Totals]:
    owners = services.runtime.owners
    others = set(owners) - {services.runtime.url}
    shares = await together([services.peers.fetch(call.request, url, _Share) for url in others])
    shares = [*shares, _own_share(services, prefix)]
    if sorted(n for share in shares for n in share.partitions) != list(range(len(owners))):
        raise Unavailable("A partition is moving")
    parts = defaultdict[str, list[Totals]](list)
    for share in shares:
        for totals in share.totals:
            parts[totals.campaign_id].append(totals)
    return list(map(total_of, parts.values()))


def _view(services: Services, totals: Totals) -> Campaign:
    controls, counts = services.agents.controls, totals.counts
    whole = counts.get(WHOLE, {})
    recipients, is_empty = whole.pop(ACCEPTED, 0), whole.pop(EMPTY, 0) > 0
    statuses = [pair for each in counts.values() for pair in each.items()]
    waiting = sum(count for status, count in statuses if status in IN_PROGRESS)
    finished = sum(count for status, count in statuses if status not in REACTIONS) - waiting
    about = NotificationMeta("", "", totals.submitted_ms, campaign_id=totals.campaign_id)
    status: Literal["sending", "paused", "cancelled", "done", "empty"]
    if controls.cancels(about):
        status = "cancelled"
    elif waiting:
        status = "paused" if controls.pauses(about) else "sending"
    else:
        status = "empty" if is_empty and not recipients else "done"
    return Campaign(
        totals.campaign_id,
        status,
        Progress(recipients, waiting, finished),
        {channel: each for channel, each in counts.items() if channel != WHOLE and each},
        whole,
        rfc3339(totals.started_ms),
        rfc3339(totals.updated_ms),
    )
