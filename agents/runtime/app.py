"""Hosts the runtime in Faust, which gives the agents, the lifecycle and the web server.

Faust's own consumer, producer and tables are left out through its boot strategy: they commit,
recover and assign in ways that lose or repeat work.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import faust
from faust.app import BootStrategy
from mode import Service, ServiceT

from agents.runtime.agent import Agent
from agents.runtime.runtime import Runtime
from agents.runtime.scheduler import Slice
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

    def _on_sigusr2(self) -> None:
        """Faust would start a debugger, which stops the loop and exits if it has no terminal."""

    async def on_shutdown(self) -> None:
        self._finished.set()

    async def stop_and_wait(self) -> None:
        await self.stop()  # Returns at once if a signal has already begun the stop.
        await self._finished.wait()


def create_app(settings: Settings, service: RuntimeService, **web: Any) -> faust.App:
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
    return app


def input_channel(app: faust.App, runtime: Runtime, agent: Agent[Any]) -> faust.Channel[Slice]:
    """The agent's topic and timers as a Faust channel, which yields them a slice at a time."""

    class Input(faust.Channel[Slice]):
        @cached_property
        def _slices(self) -> AsyncIterator[Slice]:  # Each stream has a copy of the channel.
            return runtime.supervisor.slices(agent)

        async def __anext__(self) -> Any:
            return await anext(self._slices)

    return Input(app)
