"""The pages that every deployment has: the overview and the dead letters."""

import asyncio
from collections import Counter

from aiohttp import web

from agents.status.metrics import LATENCY_BOUNDS_S
from app.dashboard.cluster import gather
from app.dashboard.letters import LETTERS
from app.dashboard.overview import overview
from app.dashboard.problems import problems
from app.dashboard.rendering import Visit, page
from app.explain.reasons import MEANINGS
from app.http.routes import Routes
from schemas.errors import Unavailable
from schemas.times import now_ms

front = Routes()
routes = Routes()

_LETTERS_SHOWN = 100


@front.add("GET", "/", reply=str, errors=(401, 403), media_type="text/html")
@page
async def show_dashboard(visit: Visit) -> web.Response:
    """The dashboard. It needs a key with the `read` scope, and asks a browser for one."""
    services = visit.services
    sample, cluster = await asyncio.gather(LETTERS.sample(services.settings), gather(visit))
    view, switches = overview(cluster, now_ms()), services.agents.controls.switches.values()
    return visit.show(
        "overview",
        cluster=cluster,
        view=view,
        problems=problems(cluster, view, switches, sample, now_ms()),
        sample=sample,
        sources=services.settings.sources,
        slowest_s=LATENCY_BOUNDS_S[-1],
        meanings=MEANINGS,
    )


@routes.add("GET", "/dashboard/dead-letters")
@page
async def show_dead_letters(visit: Visit) -> web.Response:
    if not (sample := await LETTERS.sample(visit.services.settings)):
        raise Unavailable("Kafka has not answered")
    causes = Counter(
        each.reason if each.code == "undelivered" else each.code for each in sample.latest
    )
    return visit.show(
        "dead_letters",
        sample=sample,
        letters=sample.latest[:_LETTERS_SHOWN],
        causes=causes.most_common(),
        meanings=MEANINGS,
    )
