"""The pages that every deployment has: the overview and the dead letters."""

import asyncio
from collections import Counter
from contextlib import suppress

import msgspec
from aiohttp import web

from agents.status.metrics import LATENCY_BOUNDS_S
from app.dashboard.letters import LETTERS
from app.dashboard.overview import overview
from app.dashboard.rendering import Visit, page
from app.explain.reasons import MEANINGS
from app.http.routes import Routes
from app.stats import Stats, own_stats
from schemas.errors import BelfryError, Unavailable
from schemas.times import DAY_MS, as_datetime, now_ms

front = Routes()
routes = Routes()

# One worker that hangs must not hide the others.
_WORKER_TIMEOUT_S = 2
_LETTERS_SHOWN = 100


@front.add("GET", "/", reply=str, errors=(401, 403), media_type="text/html")
@page
async def show_dashboard(visit: Visit) -> web.Response:
    """The dashboard. It needs a key with the `read` scope, and asks a browser for one."""
    services, others = visit.services, list[str]()
    with suppress(Unavailable):
        others = sorted(set(services.runtime.owners) - {services.runtime.url})
    shelf, answers = await asyncio.gather(
        LETTERS.shelf(services.settings), asyncio.gather(*(_stats(visit, url) for url in others))
    )
    return visit.show(
        "overview",
        view=overview([own_stats(services), *filter(None, answers)], now_ms()),
        unreachable=[url for url, answer in zip(others, answers, strict=True) if not answer],
        shelf=shelf,
        slowest_s=LATENCY_BOUNDS_S[-1],
        switches=[
            (switch, as_datetime(switch.at_ms))
            for switch in services.agents.controls.switches.values()
            # A cancellation stays for good, and is news only for a day.
            if switch.action != "cancel" or switch.at_ms > now_ms() - DAY_MS
        ],
    )


@routes.add("GET", "/dashboard/dead-letters")
@page
async def show_dead_letters(visit: Visit) -> web.Response:
    if not (shelf := await LETTERS.shelf(visit.services.settings)):
        raise Unavailable("Kafka has not answered")
    causes = Counter(
        each.reason if each.code == "undelivered" else each.code for each in shelf.latest
    )
    return visit.show(
        "dead_letters",
        shelf=shelf,
        letters=shelf.latest[:_LETTERS_SHOWN],
        causes=causes.most_common(),
        meanings=MEANINGS,
    )


async def _stats(visit: Visit, url: str) -> Stats | None:
    with suppress(BelfryError, TimeoutError, msgspec.ValidationError):
        document = await asyncio.wait_for(visit.client.get("/v1/stats", url), _WORKER_TIMEOUT_S)
        return msgspec.convert(document, Stats, str_keys=True)
    return None
