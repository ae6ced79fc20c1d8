"""One agent on one partition: sizes its slices, and keeps any failure from spreading.

A slice that raises is run again one record at a time. What then happens to a record, or to a
timer, depends on what it raises:

- `Invalid`, or an error of the agent's own: it becomes a dead letter. A timer also fires again.
- The same error of the agent's own for most records: the release is at fault, so the task pauses.
- `Blocked`, or `Unavailable` from a record: the task pauses, and the record stays in Kafka.
- `Unavailable` from a timer: that timer alone fires again later.
"""

import logging
import traceback
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from agents.runtime.agent import Agent
from agents.runtime.batch import NEVER_MS, SLICE_S, Batch, Blocked, SliceTooLong
from agents.runtime.failure_rate import DISTINCT_FAILURES, FailureRate
from agents.runtime.faults import error_summary
from agents.runtime.intake import Intake, Origin
from agents.runtime.partition import Partition
from schemas.errors import AgentFailed, Invalid, Unavailable
from schemas.times import HOUR_MS, SECOND_MS
from tables.store import PlainRecord, Record
from tables.table import StorageError

log = logging.getLogger(__name__)


FAILED_TIMER_RETRY_MS = HOUR_MS
SLICE_BYTES = 4 << 20
_FEWEST_TIMED = 16
_BLOCKED_RETRY_MS, _FAILING_RETRY_MS = SECOND_MS // 2, 10 * SECOND_MS
_WAITING_TIMER_RETRY_MS = 3 * SECOND_MS
# No record is to blame for these.
_FATAL = (StorageError, MemoryError)


class Task:
    def __init__(self, agent: Agent[Any], partition: Partition) -> None:
        self.agent = agent
        self.partition = partition
        self.paused_until_ms = 0
        """Stays set after that time, until some work succeeds."""
        self._name = f"{agent.source.name}[{partition.number}]"
        self._intake = Intake(agent)
        self._failures = FailureRate()
        self._slice_size = agent.batch_size
        self._restored = False
        self._taken_from_ms = 0
        self._item_s = 1e-4

    @property
    def restored(self) -> bool:
        self._restored = self._restored or self.agent.all_tables <= self.partition.stores.keys()
        return self._restored

    @property
    def next_due_ms(self) -> int:
        return self.partition.next_due_ms(self.agent.timers) if self.agent.timers else NEVER_MS

    def capacity(self, now_ms: int) -> int:
        """How many records or timers its next slice may hold."""
        if now_ms < self.paused_until_ms:
            return 0
        try:
            return min(self.agent.capacity(), self._slice_size)
        except Exception as error:  # noqa: BLE001 - no hook may stop the worker.
            self._pause(error_summary(error), now_ms, _FAILING_RETRY_MS)
            return 0

    def items_in(self, slice_s: float) -> int:
        """About how many records or timers it gets through in this time."""
        return int(min(self._slice_size, max(_FEWEST_TIMED, slice_s / self._item_s)))

    def consume(self, origin: Origin, records: Sequence[Record], now_ms: int) -> Sequence[Record]:
        """Returns the records that it did not get to, which must be offered again."""
        step, ready = partial(self._intake.feed, origin), self.agent.count_ready(records)
        if ready == len(records):
            return self._run(step, origin, records, now_ms)
        return [*self._run(step, origin, records[:ready], now_ms), *records[ready:]]

    def take_timers(self, now_ms: int, limit: int, due_by_ms: int) -> list[bytes]:
        """Remove the keys that are due, which must then be given to `fire`."""
        assert self.agent.timers
        self._taken_from_ms = self.next_due_ms
        try:
            return self.partition.take_due(self.agent.timers, due_by_ms, limit)
        except Unavailable as error:
            self._pause(str(error), now_ms, _BLOCKED_RETRY_MS)
            return []

    def fire(self, keys: Sequence[bytes], now_ms: int) -> None:
        timers = self.agent.timers
        assert timers
        origin = Origin(timers.table.changelog, self.partition.number)
        if left := self._run(self._wake, origin, keys, now_ms):
            self.partition.put_back(timers, self._taken_from_ms, list(left))

    def _run[T: (Record, bytes)](
        self,
        step: Callable[[Sequence[T], Batch], None],
        origin: Origin,
        items: Sequence[T],
        now_ms: int,
    ) -> Sequence[T]:
        if len(items) < 2:
            return self._run_singly(step, origin, items, now_ms)
        began, bytes_before = monotonic(), self.partition.uncommitted_bytes
        try:
            self.partition.apply(partial(step, items), now_ms, can_shrink=True)
        except SliceTooLong:
            self._slice_size = max(1, len(items) // 8)
            return items
        except _FATAL:
            raise
        except Exception:  # noqa: BLE001 - whatever went wrong, find the record behind it.
            return self._run_singly(step, origin, items, now_ms)
        self._passed(len(items), began, self.partition.uncommitted_bytes - bytes_before)
        return ()

    def _run_singly[T: (Record, bytes)](
        self,
        step: Callable[[Sequence[T], Batch], None],
        origin: Origin,
        items: Sequence[T],
        now_ms: int,
    ) -> Sequence[T]:
        ends_at = monotonic() + SLICE_S
        for index, item in enumerate(items):
            began, bytes_before = monotonic(), self.partition.uncommitted_bytes
            if began > ends_at and self.partition.is_timed:
                return items[index:]
            try:
                self.partition.apply(partial(step, [item]), now_ms)
            except _FATAL:
                raise
            except Exception as error:  # noqa: BLE001 - see the top of this file.
                if not self._set_aside(step, origin, items[index:], error, now_ms):
                    return items[index:]
            else:
                self._passed(1, began, self.partition.uncommitted_bytes - bytes_before)
        return ()

    def _passed(self, count: int, began: float, written_bytes: int) -> None:
        """Aim the next slice at the limits of time and size, going by this one."""
        self._failures.passed(count)
        took_s = monotonic() - began if self.partition.is_timed else 0
        load = max(took_s / SLICE_S, written_bytes / SLICE_BYTES, 1e-9)
        # A few records say little about many, since a slice has a fixed cost too.
        if load > 1 or count == self._slice_size:
            self._slice_size = max(1, min(int(count / load), 2 * count, self.agent.batch_size))
        if count >= _FEWEST_TIMED and took_s:
            self._item_s = (self._item_s + took_s / count) / 2
        if self.paused_until_ms:
            self.paused_until_ms, self._failures = 0, FailureRate()
            self.partition.faults.clear("agent_paused", self._name)

    def _set_aside[T: (Record, bytes)](
        self,
        step: Callable[[Sequence[T], Batch], None],
        origin: Origin,
        items: Sequence[T],
        error: Exception,
        now_ms: int,
    ) -> bool:
        """Deal with the first item, which raised `error`. False if the task pauses instead."""
        record = _as_record(items[0])
        is_timer = record.offset is None
        try:
            if isinstance(error, Unavailable) and is_timer and not isinstance(error, Blocked):
                self._wake_later(record, _WAITING_TIMER_RETRY_MS, now_ms)
                return True
            if isinstance(error, Unavailable):
                raise error
            if not isinstance(error, Invalid):
                if self._is_release_at_fault(step, items, now_ms):
                    cause = f"it fails on most records, with {error_summary(error)}"
                    self._pause(cause, now_ms, _FAILING_RETRY_MS)
                    return False
                trace = "".join(traceback.format_tb(error.__traceback__))
                log.error(
                    "%s at %s offset %s\n%s", error_summary(error), origin, record.offset, trace
                )
                self._failures.failed(self._key_of(record))
                error = AgentFailed(error_summary(error))
            self.partition.apply(partial(self._intake.dead_letter, origin, record, error), now_ms)
            if is_timer:  # The state that it guards is still there, and still needs it.
                self._wake_later(record, FAILED_TIMER_RETRY_MS, now_ms)
        except _FATAL:
            raise
        except Unavailable as obstacle:
            self._pause(str(obstacle), now_ms, _BLOCKED_RETRY_MS)
            return False
        except Exception as fault:  # noqa: BLE001 - no hook may stop the worker.
            self._pause(error_summary(fault), now_ms, _FAILING_RETRY_MS)
            return False
        return True

    def _is_release_at_fault[T: (Record, bytes)](
        self, step: Callable[[Sequence[T], Batch], None], items: Sequence[T], now_ms: int
    ) -> bool:
        """Tries the next items too, keeping nothing, so that a bad release dead-letters few."""
        failing = [self._key_of(_as_record(items[0]))]
        for item in items[1:DISTINCT_FAILURES]:
            try:
                self.partition.rehearse(partial(step, [item]), now_ms)
            except _FATAL:
                raise
            except Invalid, Unavailable:
                break
            except Exception:  # noqa: BLE001 - that is what is being counted.
                failing.append(self._key_of(_as_record(item)))
            else:
                break
        return self._failures.would_be_too_high(failing)

    def _pause(self, cause: str, now_ms: int, retry_ms: int) -> None:
        self.paused_until_ms = now_ms + retry_ms
        self.partition.faults.report(
            "agent_paused",
            self._name,
            f"The agent of {self._name} is paused, and its input waits: {cause}",
            for_s=retry_ms / 1000 + 5,
            blocks_codes=self.agent.blocks_codes,
        )

    def _wake(self, keys: Sequence[bytes], batch: Batch) -> None:
        self.agent.on_timers(batch, list(keys))

    def _wake_later(self, timer: Record, delay_ms: int, now_ms: int) -> None:
        assert self.agent.timers
        self.partition.put_back(self.agent.timers, now_ms + delay_ms, [timer.value or b""])

    def _key_of(self, record: Record) -> Hashable:
        with suppress(Exception):  # Decoding may be the very step that failed.
            return self.agent.keys_of(self.agent.decode_all([record.value or b""]))[0]
        return hash(record.value)


def _as_record(item: Record | bytes) -> Record:
    return PlainRecord(None, 0, None, item) if isinstance(item, bytes) else item
