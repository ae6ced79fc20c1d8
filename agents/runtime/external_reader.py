"""Feeds an external agent for the length of a session.

Its topic may be missing, refused, without a leader or made again, and none of that may end the
session. So its cursors are opened apart from the others, and after any trouble they are committed,
closed, and opened afresh from the group's offsets. They never fence a commit.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from agents.runtime.agent import Agent
from agents.runtime.batch import NO_HEADERS
from agents.runtime.external import ExternalAgent
from agents.runtime.faults import Faults
from agents.runtime.futures import together
from agents.runtime.inputs import Inputs
from agents.runtime.intake import Origin
from agents.runtime.job import Job
from agents.runtime.kafka import checkpoints
from agents.runtime.kafka.cluster import LATEST, Cluster, TopicInfo, TopicPartition
from agents.runtime.kafka.cursor import Cursor
from agents.runtime.kafka.errors import BROKER_ERRORS, TOPIC_DENIED, TopicRefused, TopicsChanged
from agents.runtime.kafka.fetcher import Fetcher
from agents.runtime.scheduler import Scheduler
from schemas.messages import Checkpoint
from schemas.settings import Settings
from schemas.stored import pack
from schemas.topics import CHECKPOINTS

log = logging.getLogger(__name__)

_RETRY_S = (0.1, 0.5, 1.0)
_WATCH_S = 2
_START_TIMEOUT_S = 5
# Kafka expires a group's offsets for a topic that it does not subscribe to, by default in a week.
_RECOMMIT_S = 3600


class _Missing(ConnectionError):
    pass


class _ExternalInputs(Inputs):
    async def _load_progress(
        self, tps: list[TopicPartition]
    ) -> tuple[dict[TopicPartition, checkpoints.Progress], set[int]]:
        """These offsets say nothing about the state, and hold for any partition count."""
        progress = await checkpoints.load_progress(self._cluster, self._settings, tps, stable=True)
        return progress, set()

    def commit_again(self) -> None:
        self._committed = dict.fromkeys(self._committed, -1)


class ExternalReader:
    def __init__(
        self,
        agent: ExternalAgent,
        jobs: Mapping[int, Job],
        cluster: Cluster,
        settings: Settings,
        partitions: int,
        faults: Faults,
    ) -> None:
        """`jobs` are the agent's, by the number of each partition that this worker owns."""
        self.inputs: _ExternalInputs | None = None
        """The session commits their offsets with its own."""
        self._agent, self._name, self._jobs = agent, agent.topic_name, jobs
        self._cluster = cluster
        self._settings = settings
        self._partitions = partitions
        self._faults = faults
        self._failures = 0

    async def run(self, scheduler: Scheduler, commit: Callable[[], Awaitable[None]]) -> None:
        await together([self._read_forever(scheduler, commit), self._agent.supply()])

    async def _read_forever(
        self, scheduler: Scheduler, commit: Callable[[], Awaitable[None]]
    ) -> None:
        while self._jobs:
            try:
                await self._read(scheduler)
            except TopicsChanged:
                log.info("The topic %s has changed, and is opened afresh", self._name)
            except BROKER_ERRORS as error:
                self._note(error)
            if self.inputs:
                async with scheduler.exclusive:
                    for job in self._jobs.values():
                        job.inputs.clear()
                await commit()
                self.inputs = None
            await asyncio.sleep(_RETRY_S[min(self._failures, len(_RETRY_S) - 1)])

    async def _read(self, scheduler: Scheduler) -> None:
        cluster, name = self._cluster, self._name
        if not (info := (await cluster.describe([name])).get(name)):
            raise _Missing("it does not exist yet")
        # Or the commit of its first offsets would be refused, and everyone's work with it.
        if "read" not in (await cluster.rights([name])).get(name, {"read"}):
            raise TopicRefused(TOPIC_DENIED, name, "read")
        if self._agent.starts_at_end:
            await record_start(cluster, self._settings, name, self._partitions)
        jobs = {
            TopicPartition(name, number): job
            for number in range(info.partitions)
            if (job := self._jobs.get(number % self._partitions))
        }
        inputs = _ExternalInputs(cluster, self._settings, self._partitions, {name: info})
        offers = {tp: partial(self._on_fetch, scheduler, job) for tp, job in jobs.items()}
        cursors = await inputs.open(offers, _has_no_state, self._faults)
        fetcher = Fetcher(cluster, f"source {name}", cursors.values())
        self.inputs = inputs
        for tp, job in jobs.items():
            job.inputs[Origin(self._agent.source, tp.partition)] = cursors[tp]
        await together([fetcher.run(), self._watch(info, inputs, scheduler)])

    def _on_fetch(self, scheduler: Scheduler, job: Job) -> None:
        self._failures = 0
        scheduler.offer(job)

    async def _watch(self, info: TopicInfo, inputs: _ExternalInputs, scheduler: Scheduler) -> None:
        while True:
            scheduler.work_done(_WATCH_S)
            until = monotonic() + _RECOMMIT_S
            while monotonic() < until:
                await asyncio.sleep(_WATCH_S)
                if (await self._cluster.describe([self._name])).get(self._name) != info:
                    raise TopicsChanged(f"the topic {self._name} has changed")
            inputs.commit_again()

    def _note(self, error: Exception) -> None:
        self._failures += 1
        if self._failures >= len(_RETRY_S) or isinstance(error, _Missing | TopicRefused):
            cause = f"The source topic {self._name} cannot be read: {str(error) or 'timeout'}."
            self._faults.report("source_waiting", self._name, cause, for_s=4)

    def uncommitted(self) -> dict[Cursor, Checkpoint]:
        return self.inputs.uncommitted(()) if self.inputs else {}

    def mark_committed(self, reached: Mapping[Cursor, Checkpoint]) -> None:
        if self.inputs:
            self.inputs.mark_committed(reached)


async def record_starts(
    cluster: Cluster, settings: Settings, agents: Sequence[Agent[Any]], partitions: int
) -> None:
    """Call it before joining the group, so that whatever comes once a worker is ready is read.

    If Kafka cannot say where a topic ends, its reader asks again, and reports why.
    """

    async def record(name: str) -> None:
        with suppress(*BROKER_ERRORS):
            async with asyncio.timeout(_START_TIMEOUT_S):
                await record_start(cluster, settings, name, partitions)

    await together(
        record(agent.topic_name)
        for agent in agents
        if isinstance(agent, ExternalAgent) and agent.starts_at_end
    )


async def record_start(cluster: Cluster, settings: Settings, name: str, partitions: int) -> None:
    """The first time, write the topic's ends as its checkpoints.

    A partition with no checkpoint is read from its start, which suits one that is added later,
    and a topic that does not exist yet. Of workers that race, each reads the ends before it looks
    for the others' record, so all of their ends are from before any was ready.
    """
    first, mark = TopicPartition(name, 0), f"{name} started".encode()
    records = []
    if info := (await cluster.describe([name])).get(name):
        if (await cluster.committed(settings.kafka.group, [first], stable=False))[first][0] >= 0:
            return
        tps = [TopicPartition(name, number) for number in range(info.partitions)]
        ends = await cluster.offsets(tps, LATEST, committed=True)
        records = [
            (checkpoints.checkpoint_key(tp), pack(Checkpoint(ends[tp], info.id, partitions)))
            for tp in reversed(tps)  # The first goes last, and so vouches for the rest.
        ]
    log_name = CHECKPOINTS.name_in(settings)
    logged = await checkpoints.read_log(cluster, log_name)
    if mark not in logged and checkpoints.checkpoint_key(first) not in logged:
        outgoing = [(key, value, NO_HEADERS) for key, value in [*records, (mark, b"1")]]
        await cluster.publish({TopicPartition(log_name, 0): outgoing})


async def _has_no_state(numbers: set[int]) -> bool:
    return False
