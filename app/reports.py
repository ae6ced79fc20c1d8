"""Workers write their figures to a topic, so that the dashboard's totals outlast any of them."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing, asynccontextmanager, suppress

from agents.runtime.kafka.cluster import extent
from agents.runtime.kafka.publisher import Publisher
from agents.status.metrics import SLOT_MS, SLOTS
from app.http.routes import Services
from app.stats import flows_of, traffic_of
from app.topics import connected
from schemas.errors import Invalid, Unavailable
from schemas.settings import Settings
from schemas.stats import Flow, Report, Series
from schemas.stored import unpacker
from schemas.times import now_ms
from schemas.topics import REPORT_RETENTION_MS, WORKER_REPORTS

# What a crash can lose of the figures.
_INTERVAL_S = 1
_IDLE_INTERVAL_MS = 10_000
_TIMEOUT_S = 1
# Five minutes of 32 busy workers.
_MOST_READ = 10_000

_unpack = unpacker(Report)


@asynccontextmanager
async def reporting(services: Services) -> AsyncIterator[None]:
    """Report while the block runs, and once more if it ends without an error."""
    # A publisher of its own, so that trouble with this topic fails no caller's request.
    async with Publisher(services.settings, _TIMEOUT_S) as publisher:
        reporter = _Reporter(services, publisher)
        task = asyncio.create_task(reporter.run())
        try:
            yield
        finally:
            task.cancel()
        if reporter.reported_ms:
            with suppress(TimeoutError):
                await asyncio.wait_for(reporter.report(has_stopped=True), _TIMEOUT_S)


class _Reporter:
    def __init__(self, services: Services, publisher: Publisher) -> None:
        self.reported_ms = 0
        self._services, self._publisher = services, publisher
        self._figures: object = None

    async def run(self) -> None:
        while True:
            # Before it has first joined the group, it would look like one that has left.
            if self.reported_ms or self._services.runtime.session:
                await self.report()
            await asyncio.sleep(_INTERVAL_S)

    async def report(self, *, has_stopped: bool = False) -> None:
        metrics, url, at_ms = self._services.agents.metrics, self._services.runtime.url, now_ms()
        since = self.reported_ms // SLOT_MS
        figures = traffic_of(metrics, since), flows_of(metrics, since)
        is_due = has_stopped or at_ms >= self.reported_ms + _IDLE_INTERVAL_MS
        if is_due or figures != self._figures:
            report = Report(url, metrics.started_ms, at_ms, *figures, has_stopped)
            with suppress(Unavailable):  # The next report takes in these slots.
                await self._publisher.post(WORKER_REPORTS, [(0, report)])
                self.reported_ms, self._figures = at_ms, figures


class Reports:
    """Each run's reports of the last hour, merged into one."""

    def __init__(self) -> None:
        self.runs: dict[tuple[str, int], Report] = {}
        self._next_offset = 0

    async def refresh(self, settings: Settings) -> None:
        """Read what is new. Raises `Unavailable`."""
        async with connected(settings) as cluster:
            tp, span = next(iter((await extent(cluster, WORKER_REPORTS.name_in(settings))).items()))
            start = (
                self._next_offset if span.start <= self._next_offset <= span.stop else span.start
            )
            unread = range(start, span.stop)[-_MOST_READ:]
            async with aclosing(cluster.read({tp: unread})) as batches:
                async for _, records, _ in batches:
                    with suppress(Invalid):
                        self.add(_unpack([record.value or b"" for record in records]))
            self._next_offset = span.stop

    def add(self, reports: Iterable[Report]) -> None:
        """In any order, and any number of times."""
        at_ms = now_ms()
        oldest = at_ms // SLOT_MS - SLOTS
        for report in reports:
            key = report.url, report.started_ms
            run = self.runs.setdefault(key, Report(*key, 0, {}, []))
            run.at_ms = max(run.at_ms, report.at_ms)
            run.has_stopped |= report.has_stopped
            _merge(run.traffic, report.traffic)
            flows = {(flow.channel, flow.provider): flow for flow in run.flows}
            for flow in report.flows:
                own = flows.setdefault(path := (flow.channel, flow.provider), Flow(*path))
                _merge(own.outcomes, flow.outcomes)
                _merge(own.latency, flow.latency)
            run.flows = list(flows.values())
        self.runs = {k: r for k, r in self.runs.items() if r.at_ms > at_ms - REPORT_RETENTION_MS}
        for run in self.runs.values():
            _forget(run.traffic, oldest)
            for flow in run.flows:
                _forget(flow.outcomes, oldest)
                _forget(flow.latency, oldest)
            run.flows = [flow for flow in run.flows if any(flow.outcomes.values())]


def _merge[K](known: dict[K, Series], news: dict[K, Series]) -> None:
    """A slot's count only rises."""
    for name, series in news.items():
        own = known.setdefault(name, {})
        own |= {slot: max(count, own.get(slot, 0)) for slot, count in series.items()}


def _forget[K](known: dict[K, Series], oldest: int) -> None:
    for name, series in known.items():
        known[name] = {slot: count for slot, count in series.items() if slot >= oldest}
