"""Keeps this worker in the consumer group, and says which partitions are its to work on."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import msgspec

from agents.runtime.assignor import MemberInfo, Tasks, assign_tasks, differing_settings
from agents.runtime.faults import Faults
from agents.runtime.futures import together
from agents.runtime.kafka.cluster import Connect, GroupClient, Member
from agents.runtime.kafka.errors import BROKER_ERRORS, OtherProtocol
from schemas.settings import KafkaSettings

log = logging.getLogger(__name__)

_OTHER_RELEASE = (
    "The group has workers of a release that cannot run beside this one, so this worker takes no "
    "partitions. Stop them all, as CHANGELOG.md says. After `belfry repartition`, restart this one."
)


class Assignment(msgspec.Struct):
    """What the group's leader tells each worker."""

    tasks: Tasks
    urls: list[str]
    owners: list[int]
    """For each partition number, an index into `urls`."""
    transactional_ids: list[str]
    differing_settings: list[str]


@dataclass
class Generation:
    member: Member
    assignment: Assignment
    departed: set[str]
    """Transactional ids of workers that have left, and whose transactions may still be open."""
    revoked: asyncio.Event = field(default_factory=asyncio.Event)


class Membership:
    """The worker's `GroupListener`."""

    # A broker admits only members that share a protocol. The number is the stored format's, so
    # that releases which cannot read each other's records never run side by side.
    protocol = "belfry-2"

    def __init__(
        self,
        settings: KafkaSettings,
        connect: Connect,
        topics: Collection[str],
        info: MemberInfo,
        measure_lags: Callable[[], Awaitable[list[int]]],
        faults: Faults,
        layout_generation: int,
    ) -> None:
        if layout_generation:  # A worker that was cut off may come back with the old count.
            self.protocol = f"{self.protocol}-g{layout_generation}"
        self.generation: Generation | None = None
        self._settings = settings
        self.topics = topics
        self._connect = connect
        self._info = info
        self._measure_lags = measure_lags
        self._client: GroupClient | None = None
        self._assignment: Assignment | None = None
        self._departed: set[str] = set()
        self._assigned = asyncio.Event()
        self._in_use = asyncio.Lock()
        self._faults = faults
        self._restart = asyncio.Event()

    @asynccontextmanager
    async def hold(self) -> AsyncIterator[Generation]:
        """Wait for an assignment. The group cannot move on until the block ends."""
        while not (generation := self.generation):
            await self._assigned.wait()
        async with self._in_use:
            yield generation

    def request_rebalance(self) -> None:
        assert self._client
        self._client.rejoin()

    def restart(self) -> None:
        """Leave the group, and join again on new connections."""
        self._restart.set()

    async def run(self, may_join: asyncio.Event) -> None:
        while await may_join.wait():
            self._restart.clear()
            try:
                await self._stay_in_group()
            except OtherProtocol:
                self._faults.report("group_refused", "", _OTHER_RELEASE, blocks_codes=True)
            except BROKER_ERRORS as error:
                log.warning("Lost the consumer group, and will join it again: %s", error)
            await asyncio.sleep(0.5)

    async def _stay_in_group(self) -> None:
        async with self._connect() as cluster:
            self._client = client = cluster.group_client(self)
            try:
                await together([client.run(), self._until_restart()])
            finally:
                await self._revoke()
                await client.leave()

    async def _until_restart(self) -> None:
        await self._restart.wait()
        raise ConnectionError("this worker has left it")

    async def _revoke(self) -> None:
        generation, self.generation = self.generation, None
        self._assigned.clear()
        if generation:
            generation.revoked.set()
        async with self._in_use:
            pass

    async def on_revoked(self) -> None:
        await self._revoke()
        with suppress(*BROKER_ERRORS):  # Then the last figures will have to do.
            self._info.lags = await self._measure_lags()

    def metadata(self) -> bytes:
        return msgspec.json.encode(self._info)

    def assign(
        self, members: Mapping[str, bytes]
    ) -> dict[str, tuple[bytes, Callable[[int], bool]]]:
        infos = {name: msgspec.json.decode(raw, type=MemberInfo) for name, raw in members.items()}
        partitions = len(self._info.lags)
        tasks_of = assign_tasks(partitions, infos, self._settings.standby_replicas)
        owners = {p: index for index, m in enumerate(infos) for p in tasks_of[m].active}
        common = (
            [info.url for info in infos.values()],
            [owners[p] for p in range(partitions)],
            [info.transactional_id for info in infos.values()],
            differing_settings(infos.values()),
        )

        def encode(tasks: Tasks) -> tuple[bytes, Callable[[int], bool]]:
            assignment = msgspec.json.encode(Assignment(tasks, *common))
            return assignment, lambda number: number % partitions in tasks.active

        return {member: encode(tasks) for member, tasks in tasks_of.items()}

    def on_assigned(self, member: Member, assignment: bytes) -> None:
        self._departed.update(self._assignment.transactional_ids if self._assignment else ())
        self._assignment = msgspec.json.decode(assignment, type=Assignment)
        self._departed.difference_update(self._assignment.transactional_ids)
        self._info.owned, self._info.generation = self._assignment.tasks.active, member.generation
        self.generation = Generation(member, self._assignment, self._departed)
        self._assigned.set()
        self._faults.clear("group_refused", "")
        if names := ", ".join(self._assignment.differing_settings):
            cause = f"Workers differ in these settings, so results depend on the worker: {names}"
            self._faults.report("settings_differ", "", cause)
        else:
            self._faults.clear("settings_differ", "")
        if self._info.url not in self._assignment.urls:  # A static member, back at another address.
            self.request_rebalance()
