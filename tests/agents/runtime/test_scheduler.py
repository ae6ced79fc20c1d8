import asyncio
from types import SimpleNamespace
from unittest.mock import Mock

from agents.runtime.agent import Lane
from agents.runtime.job import Work
from agents.runtime.scheduler import Scheduler


async def test_bulk_work_that_waits_for_a_commit_is_let_go_when_the_session_ends():
    async def take_turn():
        async with scheduler.bulk_turn():
            return scheduler.closed

    scheduler = Scheduler({})
    scheduler._has_room.clear()  # As when the uncommitted work is at its limit.
    waiting = asyncio.create_task(take_turn())
    await asyncio.sleep(0)
    assert not waiting.done()
    scheduler.close()
    assert await asyncio.wait_for(waiting, 5)


def offer_busy_job(scheduler, agent, slices):
    """It always has ten records."""
    partition = SimpleNamespace(number=0, uncommitted_bytes=0, dirty=True, newly_due={})
    job = Mock(task=SimpleNamespace(agent=agent, partition=partition, restored=True))
    job.take.return_value = Work(records=[None] * 10)
    job.run.side_effect = lambda *_: slices.append(agent)
    scheduler.offer(job)


def bulk_agent(batch_size):
    return Mock(lane=Lane.BULK, linger_s=None, batch_size=batch_size)


async def test_short_slices_are_shared_as_usual_ones_would_be(monkeypatch):
    async def work(agent):
        while len(slices) < 100:
            async for piece in scheduler.take_turn(agent):
                piece.process()

    large, small, slices = bulk_agent(200), bulk_agent(50), []
    monkeypatch.setattr("agents.runtime.scheduler.monotonic", lambda: len(slices) * 0.004)
    scheduler = Scheduler({large: asyncio.Event(), small: asyncio.Event()})
    scheduler.work_done(is_urgent=True)
    for agent in (large, small):
        offer_busy_job(scheduler, agent, slices)
    await asyncio.gather(work(large), work(small))
    assert slices[:100] == ([large] * 20 + [small] * 5) * 4
