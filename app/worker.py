"""One worker process: the agents, and the HTTP API in front of them."""

import asyncio
import errno
import socket
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, cast

import uvloop

from agents.delivery.receipt_writer import ReceiptWriter
from agents.providers.sandbox import Sandbox
from agents.runtime.app import RuntimeService, Worker, create_app, input_channel
from agents.runtime.kafka.publisher import Publisher
from agents.runtime.memory import tune_for_batches
from agents.runtime.open_files import raise_open_file_limit
from agents.runtime.runtime import Runtime
from agents.topology import Topology
from app.http.api import all_routes
from app.http.auth import Keys
from app.http.peers import Peers
from app.http.routes import Services
from app.http.server import add_routes, connection_options
from app.logs import configure_logging
from app.providers import open_providers
from app.reports import reporting
from app.tracing import open_tracer
from app.urls import own_url, public_url
from schemas.errors import BelfryError
from schemas.settings import HttpSettings, Settings

_REPORTING_S = 5

Companion = Callable[[Services], Awaitable[None]]


def run_worker(settings: Settings, *companions: Companion, local: bool = False) -> None:
    """Work until SIGINT or SIGTERM. Companions run alongside, and stop the worker if they fail.

    `local` is for `belfry up`: the sandbox stands in for missing providers, and with no callers
    set, this machine needs no API key. A companion must then set `Services.prepared`.
    """
    configure_logging(settings.log)
    raise_open_file_limit()
    uvloop.run(_serve(settings, companions, local))


def check_port(http: HttpSettings) -> None:
    family = socket.AF_INET6 if ":" in http.host else socket.AF_INET
    try:
        with socket.socket(family) as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind((http.host, http.port))
    except OSError as error:
        name = "port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "host"
        raise BelfryError(
            f"Cannot listen on {http.host}:{http.port}: {error.strerror}. "
            f"Choose another http.{name} (BELFRY_HTTP__{name.upper()})."
        ) from None


async def _serve(settings: Settings, companions: tuple[Companion, ...], local: bool) -> None:
    check_port(settings.http)
    async with AsyncExitStack() as cleanup:
        tracer = cleanup.enter_context(open_tracer())
        publisher = await cleanup.enter_async_context(Publisher(settings))
        for_marks = await cleanup.enter_async_context(Publisher(settings))
        sandbox, receipt_writer = Sandbox() if local else None, ReceiptWriter(publisher, for_marks)
        providers = await cleanup.enter_async_context(open_providers(settings, sandbox))
        # Only on one's own machine can a reader follow a link to the worker's own address.
        links = public_url(settings.http) if local or settings.http.public_url else ""
        on_erased = [sandbox.erase] if sandbox else []
        agents = Topology(settings, providers, receipt_writer, links, on_erased, tracer)
        runtime = Runtime(
            settings, agents.agents, agents.group, own_url(settings.http), agents.unconfigured
        )
        keys = Keys(
            settings.callers, agents.controls, open_to_this_machine=local and not settings.callers
        )
        services = Services(settings, agents, runtime, publisher, Peers(), keys, sandbox)
        cleanup.push_async_callback(services.peers.close)
        if not local:
            services.prepared.set()
        # The partitions are handed over first, so nobody waits for the calls but this process.
        longest_ms = max((each.timeout for each in settings.providers.values()), default=0)
        cleanup.push_async_callback(receipt_writer.drain, longest_ms / 1000 + _REPORTING_S)

        await cleanup.enter_async_context(reporting(services))
        service = RuntimeService(runtime)
        app = create_app(settings, service, handler_args=connection_options(settings.http))
        agents.declare(app, partial(input_channel, app, runtime))
        add_routes(cast(Any, app.web).web_app, all_routes(settings, local=local), services)
        worker = Worker(app)
        await worker.start()
        cleanup.push_async_callback(worker.stop_and_wait)
        tune_for_batches()

        assert service.running
        service.running.add_done_callback(lambda _: agents.provider_router.close())
        tasks = {service.running, *(asyncio.ensure_future(each(services)) for each in companions)}
        for task in tasks - {service.running}:
            cleanup.callback(task.cancel)
        while service.running in tasks:
            done, tasks = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                if not task.cancelled():
                    task.result()
