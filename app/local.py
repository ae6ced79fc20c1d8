"""`belfry up`: the whole product on one machine."""

import asyncio
import signal
from contextlib import suppress
from functools import partial
from pathlib import Path

import click
from msgspec.structs import replace

from agents.runtime.futures import together
from app.broker.server import EmbeddedBroker
from app.demo import demo_settings, run_demo, set_up_demo
from app.http.auth import is_loopback
from app.http.routes import Services
from app.reloading import TemplateFolder
from app.urls import own_url
from app.worker import check_port, run_worker
from schemas.errors import BelfryError
from schemas.settings import Settings

PARTITIONS = 4


def run_locally(settings: Settings, *, demo: bool, templates: Path | None) -> None:
    if not settings.callers and not is_loopback(settings.http.host):
        raise BelfryError("To listen beyond this machine, set `callers`: the API needs keys there.")
    check_port(settings.http)
    if templates and not settings.delivery.enabled:
        raise BelfryError("--templates has no use while `delivery.enabled` is false")
    folder = TemplateFolder(templates) if templates else None
    if demo:
        settings = demo_settings(settings)
    data = Path(settings.data_dir)
    has_tables = any((data / "kafka").glob("*/*-changelog*"))  # Then Kafka knows the count.
    if not (settings.kafka.partitions or has_tables):
        settings = replace(settings, kafka=replace(settings.kafka, partitions=PARTITIONS))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        EmbeddedBroker(data / "kafka", settings.kafka.bootstrap) as kafka,
    ):
        run_worker(settings, partial(_watch, kafka), partial(_welcome, demo, folder), local=True)


async def _watch(kafka: EmbeddedBroker, services: Services) -> None:
    while kafka.running:
        await asyncio.sleep(0.5)
    kafka.wait()


async def _welcome(demo: bool, folder: TemplateFolder | None, services: Services) -> None:
    while not services.runtime.ready:
        await asyncio.sleep(0.02)
    if demo:
        await set_up_demo(services)
    if folder:
        await folder.push(services)
    settings = services.settings
    services.prepared.set()
    click.echo(
        f"Belfry is ready at {own_url(settings.http)}, with Kafka on {settings.kafka.bootstrap}"
    )
    chores = [run_demo(services)] if demo else []
    if folder:
        chores.append(folder.watch(services))
    await together(chores)
