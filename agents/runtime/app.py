"""Hosts the runtime in Faust, which gives the agents, the lifecycle and the web server.

Faust's own consumer, producer and tables are left out through its boot strategy: they commit,
recover and assign in ways that lose or repeat work.
"""

import asyncio
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

import faust
from faust.app import BootStrategy
from mode import Service, ServiceT

from agents.runtime.agent import Agent
from agents.runtime.runtime import Runtime
from schemas.settings import Settings


class RuntimeService(Service):
    logger = logging.getLogger("mode")  # Its chatter belongs with the library's.

    def __init__(self, runtime: Runtime) -> None:
        super().__init__()
        self._runtime = runtime
        self.running: asyncio.Task[None] | None = None

    async def on_start(self) -> None:
        self.running = asyncio.create_task(self._runtime.supervisor.run())

    async def on_stop(self) -> None:
        if self.running:
            self.running.cancel()
            await asyncio.wait([self.running])


class Worker(faust.Worker):
    """Faust's worker, run inside a loop that we own. It stops itself on SIGINT and SIGTERM."""

    logger = logging.getLogger("faust")

    def __init__(self, app: faust.App) -> None:
        super().__init__(app, quiet=True, daemon=False, override_logging=False)
        self.spinner = None
        self._finished = asyncio.Event()

    async def on_shutdown(self) -> None:
        self._finished.set()

    async def stop_and_wait(self) -> None:
        await self.stop()  # Returns at once if a signal has already begun the stop.
        await self._finished.wait()


def create_app(
    settings: Settings, runtime: Runtime, service: RuntimeService, **web: Any
) -> faust.App:
    class Boot(BootStrategy):
        def server(self) -> Iterable[ServiceT]:
            # They stop in reverse, so the web server can forward requests during the handover.
            return [*self.web_server(), *self.agents(), service]

    class App(faust.App):
        BootStrategy = Boot
        logger = logging.getLogger("faust")

        async def on_started(self) -> None:
            """Faust has no tables of its own to wait for."""

        async def on_first_start(self) -> None:
            """Faust keeps nothing on disk, so it needs no directories."""

    app = App(
        settings.kafka.group,
        datadir=Path(settings.data_dir),
        web_bind=settings.http.host,
        web_port=settings.http.port,
        web_in_thread=False,
        web_router_enabled=False,
        web_tables_enabled=False,
        web_application_options=web,
        worker_redirect_stdouts=False,
    )
    # Faust's CORS support is not used, but once set up, it looks at every response.
    server = cast(Any, app.web)
    _ = server.cors  # Sets it up now, so that its hook is there to remove.
    server.web_app.on_response_prepare.clear()
    for agent in runtime.supervisor.agents:
        _add_agent(app, runtime, agent)
    return app


def _add_agent(app: faust.App, runtime: Runtime, agent: Agent[Any]) -> None:
    wakeup = runtime.supervisor.wakeups[agent]

    class Turns(faust.Channel[Agent[Any]]):
        """Has an event whenever one of the agent's partitions has records or timers waiting."""

        async def __anext__(self) -> Any:
            await wakeup.wait()
            wakeup.clear()
            return agent

    async def work(turns: Any) -> None:
        async for whose in turns:
            await runtime.supervisor.take_turn(whose)

    app.agent(Turns(app), name=agent.source.name)(work)
