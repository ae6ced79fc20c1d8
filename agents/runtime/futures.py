"""What asyncio lacks."""

import asyncio
from collections.abc import Awaitable, Iterable


async def together[V](calls: Iterable[Awaitable[V]]) -> list[V]:
    """Like `gather`, but the first failure cancels the other calls."""
    tasks = [asyncio.ensure_future(call) for call in calls]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise


def resolve(waiter: asyncio.Future[None], error: BaseException | None) -> None:
    """Tell a waiter how its work ended, unless it has given up."""
    if waiter.done():
        return
    if error:
        waiter.set_exception(error)
    else:
        waiter.set_result(None)


async def finish_within(timeout_s: float, closing: Awaitable[None], grace_s: float = 0) -> None:
    """Close something that may hang, fail, or raise `CancelledError` into its caller.

    After the timeout it goes on in the background for `grace_s`, and is then cancelled.
    """
    task = asyncio.gather(closing, return_exceptions=True)
    if not (await asyncio.wait([task], timeout=timeout_s))[0]:
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        asyncio.get_running_loop().call_later(grace_s, task.cancel)
