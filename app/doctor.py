"""Checks what a worker would need. It creates nothing, changes nothing and sends no message."""

import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec.structs import replace

from agents.channels import channels_with_senders, get_channel
from agents.controls import Controls
from agents.delivery.receipt_writer import ReceiptWriter
from agents.providers.base import DeliveryError, InDoubt, Provider, RetryLater
from agents.runtime.futures import together
from agents.runtime.kafka.audit import inspect_topics
from agents.runtime.kafka.publisher import Publisher
from agents.topology import Topology
from app.http.auth import Keys, is_loopback
from app.providers import open_providers
from app.topics import connected, idle_topology, needed_topics
from schemas.errors import BelfryError
from schemas.settings import Settings

_NAMES_SHOWN = 3


class Result(NamedTuple):
    verdict: Literal["ok", "warn", "fail"]
    subject: str
    message: str


async def examine(settings: Settings) -> AsyncIterator[Result]:
    for result in check_settings(settings):
        yield result
    async for result in _check_kafka(settings):
        yield result
    if settings.delivery.enabled:
        async for result in _check_providers(settings):
            yield result


def check_settings(settings: Settings) -> list[Result]:
    checks: list[Callable[[Settings], Iterator[Result]]] = [_data_dir, _callers, _network]
    if settings.delivery.enabled:
        checks.append(_coverage)
    found = [result for check in checks for result in check(settings)]
    return found or [Result("ok", "settings", "They are valid.")]


def _data_dir(settings: Settings) -> Iterator[Result]:
    path = Path(settings.data_dir).absolute()
    nearest = next(each for each in (path, *path.parents) if os.path.lexists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        yield Result("fail", "data_dir", f"{nearest} is not a directory that this user can write.")


def _callers(settings: Settings) -> Iterator[Result]:
    if not settings.callers:
        yield Result("warn", "callers", "None is set, so only `belfry up` will serve the API.")
    try:
        Keys(settings.callers, Controls(), open_to_this_machine=False)
    except BelfryError as error:
        yield Result("fail", "callers", str(error))


def _network(settings: Settings) -> Iterator[Result]:
    http, kafka = settings.http, settings.kafka
    hosts = [each.strip().rpartition(":")[0].strip("[]") for each in kafka.bootstrap.split(",")]
    if is_loopback(http.host) and not http.advertised_url and not all(map(is_loopback, hosts)):
        yield Result("warn", "http.host", "Workers on other machines cannot reach this one.")
    if kafka.security_protocol == "sasl_plaintext":
        yield Result("warn", "kafka.security_protocol", "Nothing is encrypted on its way to Kafka.")


def _coverage(settings: Settings) -> Iterator[Result]:
    served = {provider.channel for provider in settings.providers.values()}
    if unserved := [each.name for each in channels_with_senders() if each.name not in served]:
        problem = f"None sends {', '.join(unserved)}. Only `belfry up` has a sandbox to stand in."
        yield Result("warn", "providers", problem)
    if not all(get_channel(name).is_in_app for name in served) and not settings.http.public_url:
        problem = "Without it, receipts and unsubscribe links cannot find their way back."
        yield Result("warn", "http.public_url", problem)


async def _check_kafka(settings: Settings) -> AsyncIterator[Result]:
    subject, topics, agents = "kafka", needed_topics(settings), idle_topology(settings).agents
    try:
        async with connected(settings) as cluster:
            await cluster.describe([])
            yield Result("ok", subject, f"{settings.kafka.bootstrap} answers.")
            subject = "topics"
            partitions, missing, faults, risks = await inspect_topics(cluster, settings, agents)
    except BelfryError as error:
        yield Result("fail", subject, str(error))
        return
    for fault in faults:
        yield Result("fail", subject, f"{fault}.")
    for risk in risks:
        yield Result("warn", subject, risk)
    if missing:
        names = ", ".join(missing[:_NAMES_SHOWN]) + " and others" * (len(missing) > _NAMES_SHOWN)
        advice = "A worker creates them if it may. If not, see `belfry topics plan`."
        yield Result("warn", subject, f"{len(missing)} of {len(topics)} missing: {names}. {advice}")
    elif not faults:
        yield Result("ok", subject, f"All {len(topics)} are right, with {partitions} partitions.")


async def _check_providers(settings: Settings) -> AsyncIterator[Result]:
    providers: dict[str, Provider] = {}
    async with AsyncExitStack() as opened:
        for name, own in settings.providers.items():  # Singly, so that no fault hides another.
            try:
                alone = open_providers(replace(settings, providers={name: own}))
                providers |= await opened.enter_async_context(alone)
            except BelfryError as error:
                yield Result("fail", f"providers.{name}", str(error))
        for result in await together(_prove(*each) for each in providers.items()):
            yield result
        if len(providers) == len(settings.providers):
            try:
                Topology(settings, providers, ReceiptWriter(Publisher(settings)), "")
            except BelfryError as error:
                yield Result("fail", "channels", str(error))


async def _prove(name: str, provider: Provider) -> Result:
    try:
        return Result("ok", f"providers.{name}", await provider.check())
    except DeliveryError as error:
        is_refusal = not isinstance(error, RetryLater | InDoubt)
        problem = "It refused the credentials or setup" if is_refusal else "It is not answering"
        return Result("fail", f"providers.{name}", f"{problem} ({error.code}).")
