"""What waits on this worker, counted in the background and at a bounded cost."""

import asyncio
from contextlib import suppress
from functools import partial
from time import monotonic

from agents.runtime.runtime import Elsewhere
from agents.status.census import OBSTACLES, TABLES, Census, Waiting
from app.http.routes import Services
from app.remembered import Remembered
from schemas.errors import Unavailable

MOST_READ = 10_000
"""Of each table, over all of a worker's partitions. Past that, counts are estimates."""
_MOST_GROUPS = 500
_SLICE = 250
# It rests this many times as long as it works, so that it takes 5% of the core at most.
_REST = 19


async def _count(services: Services) -> list[Waiting]:
    runtime, agents = services.runtime, services.agents
    if not (runtime.session and services.settings.delivery.enabled):
        return []
    partitions = runtime.session.generation.assignment.tasks.active
    total, owed_s = Census(agents.provider_router.names_for), 0.0
    for number, table in ((number, table) for number in partitions for table in TABLES):
        census, cursor = Census(agents.provider_router.names_for), b""
        with suppress(Unavailable, Elsewhere):  # Its worker shows as restoring.
            for _ in range(max(1, MOST_READ // len(partitions) // _SLICE)):
                began, read = monotonic(), partial(census.read, table=table, most=_SLICE)
                cursor = runtime.read(agents.route, number, partial(read, cursor=cursor))
                if (owed_s := owed_s + (monotonic() - began) * _REST) > 0.02:
                    await asyncio.sleep(owed_s)
                    owed_s = 0
                if not cursor:
                    break
            if cursor:
                census.extrapolate(cursor)
            total.add(census.groups)
    groups = sorted(total.groups, key=lambda each: (each.reason not in OBSTACLES, -each.count))
    return groups[:_MOST_GROUPS]


count_waiting = Remembered(_count, timeout_s=0.5, fresh_s=0.5)
"""A process runs one worker, so it has one count."""
