"""Campaigns, with their progress and totals."""

from typing import get_args

from aiohttp import web

from app.dashboard.rendering import Visit, page
from app.explain.lookup import api_path
from app.http.routes import Routes
from schemas.errors import NotFound
from schemas.status import Status

routes = Routes()

_LISTED = 100


@routes.add("GET", "/dashboard/campaigns")
@page
async def list_campaigns(visit: Visit) -> web.Response:
    listed = await visit.client.get(f"/v1/campaigns?limit={_LISTED}")
    return visit.show("campaigns", campaigns=listed["items"])


@routes.add("GET", "/dashboard/campaign")
@page
async def show_campaign(visit: Visit) -> web.Response:
    if not (campaign := await visit.client.get(api_path("campaigns", visit.query("id")))):
        raise NotFound("There is no such campaign")
    rows = campaign["totals"] | {"": campaign["notifications"]}
    statuses = [each for each in get_args(Status) if any(row.get(each) for row in rows.values())]
    return visit.show("campaign", campaign=campaign, rows=rows, statuses=statuses)
