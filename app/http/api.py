"""All the routes of one worker."""

from functools import cache
from typing import Any

from app import metrics, stats
from app.dashboard import home, site
from app.http import (
    addresses,
    aggregation,
    audiences,
    campaigns,
    components,
    controls,
    documents,
    history,
    inbox,
    notifications,
    openapi,
    preferences,
    probes,
    sandbox,
    switches,
    unsubscribe,
    user_export,
    users,
    webhooks,
)
from app.http.routes import Call, Routes, Services
from schemas.settings import Settings


def all_routes(settings: Settings, *, local: bool) -> Routes:
    routes = Routes([*aggregation.routes, *probes.routes])
    routes += [*metrics.routes, *stats.routes, *controls.routes, *home.front]
    if settings.delivery.enabled:
        routes += [*notifications.routes, *history.routes, *users.routes, *inbox.routes]
        routes += [*documents.routes, *webhooks.routes, *unsubscribe.routes, *addresses.routes]
        routes += [*switches.routes, *preferences.routes, *campaigns.routes, *audiences.routes]
        routes += user_export.routes
        routes += components.routes
        if local:
            routes += sandbox.routes
    document = cache(lambda: openapi.document(routes))

    @routes.add("GET", "/openapi.json", reply=dict[str, Any])
    async def describe_api(services: Services, call: Call) -> dict[str, Any]:
        """This document."""
        return document()

    return Routes([*routes, *site.pages(settings, local=local)])
