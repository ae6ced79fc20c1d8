"""An event loop on a virtual clock, whose processes can be frozen and killed."""

import asyncio
import heapq
import sys
import time
from collections import deque
from contextlib import ExitStack, contextmanager
from contextvars import Context, ContextVar
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

from schemas import times

_EPOCH_S = 1_800_000_000
_STEP_S = 0.00001  # Each callback takes a moment, so that a busy loop cannot stop the clock.
_PROCESS = ContextVar("process", default=None)


class Process:
    """Owns the tasks that it starts, and all that they start. A killed one is frozen for good."""

    def __init__(self):
        self.held = None
        """While it is frozen, the callbacks that would have run."""
        self._context = Context()
        self._context.run(_PROCESS.set, self)

    def start(self, work):
        return asyncio.create_task(work, context=self._context.copy())

    def freeze(self):
        self.held = self.held or []

    def thaw(self):
        held, self.held = self.held, None
        asyncio.get_running_loop().ready.extend(held or ())


class VirtualLoop(asyncio.AbstractEventLoop):
    """Runs callbacks in the order of their scheduling, and jumps to the next timer when idle."""

    def __init__(self):
        self.ready, self.errors, self.tasks = deque(), [], []
        self._now, self._timers, self._order = 1000.0, [], count()

    def run(self, main):
        asyncio._set_running_loop(self)
        try:
            with self._as_the_clock():
                task = self.create_task(main)
                while not task.done():
                    self._step()
                return task.result()
        finally:
            asyncio._set_running_loop(None)

    def _step(self):
        timers = self._timers
        if not self.ready:
            self._now = max(self._now, timers[0][0])
        while timers and timers[0][0] <= self._now:
            self.ready.append(heapq.heappop(timers)[2])
        for _ in range(len(self.ready)):
            if (handle := self.ready.popleft()).cancelled():
                continue
            if (process := handle.get_context().get(_PROCESS)) and process.held is not None:
                process.held.append(handle)
            else:
                self._now += _STEP_S
                handle._run()

    @contextmanager
    def _as_the_clock(self):
        def in_ns(clock=None):
            return int(self._now * 1e9)

        clocks = SimpleNamespace(clock_gettime_ns=in_ns, time_ns=lambda: in_ns() + _EPOCH_S * 10**9)
        with ExitStack() as patches:
            patches.enter_context(patch.multiple(times, time=clocks, _monotonic_epoch_ns=None))
            for name, module in list(sys.modules.items()):
                if name.startswith("agents.") and getattr(module, "monotonic", 0) is time.monotonic:
                    module.monotonic = self.time
                    patches.callback(setattr, module, "monotonic", time.monotonic)
            yield

    def time(self):
        return self._now

    def call_soon(self, callback, *args, context=None):
        self.ready.append(handle := asyncio.Handle(callback, args, self, context))
        return handle

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self._now + delay, callback, *args, context=context)

    def call_at(self, when, callback, *args, context=None):
        handle = asyncio.Handle(callback, args, self, context)
        heapq.heappush(self._timers, (when, next(self._order), handle))
        return handle

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, **options):
        self.tasks.append(task := asyncio.Task(coro, loop=self, **options))
        return task

    def call_exception_handler(self, context):
        if "handle" in context:
            self.errors.append(context["exception"])

    def get_debug(self):
        return False

    def is_closed(self):
        return False
