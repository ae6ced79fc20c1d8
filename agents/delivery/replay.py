"""Puts dead letters back in the flow, each at most once however often it is asked."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from agents.channels import queue_of
from agents.controls import TemplateUnreadable
from agents.delivery import states
from agents.routing import branding, dispatch
from agents.routing.agent import Router
from agents.routing.notification import store
from agents.runtime.agent import EVERYWHERE, Agent
from agents.runtime.batch import Batch
from agents.unit_of_work import DeliveryAgent, Dependencies, UnitOfWork
from schemas.deliveries import EVENTS_PER_RUN, Delivery
from schemas.errors import Invalid
from schemas.ids import hash_in_id, id_key, partition_of
from schemas.messages import Replay
from schemas.stored import unpacker
from schemas.topics import REPLAYS
from tables.notifications import MARKS, PENDING, TIMERS, PendingNotification
from tables.replays import REPLAYED, Replayed

_read_delivery = msgspec.json.Decoder(Delivery).decode
_read_pending = msgspec.json.Decoder(PendingNotification).decode


class Replays(DeliveryAgent[Replay]):
    source = REPLAYS
    decode_all = staticmethod(unpacker(Replay))

    def __init__(self, dependencies: Dependencies, agents: Sequence[Agent[Any]]) -> None:
        super().__init__(dependencies)
        settings = dependencies.settings
        self._readers = {
            agent.source.name_in(settings): agent for agent in agents if agent.repartition_topic
        }
        self._queues = {agent.source for agent in agents}
        if settings.delivery.enabled:
            self.tables = (REPLAYED, PENDING, MARKS, TIMERS)
        else:
            self.tables, self.outputs = (REPLAYED,), ()

    def on_records(self, batch: Batch, items: list[Replay]) -> None:
        done = set(batch.load(REPLAYED, [replay.letter_id for replay in items]))
        with UnitOfWork(self.dependencies, batch) as uow:
            for replay in items:
                if replay.letter_id in done or self.obstacle(replay, uow.now_ms):
                    continue
                match self._read(replay):
                    case Delivery() as delivery:
                        _queue_again(uow, delivery)
                    case PendingNotification() as pending:
                        hashed = hash_in_id(pending.about.id)
                        if hashed % batch.layout.partitions != batch.partition:
                            batch.post(REPLAYS, hashed, replay)  # To its user's partition.
                            continue
                        _route_again(uow, pending)
                    case agent:
                        _hand_to(agent, batch, replay)
                done.add(replay.letter_id)
                batch.put(REPLAYED, replay.letter_id, Replayed(uow.now_ms))

    def obstacle(self, replay: Replay, now_ms: int) -> str | None:
        """Why a letter cannot be replayed. It is not used up, so a later release may take it."""
        try:
            message = self._read(replay)
        except Invalid, ValueError:
            return "it is still not valid"
        if isinstance(message, Agent):
            return None
        if isinstance(message, Delivery) and queue_of(message) not in self._queues:
            return "its channel is not configured"
        if self.dependencies.controls.predates_erasure(
            message.about.user_id, message.about.submitted_ms
        ):
            return "its user was erased"
        if isinstance(message, PendingNotification):
            expires_ms = message.expires_ms
        else:
            expires_ms = message.deadline_ms if message.has_ttl else 0
        return "its TTL has passed" if 0 < expires_ms <= now_ms else None

    def _read(self, replay: Replay) -> Delivery | PendingNotification | Agent[Any]:
        """The message, or for a record that was refused as it stood, the agent that reads it."""
        if not (agent := self._readers.get(replay.topic)):
            return _read_delivery(replay.payload)
        if replay.code == "undelivered" and isinstance(agent, Router):
            return _read_pending(replay.payload)
        agent.decode_all([replay.payload])
        return agent


def _queue_again(uow: UnitOfWork, delivery: Delivery) -> None:
    if not delivery.has_ttl:
        delivery.deadline_ms = uow.now_ms + uow.settings.deadline
    states.advance(delivery, "replay")
    delivery.attempts = delivery.callback_failures = 0
    delivery.waiting_for, delivery.has_fallback, delivery.rejections = None, False, ()
    # A late receipt may have used the numbers that follow the letter's.
    delivery.events = (delivery.events // EVENTS_PER_RUN + 1) * EVENTS_PER_RUN + 1
    uow.report_delivery(delivery, "queued", "replayed")
    # Its sender rechecks consent, as for any other.
    dispatch.enqueue(uow, delivery, check=delivery.direct or delivery.limit is not None)


def _route_again(uow: UnitOfWork, pending: PendingNotification) -> None:
    """Route it with the current template, since the replay may follow a fix to that."""
    about = pending.about
    if uow.batch.get(MARKS, id_key(about.id)):  # Its caller has cancelled it.
        return
    # One that is part way through its steps keeps the version that they belong to.
    if about.template_version and not pending.step:
        with suppress(TemplateUnreadable, Invalid):
            current = uow.controls.template(about.template_id or "")
            if current and current.template.priority == about.priority:
                branding.pin(uow.controls, about, current, about.brand)
                about.template_version = current.version
    if not pending.step:  # The deliveries that failed are made afresh.
        for channel, _ in pending.failed:
            uow.campaign_counts.remove(about.campaign_id, channel, "failed")
        pending.failed = ()
    pending.stage = "route" if about.template_version else "admit"
    pending.due_ms = pending.start_ms = uow.now_ms
    pending.replays, pending.waiting_for = pending.replays + 1, None
    uow.report(pending, "queued", "replayed")
    store(uow, pending)


def _hand_to(agent: Agent[Any], batch: Batch, replay: Replay) -> None:
    assert agent.repartition_topic
    (key,), count = agent.keys_of(agent.decode_all([replay.payload])), batch.layout.partitions
    for number in range(count) if key == EVERYWHERE else [partition_of(key, count)]:
        batch.write(agent.repartition_topic, number, replay.at_ms.to_bytes(8), replay.payload)
