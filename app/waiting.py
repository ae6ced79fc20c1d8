"""What waits on this worker, counted a slice at a time and at a bounded cost."""

import asyncio
from contextlib import suppress
from functools import partial

from agents.runtime.runtime import Elsewhere
from agents.status.census import OBSTACLES, TABLES, Census, Waiting
from app.cached import Cached
from app.http.routes import Services
from schemas.errors import Unavailable

MOST_READ = 10_000
"""Of each table, over all of a worker's partitions. Past that, counts are estimates."""
_MOST_GROUPS = 500
_SLICE = 250


async def _count(services: Services) -> list[Waiting]:
    runtime, agents = services.runtime, services.agents
    if not (runtime.session and services.settings.delivery.enabled):
        return []
    partitions = runtime.session.generation.assignment.tasks.active
    total = Census(agents.provider_router.names_for)
    for number, table in ((number, table) for number in partitions for table in TABLES):
        census, cursor = Census(agents.provider_router.names_for), b""
        with suppress(Unavailable, Elsewhere):  # Its worker shows as restoring.
            for _ in range(max(1, MOST_READ // len(partitions) // _SLICE)):
                read = partial(census.read, table=table, cursor=cursor, most=_SLICE)
                cursor = runtime.read(agents.route, number, read)
                await asyncio.sleep(0)
                if not cursor:
                    break
            if cursor:
                census.extrapolate(cursor)
            total.add(census.groups)
    groups = sorted(total.groups, key=lambda each: (each.reason not in OBSTACLES, -each.count))
    return groups[:_MOST_GROUPS]


count_waiting = Cached(_count, timeout_s=1, fresh_s=0.5)
"""A process runs one worker, so it has one count."""
