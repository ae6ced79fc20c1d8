"""Queues one provider's calls, and makes them within its rate limit and circuit breaker.

An intent is committed well ahead of its call, so after a crash it cannot say whether the call was
made. A call that must not be repeated therefore starts only once Kafka has a start mark that names
it. A lease that ends with no mark was never called, and is sent again with no risk.
"""

import logging
from collections import deque
from collections.abc import Callable
from functools import partial
from math import inf
from typing import get_args

from agents.channels import get_channel
from agents.delivery.breaker import Breaker, BreakerState
from agents.delivery.calls import CallRunner, ProviderCall, start_marks
from agents.delivery.endpoint_limits import EndpointLimits, Place
from agents.delivery.outcomes import receipt_for
from agents.delivery.rate_limiter import RateLimiter
from agents.providers import base
from agents.runtime.group_view import GroupView
from schemas.content import Priority
from schemas.deliveries import Receipt, RejectionKind
from schemas.providers import CommonSettings

log = logging.getLogger(__name__)

MAX_IN_FLIGHT = 1000
QUEUE_S = 0.25
"""How much of the provider's rate is committed ahead of its calls."""
QUEUE_TIMEOUT_MS = 3000
"""A call that has not started this long after its commit is handed back."""
MAX_UNWRITTEN = 48
"""The most calls that are marked and not yet written to the provider: what a crash can lose."""
_BULK_SHARE = 0.9
_REPORTING_MS = 3000
_SLOW_AFTER_MS = 10_000
_STALL_MS, _STALL_CALLS = 2000, 5
_RECHECK_MS, _CONNECTING_MS = 200, 2
# Of the last so many results, most must be good before a suspect verdict on an address is believed.
_VERDICTS_WEIGHED = 20


class ProviderDispatcher:
    def __init__(
        self,
        name: str,
        provider: base.Provider,
        settings: CommonSettings,
        runner: CallRunner,
        group: GroupView,
        is_paused: Callable[[str], bool],
        max_sockets: int = MAX_IN_FLIGHT,
    ) -> None:
        self.name = name
        self.kind = settings.kind
        self.provider = provider
        self.prices = settings.prices
        self.in_flight = 0
        """Calls that have started, or whose mark is being written."""
        self.waiting: dict[Priority, int] = dict.fromkeys(get_args(Priority), 0)
        """Calls that have a place, whether or not their intent is committed yet."""
        self.closing = False
        self._breaker = Breaker()
        self._rate_limiter = RateLimiter(settings.rate_per_second, lambda: group.share)
        self._after_start_ms = settings.timeout + _REPORTING_MS
        self._concurrency = min(getattr(settings, "connections", MAX_IN_FLIGHT), max_sockets)
        self._depth = min(4 * self._concurrency, MAX_IN_FLIGHT)
        self.endpoints: EndpointLimits | None = None
        """Set if it calls users' own URLs. Then no outcome says anything of the provider."""
        if get_channel(provider.channel).calls_endpoints(provider.platform):
            self.endpoints = EndpointLimits(max(1, int(self._concurrency * _BULK_SHARE)))
            # Few enough that a campaign to one healthy host stays within that host's places.
            self._depth = self._concurrency // 3 + 1
        self._runner = runner
        self._clock = runner.monotonic_ms
        self._group = group
        self._is_paused = is_paused
        self._queues = {priority: deque[ProviderCall]() for priority in self.waiting}
        self._is_marking = False
        self._alarm_ms = 0
        self._answered_ms = 0
        self._full_ms = -inf
        self._idle_ms = dict.fromkeys(self.waiting, 0)
        self._verdicts = deque[bool](maxlen=_VERDICTS_WEIGHED)

    @property
    def breaker(self) -> BreakerState:
        return self._breaker.state(self._clock())

    @property
    def rate(self) -> float:
        """The calls a second that this worker may make now."""
        return self._rate_limiter.rate(self._clock())

    @property
    def throttled(self) -> bool:
        return self._clock() < self._rate_limiter.held_until_ms

    @property
    def resting(self) -> bool:
        """Whether an operator, or the provider itself, has asked for no calls."""
        return self.closing or self.throttled or self._is_paused(self.name)

    @property
    def stalled(self) -> bool:
        """Whether many calls have had no answer. The breaker hears of it only at their timeout."""
        if self.in_flight < _STALL_CALLS or self.endpoints:
            return False
        return self._clock() - self._answered_ms > _STALL_MS + self._group.commit_ms

    def is_slow(self, priority: Priority) -> bool:
        """Whether it has a rate limit, or has long had calls of this class waiting for it.

        If it has had room all that time, they wait for their marks, and this worker is the limit.
        """
        long_ago_ms = self._clock() - _SLOW_AFTER_MS
        is_behind = self.waiting[priority] and self._idle_ms[priority] < long_ago_ms < self._full_ms
        return bool(is_behind) or self.rate < inf

    def capacity(self, priority: Priority) -> int:
        depth = min(self.rate * QUEUE_S + 1, self._depth)
        return max(0, int(depth) - self.waiting[priority])

    def intake(self, priority: Priority) -> int:
        """Its `capacity` for what is still in Kafka.

        A campaign to a host that is only briefly full waits there, as the backlog costs far more.
        """
        capacity = self.capacity(priority)
        if self.endpoints and priority == "marketing":
            room = self.endpoints.room_at_flowing_host(self._clock())
            return capacity if room is None else min(capacity, room)
        return capacity

    def reserve(
        self,
        message: base.Message,
        partition: int,
        now_ms: int,
        *,
        needs_mark: bool,
        is_decisive: bool,
        place: Place | None = None,
    ) -> ProviderCall:
        """Hold a place for a call. Its lease allows for its own commit, and for the one before."""
        commits_ms = 2 * self._group.commit_ms
        start_by_ms = now_ms + commits_ms + QUEUE_TIMEOUT_MS + int(2000 / self.rate)
        lease_ms = start_by_ms + self._after_start_ms + self._group.commit_ms
        if is_probe := self.breaker != "closed":
            self._breaker.probe(self._clock() + lease_ms - now_ms)
        if not self.waiting[message.priority]:
            self._idle_ms[message.priority] = self._clock()
        self.waiting[message.priority] += 1
        if place and self.endpoints:
            self.endpoints.take(place)
        start_by_ms = min(start_by_ms, message.deadline_ms)
        return ProviderCall(
            message, partition, start_by_ms, lease_ms, is_probe, needs_mark, is_decisive, place
        )

    def release(self, calls: list[ProviderCall]) -> None:
        """Give up the places of calls that will not be made."""
        for call in calls:
            self.waiting[call.message.priority] -= 1
            if call.is_probe:
                self._breaker.probe(0)
            if call.place and self.endpoints:
                self.endpoints.release(call.place)

    def submit(self, calls: list[ProviderCall]) -> None:
        """Queue calls whose intent has been committed."""
        for call in calls:
            self._queues[call.message.priority].append(call)
        self.start_calls()

    def note_callback(self, receipt: Receipt) -> None:
        """Tell the breaker, since a provider may accept every call and fail each by webhook."""
        if receipt.outcome == "delivered":
            self._breaker.delivered()
        elif receipt.outcome in ("retry", "throttled", "bad_credentials"):
            was_closed = self.breaker == "closed"
            self._breaker.failed_by_callback(receipt.delivery_id, self._clock())
            self._log_if_opened(was_closed, receipt.code)

    def start_calls(self) -> None:
        unmarked: list[ProviderCall] = []
        capacity = 0 if self._is_marking else MAX_UNWRITTEN - self.provider.unwritten
        while call := self._next_call(may_mark=len(unmarked) < capacity):
            if call.needs_mark:
                unmarked.append(call)
            else:
                self._runner.spawn(self._work(call))
        if unmarked:
            self._is_marking = True
            self._runner.mark(start_marks(unmarked), partial(self._on_marked, unmarked))
        elif capacity <= 0 and not self._is_marking:
            self._full_ms = self._clock()
            self._wake_in(_CONNECTING_MS, self._clock())

    def _on_marked(self, calls: list[ProviderCall], is_written: bool) -> None:
        for call in calls:
            # Past this time, its owner may already have looked for the mark and found none.
            if is_written and self._runner.now_ms() <= call.start_by_ms:
                self._runner.spawn(self._work(call))
            else:
                self.in_flight -= 1
                self.waiting[call.message.priority] += 1
                self._hand_back(call)
        self._runner.spawn(self._mark_next())

    async def _mark_next(self) -> None:
        """As a task, it runs only once the calls before it have begun, and so can be counted."""
        self._is_marking = False
        self.start_calls()

    def _next_call(self, *, may_mark: bool) -> ProviderCall | None:
        wait_ms = 0  # Once a class must wait, so must the lower ones.
        for priority, queue in self._queues.items():
            while queue:
                call, urgent = queue[0], priority == "transactional"
                if call.needs_mark and not may_mark:
                    break
                is_barred = not call.is_probe and self.breaker != "closed"
                if self._runner.now_ms() > call.start_by_ms or is_barred or self.resting:
                    self._hand_back(queue.popleft())
                    continue
                now_ms = self._clock()
                is_full = self.in_flight >= self._concurrency * (1 if urgent else _BULK_SHARE)
                if not wait_ms:
                    wait_ms = (
                        _RECHECK_MS if is_full else self._rate_limiter.take(now_ms, urgent=urgent)
                    )
                if wait_ms:
                    self._full_ms = now_ms
                    self._wake_in(min(wait_ms, _RECHECK_MS), now_ms)
                    break
                if not self.in_flight:
                    self._answered_ms = now_ms
                self.waiting[priority] -= 1
                self.in_flight += 1
                return queue.popleft()
        return None

    def _hand_back(self, call: ProviderCall) -> None:
        self.release([call])
        message = call.message
        self._runner.report(Receipt(message.delivery_id, message.attempt, self.name, "not_called"))

    def _wake_in(self, delay_ms: int, now_ms: int) -> None:
        if not now_ms < self._alarm_ms <= now_ms + delay_ms:
            self._alarm_ms = now_ms + delay_ms
            self._runner.later(delay_ms, self._on_alarm)

    def _on_alarm(self) -> None:
        self._alarm_ms = 0
        self.start_calls()

    async def _work(self, call: ProviderCall | None) -> None:
        while call:  # One task makes many calls, since starting a task costs.
            message, message_id = call.message, None
            began_ms = self._clock() if call.place else 0
            error: base.DeliveryError | None = None
            try:
                if call.span:
                    with call.span:
                        message_id = await self.provider.send(message)
                else:
                    message_id = await self.provider.send(message)
            except base.DeliveryError as refusal:
                error = refusal
            except Exception as fault:  # noqa: BLE001 - the message still needs an outcome.
                log.error("The provider %s raised %s", self.name, type(fault).__name__)
                error = base.InDoubt("internal_error")
            rejection = self._weigh(call, error) if error else "gone"
            if error and rejection == "doubtful" and call.is_decisive:
                error = base.BadCredentials(error.code)
            if call.place:
                self._learn_of_endpoint(call.place, error, began_ms)
            else:
                self._learn_from(call, error)
            receipt = receipt_for(
                message.delivery_id, message.attempt, self.name, error or "sent", message_id
            )
            receipt.rejection = rejection
            self._runner.report(receipt)
            self.in_flight -= 1
            call = self._next_call(may_mark=False)
        if not self._is_marking:
            self.start_calls()

    def _weigh(self, call: ProviderCall, error: base.DeliveryError) -> RejectionKind:
        """How far to believe that an address is dead, since a wrong setup says so of them all."""
        if not (isinstance(error, base.DeadAddress) and error.suspect):
            return "gone"
        is_believable = sum(self._verdicts) * 2 >= max(len(self._verdicts), 1)
        # Its own retries, and other providers' tokens, must not keep it from being believed.
        if call.is_decisive and call.message.attempt == 1:
            self._verdicts.append(False)
        return "unknown" if is_believable else "doubtful"

    def _learn_of_endpoint(
        self, place: Place, error: base.DeliveryError | None, began_ms: int
    ) -> None:
        assert self.endpoints
        rest_ms = (error.after_ms or 0) if isinstance(error, base.RetryLater) else 0
        self.endpoints.learn(place, began_ms, self._clock(), succeeded=not error, rest_ms=rest_ms)
        self.endpoints.release(place)

    def _learn_from(self, call: ProviderCall, error: base.DeliveryError | None) -> None:
        now_ms = self._clock()
        if not isinstance(error, base.InDoubt):
            self._answered_ms = now_ms
        if error is None:
            self._verdicts.append(True)
            self._breaker.passed(now_ms)
            return
        if isinstance(error, base.Throttled):
            self._rate_limiter.throttled(error.after_ms, now_ms)
        if type(error) in (base.RetryLater, base.BadCredentials, base.InDoubt):
            was_closed = self.breaker == "closed"
            self._breaker.failed(call.message.delivery_id, now_ms, was_probe=call.is_probe)
            self._log_if_opened(was_closed, error.code)
        else:  # It answered, and the fault was this message's own.
            self._breaker.passed(now_ms)

    def _log_if_opened(self, was_closed: bool, code: str | None) -> None:
        if was_closed and self.breaker == "open":
            log.error("Resting the provider %s, which keeps failing: %s", self.name, code)
