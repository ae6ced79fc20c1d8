"""Gives a request or an event to each member of an audience, a page at a time.

A page's messages and its cursor are in one commit, so each member gets it once. A request goes
through the router as the member's own would, and an event goes to the member's group.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from itertools import chain, islice
from random import randbytes
from typing import Any

import msgspec
from msgspec.structs import replace

from agents.aggregation.agent import Aggregate
from agents.audiences import members
from agents.routing.agent import Router
from agents.routing.notification import end, read_request, store
from agents.runtime.agent import Agent
from agents.runtime.batch import Batch
from agents.unit_of_work import DeliveryAgent, Dependencies, UnitOfWork
from agents.users import id_backfill
from schemas.audiences import FAN_OUT, FanOut, FanOutDone, read_fan_outs
from schemas.content import Priority
from schemas.deliveries import NotificationMeta
from schemas.engagement import Engagement, record_key
from schemas.errors import Invalid
from schemas.ids import hash_in_id, hash_in_key, id_key, new_id, partition_of
from schemas.requests import Request
from schemas.times import SECOND_MS
from tables.audiences import FAN_OUTS, fan_out_key
from tables.campaigns import CAMPAIGNS, WHOLE
from tables.moves import timer_everywhere
from tables.notifications import PENDING, TIMERS, Answers, PendingNotification
from tables.timers import Timers

PAGE_SIZE = 250
# Smaller, since a slice may hold the first pages of many.
_FIRST_PAGE_SIZE = 20
_CONSIDERED_AT_ONCE = 100
_read_event = msgspec.json.Decoder(Engagement).decode


class Audiences(DeliveryAgent[FanOut | FanOutDone]):
    source = FAN_OUT
    timers = Timers(TIMERS, "fan-out", timer_everywhere, is_polled=True)
    decode_all = staticmethod(read_fan_outs)
    batch_size = 100

    def __init__(
        self,
        dependencies: Dependencies,
        routers: Mapping[Priority | None, Router],
        aggregate: Aggregate,
        waits_for: Sequence[Agent[Any]],
    ) -> None:
        super().__init__(dependencies, waits_for)
        assert aggregate.repartition_topic
        self._routers, self._events = routers, aggregate.repartition_topic
        self.tables = (*routers["marketing"].tables, *id_backfill.TABLES, FAN_OUTS, CAMPAIGNS)
        self.outputs = (*self.outputs, *id_backfill.OUTPUTS, self._events)

    def on_records(self, batch: Batch, items: list[FanOut | FanOutDone]) -> None:
        with UnitOfWork(self.dependencies, batch) as uow:
            for item in items:
                if isinstance(item, FanOutDone):
                    _count_answer(uow, item)
                elif self._is_paused(item) or not self._advance(uow, item, _FIRST_PAGE_SIZE):
                    batch.put(FAN_OUTS, fan_out_key(item), item)
                    batch.poll(self.timers, 0)

    def on_timers(self, batch: Batch, keys: list[bytes]) -> None:
        """Do one page of one fan-out, chosen at random, so that a large one holds up no other."""
        if id_backfill.advance(batch):
            batch.poll(self.timers, 0)
        entries = chain(batch.scan(FAN_OUTS, b"", randbytes(4)), batch.scan(FAN_OUTS, b""))
        for key, fan_out in islice(entries, _CONSIDERED_AT_ONCE):
            batch.poll(self.timers, batch.now_ms + SECOND_MS)
            if self._is_paused(fan_out):
                continue
            cursor = fan_out.cursor
            with UnitOfWork(self.dependencies, batch) as uow:
                if self._advance(uow, fan_out, PAGE_SIZE):
                    batch.delete(FAN_OUTS, key)
                elif fan_out.cursor == cursor:
                    continue
                else:
                    batch.put(FAN_OUTS, key, fan_out)
            return batch.poll(self.timers, 0)
        return None

    def on_invalid(self, batch: Batch, raw: bytes, error: Invalid) -> bytes:
        return b""  # It may carry a message with a secret in it.

    def _is_paused(self, fan_out: FanOut) -> bool:
        controls, about = self.dependencies.controls, fan_out.about
        return bool(about and controls.pauses(about) and not controls.cancels(about))

    def _advance(self, uow: UnitOfWork, fan_out: FanOut, size: int) -> bool:
        """Do its next page, and say whether that was its last."""
        batch, about = uow.batch, fan_out.about
        user_ids, cursor = list[str](), b""
        if not (about and uow.controls.cancels(about)):
            user_ids, cursor = members.next_page(batch, fan_out, size)
        if not all(user_ids):
            if id_backfill.is_under_way(batch):
                return False
            user_ids = list(filter(None, user_ids))
        if about:
            request = read_request(fan_out.message)
            left_out = set(request.except_ or ())
            user_ids = [each for each in user_ids if each not in left_out]
            self._route(uow, about, replace(request, audience=None, except_=None), user_ids)
        else:
            self._aggregate(batch, fan_out, user_ids)
        fan_out.cursor, fan_out.members = cursor, fan_out.members + len(user_ids)
        if about and not cursor:
            done = FanOutDone(about.id, fan_out.parts, fan_out.members)
            batch.post(FAN_OUT, hash_in_id(about.id), done)
        return not cursor

    def _route(
        self, uow: UnitOfWork, about: NotificationMeta, request: Request, user_ids: list[str]
    ) -> None:
        now_ms = uow.now_ms
        uow.fetch_users(user_ids)
        pendings = [
            PendingNotification(
                replace(about, id=new_id(now_ms, hash_in_key(uow.user_key(each))), user_id=each),
                start_ms=now_ms,
            )
            for each in user_ids
        ]
        requests = [replace(request, user_id=each) for each in user_ids]
        self._routers[about.priority].admit(uow, pendings, requests)

    def _aggregate(self, batch: Batch, fan_out: FanOut, user_ids: list[str]) -> None:
        event = _read_event(fan_out.message)
        event.target_audience, arrived = None, fan_out.started_ms.to_bytes(8)
        for event.target_user_id in user_ids:
            number = partition_of(record_key(event), batch.layout.partitions)
            batch.write(self._events, number, arrived, msgspec.json.encode(event))


def _count_answer(uow: UnitOfWork, done: FanOutDone) -> None:
    """End the request once the parts that have answered add up to the whole."""
    if not (pending := uow.batch.get(PENDING, id_key(done.notification_id))):
        return None
    before = pending.answers or Answers()
    share, count = Fraction(before.share) + Fraction(1, done.parts), before.members + done.members
    if share < 1:
        pending.answers = Answers(str(share), count)
        return store(uow, pending)
    campaign_id = pending.about.campaign_id or ""
    if not count:
        uow.campaign_counts.note_empty_audience(campaign_id)
    if uow.controls.cancels(pending.about):
        end(uow, pending, "cancelled", "cancelled_by_operator")
    elif count:
        end(uow, pending, "sent", "fanned_out", f"members: {count}")
    else:
        end(uow, pending, "suppressed", "empty_audience")
    return uow.campaign_counts.remove(campaign_id, WHOLE, pending.status)
