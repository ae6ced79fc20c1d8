"""Keeps this worker's clock steady, and keeps the worker out of its group while it is wrong.

Leases, deadlines and the order of updates compare times from different workers and from the
broker, so they must all agree. The worker's clock runs on the monotonic one, and follows a step
of the system's clock only if the broker confirms the new time.
"""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Literal

from agents.runtime.batch import NO_HEADERS
from agents.runtime.faults import Faults
from agents.runtime.kafka.cluster import Cluster, Connect, TopicPartition
from agents.runtime.kafka.errors import BROKER_ERRORS
from schemas import times
from schemas.settings import Settings
from schemas.topics import CHECKPOINTS

# Two workers may differ by twice this, which must stay under a lease's margin.
MAX_SKEW_MS = 5000
_DRIFT_MS = 50
_PROBE = b"clock", None, NO_HEADERS
_TICK_S, _COMPARE_EVERY_S = 0.5, 15


def clock_to_follow(
    system_skew_ms: int, own_skew_ms: int, round_trip_ms: int
) -> Literal["system", "own"] | None:
    """Each skew is from the broker's time, which was read at some point in the round trip."""
    limit_ms = MAX_SKEW_MS + round_trip_ms // 2
    if abs(system_skew_ms) <= limit_ms:
        return "system"
    return "own" if abs(own_skew_ms) <= limit_ms else None


class ClockMonitor:
    def __init__(
        self, settings: Settings, connect: Connect, faults: Faults, on_wrong: Callable[[], None]
    ) -> None:
        self._connect = connect
        self.is_right = asyncio.Event()
        self._settings = settings
        self._faults = faults
        self._on_wrong = on_wrong

    async def run(self) -> None:
        times.follow_system_clock()
        while True:
            try:
                async with self._connect() as cluster:
                    tp = TopicPartition(CHECKPOINTS.name_in(self._settings), 0)
                    await cluster.describe([tp.topic])
                    await cluster.publish({tp: [_PROBE]})  # Connecting would blur the reading.
                    while True:
                        await self._compare(cluster, tp)
                        await self._wait_for_next()
            except BROKER_ERRORS as error:
                if not self.is_right.is_set():
                    cause = f"Cannot read the broker's clock: {str(error) or 'timeout'}"
                    self._faults.report("clock_skew", "", cause, blocks_codes=True)
                await asyncio.sleep(_TICK_S)

    async def _compare(self, cluster: Cluster, tp: TopicPartition) -> None:
        sent_ms = times.now_ms()
        # The broker stamps this topic's records, and says so in its reply.
        broker_ms = await cluster.publish({tp: [_PROBE]})
        round_trip_ms = times.now_ms() - sent_ms
        own_skew_ms = sent_ms + round_trip_ms // 2 - broker_ms
        system_skew_ms = own_skew_ms + times.system_clock_lead_ms()
        choice = clock_to_follow(system_skew_ms, own_skew_ms, round_trip_ms)
        if choice == "system":
            if abs(times.system_clock_lead_ms()) > _DRIFT_MS:
                times.follow_system_clock()
            self._faults.clear("clock_skew", "")
        else:
            way = "ahead of" if system_skew_ms > 0 else "behind"
            effect = "keeps to its earlier time" if choice else "takes no partitions"
            cause = (
                f"This machine's clock is {round(abs(system_skew_ms) / 1000)} s {way} the "
                f"broker's, so the worker {effect}. Check NTP on both."
            )
            self._faults.report("clock_skew", "", cause, blocks_codes=not choice)
        if choice:
            self.is_right.set()
        else:
            self.is_right.clear()
            self._on_wrong()

    async def _wait_for_next(self) -> None:
        """A step of the system's clock is looked into at once."""
        lead_ms = times.system_clock_lead_ms()
        until = monotonic() + (_COMPARE_EVERY_S if self.is_right.is_set() else 4 * _TICK_S)
        while monotonic() < until and abs(times.system_clock_lead_ms() - lead_ms) <= _DRIFT_MS:
            await asyncio.sleep(_TICK_S)
