"""Changes to templates and switches, which are answered only when every worker has them.

Each worker follows the controls topic at its own pace. Without this, a request sent just after
the reply could reach a worker that still holds the old template, or has not heard of a cancel.
"""

import asyncio
from contextlib import suppress

from agents.controls import ControlRecord
from agents.runtime.futures import together
from app.http.problems import Unconfirmed
from app.http.routes import Call, Routes, Services
from schemas.errors import Unavailable
from schemas.times import SECOND_MS
from schemas.topics import CONTROLS

routes = Routes()

_REFRESH = "/v1/controls/refresh"
# The group drops a dead worker after the session timeout, and then needs a moment to rebalance.
_REBALANCE_S = 10
_ROUND_S, _RETRY_S = 2, 0.05


@routes.add("POST", _REFRESH, "read", status=204)
async def refresh_controls(services: Services, call: Call) -> None:
    """Reply once this worker has every template and switch. Workers ask it of each other."""
    await services.runtime.refresh_global_table()


async def publish_here(services: Services, records: list[ControlRecord]) -> None:
    """Publish, and wait until this worker has the records, which is enough for `belfry up`."""
    await services.publisher.publish(CONTROLS, records)
    await services.runtime.refresh_global_table()


async def publish_everywhere(services: Services, key: str, records: list[ControlRecord]) -> None:
    """Publish the records, and wait until every worker has them. `key` is the caller's API key."""
    await services.publisher.publish(CONTROLS, records)
    runtime, confirmed, silent = services.runtime, set[str](), {services.runtime.url}

    async def confirm(url: str) -> None:
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(_ROUND_S):
                if url == runtime.url:
                    await runtime.refresh_global_table()
                else:
                    await services.peers.tell(key, url, _REFRESH)
            confirmed.add(url)

    try:
        async with asyncio.timeout(
            services.settings.kafka.session_timeout / SECOND_MS + _REBALANCE_S
        ):
            while True:
                # One that joins later reads the whole topic before it starts work.
                with suppress(Unavailable):
                    silent = set(runtime.workers) - confirmed
                    await together(map(confirm, silent))
                    if silent <= confirmed:
                        return
                await asyncio.sleep(_RETRY_S)
    except TimeoutError:
        names = ", ".join(sorted(silent - confirmed))
        raise Unconfirmed(f"The change is saved, but {names} has not confirmed it") from None
