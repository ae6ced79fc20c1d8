"""The in-app inbox."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

import msgspec
from aiohttp import web

from agents.inbox.marks import Marking
from agents.inbox.rows import Inbox
from agents.inbox.streams import Kind
from agents.runtime.batch import Batch
from agents.unit_of_work import UnitOfWork
from app.http.peers import EVENT_STREAM, write_or_hang_up
from app.http.routes import Call, Routes, Services, up_to
from schemas.errors import Invalid, OverQuota
from schemas.ids import hash_of
from schemas.inbox import Action, Counts, Feed, Filter, Selection
from schemas.times import now_ms
from schemas.users import category_name
from schemas.wire import Decoder

routes = Routes()

MAX_PAGE = 200
MAX_STREAMS_PER_USER = 50
_INBOX = "/v1/users/{userId}/inbox"
_NEWEST = 2**59
_FILTERS = {"category": str, "brand": str, "read": bool, "archived": bool}
# A reader that falls this far behind is cut off, and reloads when it reconnects.
_MAX_UNSENT_EVENTS = 1000
_KEEP_ALIVE_S = 10
_STREAM_HEADERS = {
    "Content-Type": EVENT_STREAM,
    "Cache-Control": "no-store",
    "X-Accel-Buffering": "no",
}

_decode_selection = Decoder(Selection, 512 * 1024).decode


@routes.add(
    "GET",
    _INBOX,
    "users",
    "read",
    reply=Feed,
    query={"cursor": str, "limit": up_to(MAX_PAGE), **_FILTERS},
    for_users=True,
)
async def read_inbox(services: Services, call: Call) -> Feed:
    """A page of rows, newest first. Pass `next` as `cursor` for older ones.

    Archived rows are listed only with `archived=true`. The counts are of the whole inbox.
    """
    before, limit = call.number("cursor", _NEWEST, _NEWEST), call.number("limit", 50, MAX_PAGE)
    query = call.request.query
    wanted = Filter(
        category_name(query.get("category", "")) or None,
        query.get("brand") or None,
        _flag(call, "read"),
        bool(_flag(call, "archived")),
    )
    return _read(services, call["userId"], lambda inbox: inbox.page(before, limit, wanted))


def _add_action(action: Action, summary: str) -> None:
    async def mark(services: Services, call: Call) -> Counts:
        wanted, user_id, agents = _decode_selection(call.body), call["userId"], services.agents
        names = None if wanted.all else {*wanted.ids, *wanted.collapse_keys}
        (counts,) = await services.runtime.call_each(
            agents.route,
            hash_of(user_id),
            agents.inbox_marks.apply,
            [Marking(user_id, action, names)],
        )
        return counts

    mark.__name__ = f"mark_{action}"
    mark.__doc__ = f"{summary}\n\nName them by notification id or by collapse key, or take all."
    path = f"{_INBOX}/{action}"
    routes.add("POST", path, "users", body=Selection, reply=Counts, for_users=True)(mark)


_add_action("seen", "Mark rows as seen, which leaves them unread.")
_add_action("read", "Mark rows as read.")
_add_action("unread", "Mark rows as unread, and take them out of the archive.")
_add_action("archive", "Move rows to the archive, and mark them as read.")
_add_action("unarchive", "Take rows out of the archive.")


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
    """Server-sent events: `upsert` with a row, `remove` with its id, and `unread` with the counts.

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

    listen("unread", _read(services, user_id, Inbox.counts))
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


def _flag(call: Call, name: str) -> bool | None:
    text = call.request.query.get(name, "").lower()
    if text not in ("", "true", "false"):
        raise Invalid("must be true or false", name)
    return text == "true" if text else None


def _read[R](services: Services, user_id: str, ask: Callable[[Inbox], R]) -> R:
    def query(batch: Batch) -> R:
        return ask(Inbox(UnitOfWork(services.agents.dependencies, batch), user_id))

    return services.runtime.read(services.agents.route, hash_of(user_id), query)
