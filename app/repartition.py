"""`belfry repartition`: the confirmation, progress messages and scratch directory of the job."""

import asyncio
import shutil
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import monotonic
from typing import Any

import click
from msgspec.structs import replace

from agents.runtime.agent import Agent
from agents.runtime.kafka.layouts import Found
from agents.runtime.memory import tune_for_batches
from agents.runtime.open_files import raise_open_file_limit
from agents.runtime.repartition.job import Repartition
from app.broker.address import loopback_address
from app.broker.locks import locked
from app.broker.server import EmbeddedBroker
from app.topics import connected, idle_topology
from app.words import counted
from schemas.errors import BelfryError
from schemas.settings import Settings
from schemas.topics import DEAD_LETTERS


class Console:
    def step(self, name: str) -> None:
        click.echo(f"{name}…")

    def progress(self, done: int, most: int) -> None:
        click.echo(f"  {min(done / max(most, 1), 0.99):.0%}")

    def warn(self, text: str) -> None:
        click.echo(f"Warning: {text}", err=True)


def repartition_to(settings: Settings, count: int, *, asks: bool) -> None:
    raise_open_file_limit()
    tune_for_batches()
    data = Path(settings.data_dir)
    with ExitStack() as held:
        scratch = held.enter_context(_scratch(data))
        if _is_embedded_and_stopped(settings):
            Console().step("Starting the embedded Kafka")
            held.enter_context(EmbeddedBroker(data / "kafka", settings.kafka.bootstrap))
        if (present := asyncio.run(_check(settings, count))) and asks:
            click.confirm(f"Move all state from {present} partitions to {count}?", abort=True)
        asyncio.run(_run(settings, count, scratch, moves=bool(present)))


async def _check(settings: Settings, count: int) -> int | None:
    """The present count, or None if all that is left is to finish an earlier run."""
    async with connected(settings) as cluster:
        job = Repartition(cluster, settings, every_agent(settings), Console())
        layout = (await job.look()).layout
        if layout.partitions != count:
            await job.check(count)
            return layout.partitions
    if not layout.record.leftovers:
        raise BelfryError(f"Belfry already has {counted(count, 'partition')}.")
    return None


async def _run(settings: Settings, count: int, scratch: Path, *, moves: bool) -> None:
    began, job = monotonic(), None
    try:
        async with connected(settings) as cluster:
            job = Repartition(cluster, settings, every_agent(settings), Console())
            await job.look()
            if moves:
                await job.move(count, scratch)
            await job.finish()
            found = await job.look()
    except BelfryError as error:
        is_unchanged = moves and not (job and job.is_in_doubt)
        outcome = "The old layout is still in use." if is_unchanged else "Run this again to finish."
        raise BelfryError(f"{error}\n{outcome}") from None
    click.echo(
        f"Belfry now has {counted(count, 'partition')}, after {monotonic() - began:.0f} s."
        + (" Start the workers." if moves else "")
    )
    _advise(settings, found)


def _advise(settings: Settings, found: Found) -> None:
    count = found.layout.partitions
    if settings.kafka.partitions not in (None, count):
        click.echo(f"Workers now ignore kafka.partitions. Remove it, or set it to {count}.")
    narrow = [
        name
        for topic, name in found.layout.names.items()
        if topic.any_size and topic is not DEAD_LETTERS and found.layout.counts[topic] % count
    ]
    if narrow:
        click.echo(
            f"Public topics keep their partitions, and work as they are. To save most records a "
            f"hop between workers, grow these to a multiple of {count}: {', '.join(narrow)}."
        )


def every_agent(settings: Settings) -> list[Agent[Any]]:
    """Workers may have run with delivery, or channels, that these settings lack."""
    delivery = replace(settings.delivery, enabled=True)
    topology = idle_topology(replace(settings, delivery=delivery))
    return [*topology.agents, *topology.unconfigured]


def _is_embedded_and_stopped(settings: Settings) -> bool:
    """Stopping `belfry up` stops its Kafka too."""
    if not (Path(settings.data_dir) / "kafka").is_dir():
        return False
    try:
        socket.create_connection(loopback_address(settings.kafka.bootstrap), timeout=5).close()
    except (BelfryError, OSError) as error:
        return isinstance(error, ConnectionRefusedError)
    return False


@contextmanager
def _scratch(data: Path) -> Iterator[Path]:
    """An empty directory. It will hold personal data, so it goes however the command ends."""
    path = data / "repartition"
    with ExitStack() as held:
        try:
            data.mkdir(parents=True, exist_ok=True)
            held.enter_context(locked(data / "repartition.lock", timeout_s=0))
            shutil.rmtree(path, ignore_errors=True)
            path.mkdir(mode=0o700)
        except BlockingIOError:
            raise BelfryError("Another `belfry repartition` is running here.") from None
        except OSError as error:
            raise BelfryError(
                f"Cannot use {path}: {error.strerror}. Choose another data_dir (BELFRY_DATA_DIR)."
            ) from None
        held.callback(shutil.rmtree, path, ignore_errors=True)
        yield path
