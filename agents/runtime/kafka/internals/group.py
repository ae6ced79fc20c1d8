"""Group membership, through an aiokafka consumer that never fetches."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener
from aiokafka.coordinator.protocol import (
    ConsumerProtocolMemberAssignment,
    ConsumerProtocolMemberMetadata,
)
from aiokafka.protocol.group import LeaveGroupRequest

from agents.runtime.futures import finish_within, together
from agents.runtime.kafka.cluster import GroupListener, Member
from agents.runtime.kafka.errors import BROKER_ERRORS
from agents.runtime.kafka.internals.connection import Connection
from schemas.settings import KafkaSettings

# Also how soon the others notice that a worker has come or gone.
_HEARTBEAT_MS = 200
_REBALANCE_TIMEOUT_MS = 30_000
_LEAVE_TIMEOUT_S = 2


class ConsumerGroupClient(ConsumerRebalanceListener):  # type: ignore[misc]
    """Both the listener and the assignor of its consumer."""

    def __init__(
        self,
        settings: KafkaSettings,
        options: Mapping[str, Any],
        connect: Callable[[], AbstractAsyncContextManager[Connection]],
        listener: GroupListener,
    ) -> None:
        self.name = listener.protocol
        self._settings, self._connect, self._listener = settings, connect, listener
        self._assignment = b""
        self._consumer = AIOKafkaConsumer(
            **options,
            group_id=settings.group,
            group_instance_id=settings.instance_id,
            partition_assignment_strategy=[self],
            enable_auto_commit=False,
            session_timeout_ms=int(settings.session_timeout),
            heartbeat_interval_ms=_HEARTBEAT_MS,
            rebalance_timeout_ms=_REBALANCE_TIMEOUT_MS,
            consumer_timeout_ms=60_000,
        )

    async def run(self) -> None:
        await self._consumer.start()
        self._consumer.subscribe(list(self._listener.topics), listener=self)
        await together([self._poll(), self._watch()])

    def rejoin(self) -> None:
        self._consumer._coordinator.request_rejoin()

    async def leave(self) -> None:
        group, member_id = self._settings.group, self._assignment and self._member().id
        await finish_within(_LEAVE_TIMEOUT_S, self._consumer.stop())
        if self._settings.instance_id and member_id:
            # aiokafka lets a static member time out, which would stall its partitions.
            with suppress(*BROKER_ERRORS):
                async with asyncio.timeout(_LEAVE_TIMEOUT_S), self._connect() as to:
                    await to.send(await to.coordinator(group), LeaveGroupRequest(group, member_id))

    def _member(self) -> Member:
        coordinator = self._consumer._coordinator
        return Member(self._settings.group, coordinator.generation, coordinator.member_id)

    async def _poll(self) -> None:
        while True:  # Polling is how aiokafka hears that we are alive, and how it reports errors.
            await self._consumer.getmany(timeout_ms=1000)

    async def _watch(self) -> None:
        """If this task ends, the consumer is out of the group for good, and may never say so."""
        await asyncio.wait([self._consumer._coordinator._coordination_task])
        raise ConnectionError("the group client has stopped")

    # What aiokafka calls, in order.

    async def on_partitions_revoked(self, revoked: object) -> None:
        await self._listener.on_revoked()

    def metadata(self, topics: Collection[str]) -> Any:
        return ConsumerProtocolMemberMetadata(0, list(topics), self._listener.metadata())

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        def encode(member: str, assignment: bytes, owns: Callable[[int], bool]) -> Any:
            topics = members[member].subscription
            shown = [(t, [*filter(owns, cluster.partitions_for_topic(t) or ())]) for t in topics]
            return ConsumerProtocolMemberAssignment(0, shown, assignment)

        assigned = self._listener.assign({name: each.user_data for name, each in members.items()})
        return {member: encode(member, *own) for member, own in assigned.items()}

    def on_assignment(self, assignment: Any) -> None:
        self._assignment = assignment.user_data

    def on_partitions_assigned(self, assigned: Collection[Any]) -> None:
        self._consumer.pause(*assigned)
        self._listener.on_assigned(self._member(), self._assignment)
