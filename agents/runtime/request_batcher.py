"""Lets HTTP requests that come together share a batch, as records from one fetch do."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from agents.runtime.batch import Batch, SliceTooLong
from agents.runtime.job import Job
from schemas.errors import Unavailable

Step = Callable[[Batch, list[Any]], list[Any]]


class _Caller(NamedTuple):
    items: list[Any]
    answer: asyncio.Future[list[Any]]


class RequestBatcher:
    def __init__(self, call: Callable[[Job, Callable[[Batch], Any], bool], Awaitable[Any]]) -> None:
        """`call` takes a job, a step, and whether the step can be cut short and split."""
        self._call = call
        self._gathering: dict[tuple[Job, Step], list[_Caller]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def call[T, R](
        self, job: Job, step: Callable[[Batch, list[T]], list[R]], items: list[T]
    ) -> list[R]:
        """`step` returns one result for each item."""
        callers = self._gathering.get((job, step))
        if callers is None or len(callers) + len(items) > job.task.agent.batch_size:
            callers = self._gathering[job, step] = []
            self._tasks.add(task := asyncio.create_task(self._run(job, step, callers)))
            task.add_done_callback(self._tasks.discard)
        callers.append(caller := _Caller(items, asyncio.get_running_loop().create_future()))
        if len(items) > 1:  # It is a batch already.
            del self._gathering[job, step]
        return await caller.answer

    async def _run(self, job: Job, step: Step, callers: list[_Caller]) -> None:
        def stop_gathering() -> None:
            if self._gathering.get((job, step)) is callers:
                del self._gathering[job, step]

        items: list[Any] = []
        done: list[Any] = []
        size = job.task.agent.batch_size

        def run(batch: Batch) -> list[Any]:
            stop_gathering()  # Only now, so that those who came during a commit go together.
            items[:] = [item for caller in callers for item in caller.items]
            return step(batch, items[len(done) : len(done) + size])

        try:
            while not items or len(done) < len(items):
                try:
                    done += await self._call(job, run, size > 1)
                except SliceTooLong:
                    size = max(1, min(size, len(items)) // 8)
        except Exception as error:  # noqa: BLE001 - it belongs to a caller, and is passed on.
            stop_gathering()
            for caller in callers:
                if len(callers) > 1 and not isinstance(error, Unavailable):
                    await self._run(job, step, [caller])  # To find whose fault it was.
                elif not caller.answer.done():
                    caller.answer.set_exception(error)
        else:
            results = iter(done)
            for caller in callers:
                own = [next(results) for _ in caller.items]
                if not caller.answer.done():
                    caller.answer.set_result(own)
