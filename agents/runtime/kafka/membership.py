"""Keeps this worker in the consumer group, and says which partitions are its to work on."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, errors

from agents.runtime.assignor import MemberInfo, Tasks, assign_tasks, differing_settings
from agents.runtime.faults import Faults
from agents.runtime.futures import together
from agents.runtime.kafka import compat
from agents.runtime.kafka.cluster import BROKER_ERRORS, REQUEST_TIMEOUT_MS, Cluster
from agents.runtime.kafka.security import client_options
from agents.runtime.kafka.transaction import Member
from schemas.settings import KafkaSettings

log = logging.getLogger(__name__)

# Also how soon the others notice that a worker has come or gone.
_HEARTBEAT_MS = 200
_REBALANCE_TIMEOUT_MS = 30_000
_LEAVE_TIMEOUT_S = 2
_OTHER_RELEASE = (
    "The group has workers of a release that cannot run beside this one, so this worker takes no "
    "partitions. Stop them all, as CHANGELOG.md says."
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


class Membership(ConsumerRebalanceListener):  # type: ignore[misc]
    """Both the listener and the assignor of a consumer that never fetches."""

    # A broker admits only members that share a protocol. The number is the stored format's, so
    # that releases which cannot read each other's records never run side by side.
    name = "belfry-2"

    def __init__(
        self,
        settings: KafkaSettings,
        topics: Collection[str],
        info: MemberInfo,
        measure_lags: Callable[[], Awaitable[list[int]]],
        faults: Faults,
    ) -> None:
        self.generation: Generation | None = None
        self._settings = settings
        self._topics = topics
        self._info = info
        self._measure_lags = measure_lags
        self._consumer: Any = None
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
        compat.request_rejoin(self._consumer)

    def restart(self) -> None:
        """Leave the group, and join again on new connections."""
        self._restart.set()

    async def run(self, may_join: asyncio.Event) -> None:
        while await may_join.wait():
            self._restart.clear()
            self._consumer = AIOKafkaConsumer(
                **client_options(self._settings),
                group_id=self._settings.group,
                group_instance_id=self._settings.instance_id,
                partition_assignment_strategy=[self],
                enable_auto_commit=False,
                session_timeout_ms=int(self._settings.session_timeout),
                heartbeat_interval_ms=_HEARTBEAT_MS,
                rebalance_timeout_ms=_REBALANCE_TIMEOUT_MS,
                request_timeout_ms=REQUEST_TIMEOUT_MS,
                consumer_timeout_ms=60_000,
            )
            try:
                await self._consumer.start()
                self._consumer.subscribe(list(self._topics), listener=self)
                await together([self._poll(), self._watch(), self._until_restart()])
            except errors.InconsistentGroupProtocolError:
                self._faults.report("group_refused", "", _OTHER_RELEASE, blocks_codes=True)
            except BROKER_ERRORS as error:
                log.warning("Lost the consumer group, and will join it again: %s", error)
            finally:
                await self._revoke()
                await self._leave()
            await asyncio.sleep(0.5)

    async def _poll(self) -> None:
        while True:  # Polling is how aiokafka hears that we are alive, and how it reports errors.
            await self._consumer.getmany(timeout_ms=1000)

    async def _watch(self) -> None:
        await asyncio.wait([compat.coordination_task(self._consumer)])
        raise ConnectionError("the group client has stopped")

    async def _until_restart(self) -> None:
        await self._restart.wait()
        raise ConnectionError("this worker has left it")

    async def _leave(self) -> None:
        member_id = compat.group_membership(self._consumer)[1] if self._assignment else ""
        # In a task of its own, because `stop` can hang, or raise CancelledError into its caller.
        stopping = asyncio.ensure_future(self._consumer.stop())
        await asyncio.wait([stopping], timeout=_LEAVE_TIMEOUT_S)
        stopping.cancel()
        if self._settings.instance_id and member_id:
            # aiokafka lets a static member time out, which would stall its partitions.
            with suppress(*BROKER_ERRORS):
                async with asyncio.timeout(_LEAVE_TIMEOUT_S), Cluster.connect(self._settings) as to:
                    node = await to.coordinator(compat.CoordinationType.GROUP, self._settings.group)
                    await to.send(node, compat.LeaveGroupRequest(self._settings.group, member_id))

    async def _revoke(self) -> None:
        generation, self.generation = self.generation, None
        self._assigned.clear()
        if generation:
            generation.revoked.set()
        async with self._in_use:
            pass

    # The listener's side.

    async def on_partitions_revoked(self, revoked: object) -> None:
        await self._revoke()
        with suppress(*BROKER_ERRORS):  # Then the last figures will have to do.
            self._info.lags = await self._measure_lags()

    def on_partitions_assigned(self, assigned: Collection[Any]) -> None:
        assert self._assignment
        self._consumer.pause(*assigned)
        member = Member(self._settings.group, *compat.group_membership(self._consumer))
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

    # The assignor's side.

    def metadata(self, topics: Collection[str]) -> Any:
        return compat.ConsumerProtocolMemberMetadata(
            0, list(topics), msgspec.json.encode(self._info)
        )

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        infos = {
            m: msgspec.json.decode(each.user_data, type=MemberInfo) for m, each in members.items()
        }
        partitions = len(self._info.lags)
        tasks_of = assign_tasks(partitions, infos, self._settings.standby_replicas)
        owners = {p: index for index, m in enumerate(infos) for p in tasks_of[m].active}
        common = (
            [info.url for info in infos.values()],
            [owners[p] for p in range(partitions)],
            [info.transactional_id for info in infos.values()],
            differing_settings(infos.values()),
        )

        def inputs(member: str) -> list[tuple[str, list[int]]]:
            # For Kafka's tools. A worker finds its inputs itself, as topics come and go.
            active, topics = set(tasks_of[member].active), members[member].subscription
            numbers = ((topic, cluster.partitions_for_topic(topic) or ()) for topic in topics)
            return [(topic, [n for n in own if n % partitions in active]) for topic, own in numbers]

        return {
            member: compat.ConsumerProtocolMemberAssignment(
                0, inputs(member), msgspec.json.encode(Assignment(tasks, *common))
            )
            for member, tasks in tasks_of.items()
        }

    def on_assignment(self, assignment: Any) -> None:
        before = self._assignment
        self._assignment = msgspec.json.decode(assignment.user_data, type=Assignment)
        self._departed.update(before.transactional_ids if before else ())
        self._departed.difference_update(self._assignment.transactional_ids)
