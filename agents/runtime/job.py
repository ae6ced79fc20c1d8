"""A task, and the cursors that feed it from Kafka."""

from collections.abc import Sequence
from typing import NamedTuple

from agents.runtime.agent import Lane
from agents.runtime.batch import NEVER_MS
from agents.runtime.group_view import GroupView
from agents.runtime.intake import Origin
from agents.runtime.kafka.cursor import Cursor
from agents.runtime.task import Task
from tables.store import Record

# A bulk agent does not rest for others that are only this far behind.
_SLACK_MS = 1000


class Work(NamedTuple):
    """What a job has taken for one slice: records of one input, or timers that are due."""

    origin: Origin | None = None
    records: Sequence[Record] = ()
    timers: Sequence[bytes] = ()


class Job:
    def __init__(self, task: Task, group: GroupView) -> None:
        self.task = task
        self.inputs: dict[Origin, Cursor] = {}
        self.waits_for: list[Job] = []
        self._group = group
        self._timers_first = False

    def has_work(self, now_ms: int) -> bool:
        return self.task.next_due_ms <= now_ms or any(c.pending for c in self.inputs.values())

    @property
    def lag(self) -> int:
        return sum(max(0, each.end - each.offset) for each in self.inputs.values())

    @property
    def informed_ms(self) -> int:
        """The agents that this one waits for have read all that reached Kafka by this time."""
        if not all(job.inputs for job in self.waits_for):  # Kafka refuses to let one be read.
            return 0
        cursors = (cursor for job in self.waits_for for cursor in job.inputs.values())
        return min((cursor.read_until_ms for cursor in cursors), default=NEVER_MS)

    def can_run(self, now_ms: int) -> bool:
        return self._allowance(now_ms) is not None

    def take(self, now_ms: int, slice_s: float) -> Work | None:
        """None if none of its work may run yet. Nothing may be committed before `run` is called."""
        if not (allowance := self._allowance(now_ms)):
            return None
        capacity, horizon_ms = allowance
        capacity = min(capacity, self.task.items_in(slice_s))
        task, due_by_ms = self.task, min(now_ms, horizon_ms)
        task.partition.informed_ms = self.informed_ms
        # Timers and inputs take turns, so that none can starve another.
        ready = [origin for origin, cursor in self.inputs.items() if cursor.has_any(horizon_ms)]
        self._timers_first = not self._timers_first
        if task.next_due_ms <= due_by_ms and (self._timers_first or not ready):
            return Work(timers=task.take_timers(now_ms, capacity, due_by_ms))
        if not ready:
            return Work()
        cursor = self.inputs[ready[0]] = self.inputs.pop(ready[0])
        return Work(ready[0], cursor.take(capacity, horizon_ms))

    def run(self, work: Work, now_ms: int) -> None:
        if work.origin:
            self.inputs[work.origin].put_back(self.task.consume(work.origin, work.records, now_ms))
        else:
            self.task.fire(work.timers, now_ms)

    def _allowance(self, now_ms: int) -> tuple[int, int] | None:
        """How many records or timers the agent may be given now, and how new they may be."""
        agent, horizon_ms = self.task.agent, NEVER_MS
        if not (capacity := self.task.capacity(now_ms)):
            return None
        if agent.lane is Lane.BULK and not self._is_informed(now_ms):
            return None
        if agent.waits_for_group:
            horizon_ms = self._group.horizon_ms(now_ms)
            has_input = any(cursor.has_any(horizon_ms) for cursor in self.inputs.values())
            if not (horizon_ms and (has_input or self.task.next_due_ms <= horizon_ms)):
                return None
        return capacity, horizon_ms

    def _is_informed(self, now_ms: int) -> bool:
        if not all(job.inputs for job in self.waits_for):
            return False
        cursors = (cursor for job in self.waits_for for cursor in job.inputs.values())
        return all(each.caught_up or each.read_until_ms > now_ms - _SLACK_MS for each in cursors)
