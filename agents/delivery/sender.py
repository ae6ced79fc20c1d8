"""Hands deliveries to providers. One definition serves all the channels' topics.

The intent is committed first, with a lease. The call comes after the commit, and its outcome
comes back as a receipt.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from math import ceil
from random import random
from typing import Any

from agents.channels import Channel, get_channel
from agents.delivery import lifecycle, recheck, retry, states, token_rules
from agents.delivery.backlog import Backlog, awaited_place
from agents.delivery.calls import ProviderCall
from agents.delivery.dispatcher import ProviderDispatcher
from agents.delivery.endpoint_limits import Place, place_of
from agents.delivery.receipt_rules import is_repeatable
from agents.providers.base import Message
from agents.routing import dispatch
from agents.runtime.agent import Agent, Lane
from agents.runtime.batch import Batch
from agents.templates.sms import sms_segments
from agents.unit_of_work import DeliveryAgent, Dependencies, UnitOfWork
from schemas.addresses import fingerprint
from schemas.content import Priority
from schemas.deliveries import Delivery
from schemas.errors import Invalid
from schemas.ids import ID_LENGTH, id_key
from schemas.stored import unpacker
from tables.inbox import INBOXES, ROWS
from tables.notifications import (
    BACKLOGS,
    DELIVERIES,
    FREQUENCY_COUNTERS,
    MARKS,
    PENDING,
    RECEIPT_TIMERS,
    Line,
    send_timers,
)
from tables.table import Table
from tables.timers import POLL
from tables.users import NOBODY, USERS

_NOTIFICATION_KEY_BYTES = 4 + ID_LENGTH
_POLL_MS = 60
_OWN_TABLES: dict[Priority, Sequence[Table[Any]]] = {
    "transactional": (PENDING,),  # For later steps.
    "marketing": (PENDING, FREQUENCY_COUNTERS),
    "social": (PENDING, INBOXES, ROWS),  # A social message is rendered from its row.
}


class Sender(DeliveryAgent[Delivery]):
    decode_all = staticmethod(unpacker(Delivery))

    def __init__(
        self,
        dependencies: Dependencies,
        channel: Channel,
        priority: Priority,
        waits_for: Sequence[Agent[Any]],
    ) -> None:
        super().__init__(dependencies, waits_for)
        self.source = channel.topics[priority]
        self.timers = self._timers = send_timers(self.source)
        self.lane = Lane.URGENT if priority == "transactional" else Lane.BULK
        self.tables = (USERS, DELIVERIES, MARKS, BACKLOGS, *_OWN_TABLES[priority])
        # Its calls start only after the commit, and a provider should not stand idle.
        self.linger_s = 0.1 if self.lane is Lane.BULK else None
        self._channel, self._priority = channel.name, priority
        self._clock = dependencies.provider_router.runner.monotonic_ms
        self._target = channel.target
        self._is_urgent = priority == "transactional"
        providers = [each.provider for each in dependencies.provider_router.dispatchers.values()]
        self._has_several_owners = not channel.has_profile_address and (
            sum(each.channel == channel.name for each in providers) > 1
        )

    def capacity(self) -> int:
        return self.dependencies.provider_router.capacity(
            self._channel, self._priority, self.batch_size
        )

    def is_held(self) -> bool:
        return self.dependencies.provider_router.is_limiting(self._channel, self._priority)

    def backlog_size(self, batch: Batch) -> int:
        return sum(line.size for line in Backlog(batch, self.source).lines.values())

    def on_records(self, batch: Batch, items: list[Delivery]) -> None:
        backlog = Backlog(batch, self.source)
        self._send(batch, {id_key(delivery.id): delivery for delivery in items}, backlog)
        self._save(batch, backlog)

    def on_timers(self, batch: Batch, keys: list[bytes]) -> None:
        backlog = Backlog(batch, self.source)
        if POLL in keys:
            self._give_turns(batch, backlog)
        stored = batch.load(DELIVERIES, keys).items()
        due = {k: d for k, d in stored if d.state == "waiting" and d.due_ms <= batch.now_ms}
        self._send(batch, due, backlog)
        self._save(batch, backlog)

    def on_invalid(self, batch: Batch, raw: bytes, error: Invalid) -> bytes:
        with suppress(Invalid), UnitOfWork(self.dependencies, batch) as uow:
            lifecycle.dead_letter(uow, self.decode_all([raw])[0], "failed", "internal_error")
        return b""  # It may hold a secret.

    def _give_turns(self, batch: Batch, backlog: Backlog) -> None:
        """Share each provider's room among the lines that wait for it."""
        chosen = {name: self._dispatcher_for(line) for name, line in backlog.lines.items()}
        sharing, budget = Counter(chosen.values()), self.batch_size
        for name, dispatcher in chosen.items():
            if not dispatcher:
                backlog.take(name, 0)  # Those that have expired would still be counted.
                continue
            # While its breaker is not closed, one call is let through.
            room = dispatcher.capacity(self._priority)
            room = min(room, {"closed": budget, "half_open": 1, "open": 0}[dispatcher.breaker])
            share = ceil(room / sharing[dispatcher])
            if dispatcher.endpoints and (place := awaited_place(name)):
                now_ms = self._clock()
                share = min(share, dispatcher.endpoints.room(place, now_ms, urgent=self._is_urgent))
            if share:
                self._send(batch, backlog.take(name, share), backlog, has_turn=True)
            sharing[dispatcher] -= 1
            budget -= share
        if not budget:
            batch.poll(self._timers, batch.now_ms)

    def _save(self, batch: Batch, backlog: Backlog) -> None:
        """Store it, and look again soon. The jitter shares a provider among the partitions."""
        backlog.save()
        if lines := backlog.lines.values():
            waited_ms = batch.now_ms - min(line.from_ms for line in lines)
            delay_ms = retry.recheck_ms("transactional", waited_ms, random())
            if any(map(self._dispatcher_for, lines)):
                delay_ms = int(_POLL_MS * (0.5 + random()))
            batch.poll(self._timers, batch.now_ms + delay_ms)

    def _dispatcher_for(self, line: Line) -> ProviderDispatcher | None:
        router = self.dependencies.provider_router
        return router.choose(router.route_named(self._channel, line.route), self._priority)

    def _send(
        self,
        batch: Batch,
        deliveries: dict[bytes, Delivery],
        backlog: Backlog,
        *,
        has_turn: bool = False,
    ) -> None:
        """Unless it `has_turn`, a delivery goes behind those that wait in its line."""
        provider_router, now_ms = self.dependencies.provider_router, batch.now_ms
        marks = batch.load(MARKS, _mark_keys(deliveries))
        if self._priority == "marketing" or has_turn:
            _note_late_suppressions(batch, deliveries.values())
        calls: defaultdict[ProviderDispatcher, list[ProviderCall]] = defaultdict(list)
        batch.if_dropped(partial(_release, calls))
        intents = {}
        with UnitOfWork(self.dependencies, batch) as uow:
            uow.fetch_users(delivery.about.user_id for delivery in deliveries.values())
            if self._priority == "marketing":
                uow.fetch_counters(delivery.about.user_id for delivery in deliveries.values())
            for key, delivery in deliveries.items():
                if key in marks:  # It has fallen back, and the router has said so.
                    campaign_id = delivery.about.campaign_id
                    uow.campaign_counts.remove(campaign_id, delivery.channel, delivery.status)
                    continue
                mark = marks.get(key[:_NOTIFICATION_KEY_BYTES])
                if not (message := recheck.prepare(uow, delivery, mark, has_turn=has_turn)):
                    continue
                route = provider_router.route_of(delivery)
                failed = delivery.provider if delivery.errors else None
                dispatcher = provider_router.choose(route, self._priority, failed)
                place = None
                if dispatcher and dispatcher.endpoints:
                    place, names = self._aim(uow, message), _names(route)
                    is_behind = not has_turn and backlog.has_line_for(delivery, names, place)
                    if awaited := self._place_to_await(dispatcher, place, is_behind=is_behind):
                        if backlog.add(delivery, names, awaited):
                            lifecycle.hold(uow, delivery, None)
                        else:
                            recheck.defer_briefly(uow, delivery, None)
                        continue
                if (
                    not dispatcher
                    or not dispatcher.capacity(self._priority)
                    or (
                        backlog.lines
                        and not has_turn
                        and backlog.has_line_for(delivery, _names(route))
                    )
                ):
                    backlog.add(delivery, _names(route))
                    lifecycle.hold(uow, delivery, None if dispatcher else "provider_unavailable")
                    continue
                if not dispatch.within_cap(uow, delivery):
                    lifecycle.end(uow, delivery, "suppressed", "frequency_cap")
                    continue
                needs_mark = not is_repeatable(delivery, collapses=dispatcher.provider.collapses)
                is_decisive = not self._has_several_owners or token_rules.is_decisive(
                    provider_router.names_for(delivery), delivery.rejections
                )
                call = dispatcher.reserve(
                    message,
                    batch.partition,
                    now_ms,
                    needs_mark=needs_mark,
                    is_decisive=is_decisive,
                    place=place,
                )
                calls[dispatcher].append(call)
                intents[key] = _intend(delivery, dispatcher, call)
                if tracer := self.dependencies.tracer:
                    call.span = tracer.attempt(
                        delivery.about, delivery.id, dispatcher.name, delivery.attempt, now_ms
                    )
                batch.wake(RECEIPT_TIMERS, call.lease_ms, key)
        if intents:
            batch.put_all(DELIVERIES, intents)
        for dispatcher, own in calls.items():
            batch.after_commit(partial(dispatcher.submit, own))

    def _aim(self, uow: UnitOfWork, message: Message) -> Place:
        """Give the message its endpoint's URL and secrets, which no delivery stores."""
        target = self._target(uow.user(message.user_id) or NOBODY, message.address)
        message.address, message.secret, message.keys = target.url, target.secret, target.keys
        return place_of(target.url)

    def _place_to_await(
        self, dispatcher: ProviderDispatcher, place: Place, *, is_behind: bool
    ) -> Place | None:
        """The endpoint or host in whose line a call must wait, where it is in no other's way."""
        limits = dispatcher.endpoints
        assert limits
        if is_behind or (limits.is_busy(place) and not dispatcher.capacity(self._priority)):
            return place
        return limits.obstacle(place, self._clock(), urgent=self._is_urgent)


def _names(route: list[ProviderDispatcher]) -> list[str]:
    return [dispatcher.name for dispatcher in route]


def _mark_keys(deliveries: dict[bytes, Delivery]) -> Collection[bytes]:
    keys = {key[:_NOTIFICATION_KEY_BYTES] for key in deliveries}
    return keys.union(key for key, delivery in deliveries.items() if delivery.has_fallback)


def _note_late_suppressions(batch: Batch, deliveries: Iterable[Delivery]) -> None:
    """Flag deliveries addressed by `to` whose address has since had a STOP or an unsubscribe."""
    if direct := [(fingerprint(each.address), each) for each in deliveries if each.direct]:
        marks = batch.load(MARKS, [key for key, _ in direct])
        for key, delivery in direct:
            if mark := marks.get(key):
                delivery.suppressed |= mark.kind == "suppressed"
                delivery.unsubscribed |= mark.kind == "unsubscribed"


def _intend(delivery: Delivery, dispatcher: ProviderDispatcher, call: ProviderCall) -> Delivery:
    states.advance(delivery, "call")
    delivery.due_ms, delivery.waiting_for = call.lease_ms, None
    delivery.needs_mark = call.needs_mark
    delivery.attempt += 1
    delivery.attempts += 1
    delivery.provider = dispatcher.name
    delivery.receipt_expected = dispatcher.provider.sends_receipts
    delivery.possible_duplicate = bool(delivery.doubted)
    if get_channel(delivery.channel).is_gsm_cheaper:
        delivery.segments = sms_segments(call.message.content.body).segments
        price = dispatcher.prices.get(delivery.country)
        delivery.price = price and round(price * delivery.segments, 9)
    return delivery


def _release(calls: dict[ProviderDispatcher, list[ProviderCall]]) -> None:
    for dispatcher, own in calls.items():
        dispatcher.release(own)
