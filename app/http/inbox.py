"""The in-app inbox."""

import asyncio
from contextlib import suppress
from time import monotonic

import msgspec
from aiohttp import web

from agents.inbox.rows import Inbox
from agents.inbox.streams import Kind
from agents.runtime.batch import Batch
from agents.unit_of_work import UnitOfWork
from app.http.peers import EVENT_STREAM, write_or_hang_up
from app.http.routes import Call, Routes, Services, up_to
from schemas.errors import OverQuota
from schemas.ids import hash_of
from schemas.inbox import Feed, MarkRead, Unread
from schemas.times import now_ms
from schemas.wire import Decoder

routes = Routes()

MAX_PAGE = 200
MAX_STREAMS_PER_USER = 50
_INBOX = "/v1/users/{userId}/inbox"
_NEWEST = 2**59
# A reader that falls this far behind is cut off, and reloads when it reconnects.
_MAX_UNSENT_EVENTS = 1000
_KEEP_ALIVE_S = 10
_STREAM_HEADERS = {
    "Content-Type": EVENT_STREAM,
    "Cache-Control": "no-store",
    "X-Accel-Buffering": "no",
}

_decode_mark = Decoder(MarkRead, 512 * 1024).decode


@routes.add(
    "GET",
    _INBOX,
    "users",
    "read",
    reply=Feed,
    query={"cursor": str, "limit": up_to(MAX_PAGE)},
    for_users=True,
)
async def read_inbox(services: Services, call: Call) -> Feed:
    """A page of rows, newest first. Pass `next` as `cursor` for older ones."""
    before, limit = call.number("cursor", _NEWEST, _NEWEST), call.number("limit", 50, MAX_PAGE)
    return _read(services, call["userId"], before, limit)


@routes.add("POST", f"{_INBOX}/read", "users", body=MarkRead, reply=Unread, for_users=True)
async def mark_read(services: Services, call: Call) -> Unread:
    """Mark some rows as read, by notification id or by collapse key, or all of them."""
    wanted, user_id = _decode_mark(call.body), call["userId"]
    router = services.agents.route
    mark = user_id, None if wanted.all else {*wanted.ids, *wanted.collapse_keys}
    (unread,) = await services.runtime.call_each(router, hash_of(user_id), router.mark_read, [mark])
    return Unread(unread)


@routes.add(
    "GET",
    f"{_INBOX}/stream",
    "users",
    "read",
    reply=str,
    errors=(429,),
    query={"token": str},
    for_users=True,
    media_type=EVENT_STREAM,
)
async def stream_inbox(services: Services, call: Call) -> web.StreamResponse:
    """Server-sent events: `upsert` with a row, `remove` with its id, and `unread` with the count.

    It starts with `unread`. It ends when the token expires or the user's partition moves, and
    replays nothing, so read the inbox again after each reconnection.
    """
    user_id = call["userId"]
    streams = services.agents.dependencies.streams
    runtime = services.runtime
    unsent = asyncio.Queue[bytes | None]()

    def listen(kind: Kind, news: msgspec.Struct | None) -> None:
        if kind == "erased" or unsent.qsize() == _MAX_UNSENT_EVENTS:
            unsent.put_nowait(None)
        elif unsent.qsize() < _MAX_UNSENT_EVENTS:
            unsent.put_nowait(
                b"event: %s\ndata: %s\n\n" % (kind.encode(), msgspec.json.encode(news))
            )

    listen("unread", Unread(_read(services, user_id, _NEWEST, 1).unread))
    if streams.watchers(user_id) >= MAX_STREAMS_PER_USER:
        raise OverQuota(f"A user may have {MAX_STREAMS_PER_USER} streams open")
    session, response = runtime.session, web.StreamResponse(headers=_STREAM_HEADERS)
    with streams.listening(user_id, listen), suppress(OSError):
        await response.prepare(call.request)
        await response.write(b"retry: 1000\n\n")
        written_at = monotonic()
        while runtime.session is session and not 0 < call.caller.expires_ms <= now_ms():
            event: bytes | None = (
                b": still here\n\n" if monotonic() > written_at + _KEEP_ALIVE_S else b""
            )
            with suppress(TimeoutError):
                event = await asyncio.wait_for(unsent.get(), 1)
            if event is None or not call.request.transport:
                break
            if event:
                await write_or_hang_up(call.request, response, event)
                written_at = monotonic()
    return response


def _read(services: Services, user_id: str, before: int, limit: int) -> Feed:
    def page(batch: Batch) -> Feed:
        return Inbox(UnitOfWork(services.agents.dependencies, batch), user_id).page(before, limit)

    return services.runtime.read(services.agents.route, hash_of(user_id), page)
