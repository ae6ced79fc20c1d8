import asyncio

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
