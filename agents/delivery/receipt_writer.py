"""Runs provider calls on the event loop, and writes each outcome to the receipts topic."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from time import monotonic
from typing import Any

from agents.runtime.kafka.publisher import Publisher
from schemas.deliveries import Receipt, StartMark
from schemas.errors import Unavailable
from schemas.ids import hash_in_id
from schemas.times import monotonic_ms, now_ms
from schemas.topics import DELIVERY_RECEIPTS

log = logging.getLogger(__name__)

# Each write leads to a commit, so under load outcomes are gathered for a moment first.
_GATHER_S = 0.04
_LATE_MS = 1000


class ReceiptWriter:
    """Outcomes are written outside any transaction, so no failed commit can lose one."""

    def __init__(self, publisher: Publisher, for_marks: Publisher | None = None) -> None:
        """Calls wait for their start marks, so those are best not queued behind other writes."""
        self._for_marks = for_marks or publisher
        self.now_ms, self.monotonic_ms = now_ms, monotonic_ms
        self._publisher = publisher
        self._tasks: set[asyncio.Task[None]] = set()
        self._unwritten: list[Receipt] = []
        self._writing_since_ms = 0
        self._late_until_ms = 0

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    def later(self, delay_ms: int, action: Callable[[], None]) -> None:
        asyncio.get_running_loop().call_later(delay_ms / 1000, action)

    def report(self, receipt: Receipt) -> None:
        self._unwritten.append(receipt)
        if not self._writing_since_ms:
            self._writing_since_ms = monotonic_ms()
            self.spawn(self._write_all())

    def mark(self, marks: list[tuple[int, StartMark]], then: Callable[[bool], None]) -> None:
        async def write() -> None:
            try:
                await self._for_marks.post(DELIVERY_RECEIPTS, marks)
            except Unavailable:
                then(False)
            else:
                then(True)

        self.spawn(write())

    @property
    def reporting_late(self) -> bool:
        return (
            0 < self._writing_since_ms < monotonic_ms() - _LATE_MS
            or monotonic_ms() < self._late_until_ms
        )

    async def drain(self, timeout_s: float) -> None:
        """Wait for the calls in flight, and until Kafka has their outcomes."""
        give_up_at = monotonic() + timeout_s
        while self._tasks and (left_s := give_up_at - monotonic()) > 0:
            await asyncio.wait(self._tasks, timeout=left_s)
        if self._tasks:
            log.warning("Stopping with outcomes unrecorded. Their messages will be in doubt.")

    async def _write_all(self) -> None:
        while receipts := self._unwritten:
            self._unwritten, self._writing_since_ms = [], monotonic_ms()
            keyed = [(hash_in_id(receipt.delivery_id), receipt) for receipt in receipts]
            while True:
                try:
                    await self._publisher.post(DELIVERY_RECEIPTS, keyed)
                    break
                except Unavailable as error:
                    log.warning("%s. Still trying, with %d outcomes.", error, len(keyed))
            if self.reporting_late:
                self._late_until_ms = monotonic_ms() + _LATE_MS
            await asyncio.sleep(_GATHER_S)
        self._writing_since_ms = 0
