"""Gathers what every worker says of itself now, and what all of them have reported lately."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from agents.status.census import Waiting
from app.cached import Cached
from app.dashboard.rendering import Visit
from app.reports import Reports
from app.stats import Stats, own_stats
from schemas.errors import BelfryError, Unavailable
from schemas.stats import Report
from schemas.times import now_ms

# One worker that hangs must not hide the others.
_WORKER_TIMEOUT_S = 2

_reports = Reports()
_refresh_reports = Cached(_reports.refresh, timeout_s=2, fresh_s=3)


@dataclass
class Cluster:
    workers: list[Stats]
    """Those that answer."""
    unreachable: list[str]
    """Those in the group that do not."""
    runs: list[Report]
    """Every run of a worker in the last hour, oldest first."""
    knows_members: bool = True
    """False while this worker is out of the group."""

    @property
    def waiting(self) -> list[Waiting]:
        return [each for worker in self.workers for each in worker.waiting]

    @property
    def gone(self) -> list[Report]:
        """The last run of each worker that is no longer in the group."""
        members = {*self.unreachable, *(worker.url for worker in self.workers)}
        latest = {run.url: run for run in self.runs if run.url not in members}
        return list(latest.values()) if self.knows_members else []


async def gather(visit: Visit) -> Cluster:
    services, members = visit.services, list[str]()
    with suppress(Unavailable):
        members = services.runtime.workers
    others = sorted(set(members) - {services.runtime.url})
    own, _, answers = await asyncio.gather(
        own_stats(services),
        _refresh_reports(services.settings),
        asyncio.gather(*(_stats(visit, url) for url in others)),
    )
    workers = sorted([own, *filter(None, answers)], key=lambda worker: worker.url)
    _reports.add(reports_of(workers, now_ms()))
    return Cluster(
        workers,
        [url for url, answer in zip(others, answers, strict=True) if not answer],
        sorted(_reports.runs.values(), key=lambda run: run.started_ms),
        bool(members),
    )


def reports_of(workers: Iterable[Stats], at_ms: int) -> list[Report]:
    return [Report(each.url, each.started_ms, at_ms, each.traffic, each.flows) for each in workers]


async def _stats(visit: Visit, url: str) -> Stats | None:
    with suppress(BelfryError, TimeoutError, msgspec.ValidationError):
        document = await asyncio.wait_for(visit.client.get("/v1/stats", url), _WORKER_TIMEOUT_S)
        return msgspec.convert(document, Stats, str_keys=True)
    return None
