"""Routes for a notification's status, a user's history, and cancelling a notification."""

from collections.abc import Iterable
from functools import partial
from heapq import merge
from itertools import islice

from msgspec import Struct

from agents.runtime.batch import Batch
from agents.runtime.futures import together
from agents.status import waiting
from agents.status.current import current_status
from agents.unit_of_work import UnitOfWork
from app.http.peers import FORWARDED
from app.http.routes import Call, Routes, Services, up_to
from schemas.errors import Conflict, Invalid, NotFound
from schemas.ids import ID_LENGTH, hash_in_id, hash_of, id_key, is_id
from schemas.status import IN_PROGRESS, NotificationStatus, StatusEvent
from tables import history
from tables.history import HISTORY

routes = Routes()

MAX_PAGE = 500


class Page(Struct):
    items: list[NotificationStatus]
    """Newest first."""
    next: str | None = None


class Timeline(Struct):
    items: list[StatusEvent]


@routes.add(
    "GET", "/v1/notifications/{id}", "read", "send", reply=NotificationStatus, errors=(404,)
)
async def read_status(services: Services, call: Call) -> NotificationStatus:
    """A notification's current status, as a whole and for each delivery.

    A key with only the `send` scope sees its own caller's.
    """
    return current_status(await _events(services, call))


@routes.add("GET", "/v1/notifications/{id}/events", "read", "send", reply=Timeline, errors=(404,))
async def read_timeline(services: Services, call: Call) -> Timeline:
    """Every status event of a notification, oldest first."""
    return Timeline(await _events(services, call))


@routes.add("DELETE", "/v1/notifications/{id}", "send", reply=NotificationStatus, errors=(404, 409))
async def cancel(services: Services, call: Call) -> NotificationStatus:
    """Cancel whatever of a notification has not been handed to a provider.

    A delivery that is still in its queue shows as cancelled when its sender reaches it.
    """
    before, router = current_status(await _events(services, call)), services.agents.route
    if before.caller != call.caller.name and "admin" not in call.caller.scopes:
        raise NotFound("no such notification", "id")
    if before.status == "cancelled":
        return before
    if before.reason == "fanned_out":  # Its members' messages may all be waiting still.
        raise Conflict(f"has gone to its audience; cancel the campaign {before.campaign_id}", "id")
    if before.status not in IN_PROGRESS:
        raise Conflict(f"is already {before.status}", "id")
    step = partial(router.cancel, notification_id=before.notification_id)
    await services.runtime.call(router, hash_in_id(before.notification_id), step)
    return current_status(await _events(services, call))


@routes.add(
    "GET",
    "/v1/users/{userId}/notifications",
    "read",
    "users",
    reply=Page,
    query={"idempotencyKey": str, "cursor": str, "limit": up_to(MAX_PAGE)},
)
async def read_history(services: Services, call: Call) -> Page:
    """A user's notifications of the last 30 days, and any that still wait.

    Pass `next` as `cursor` for older ones.
    """
    user_id, query, limit = call["userId"], call.request.query, call.number("limit", 50, MAX_PAGE)
    key, cursor = query.get("idempotencyKey"), query.get("cursor", "")
    if cursor and not is_id(cursor):
        raise Invalid("must be the `next` of an earlier page", "cursor")

    def page(batch: Batch) -> Page:
        found: Iterable[list[StatusEvent]] = history.notifications_of(batch, user_id, cursor)
        if key:
            found = history.with_key(batch, key, MAX_PAGE, user_id)
        waiting_only = [
            events
            for an_id, events in _waiting(services, batch, hash_of(user_id).to_bytes(4)).items()
            if events[0].user_id == user_id
            and (events[0].idempotency_key == key if key else not cursor or an_id < cursor)
            and not history.events_of(batch, an_id)
        ]
        if waiting_only:
            found = merge(found, sorted(waiting_only, key=_id, reverse=True), key=_id, reverse=True)
        found = iter(found)
        items = [current_status(events) for events in islice(found, limit)]
        has_more = not key and next(found, None)
        return Page(items, items[-1].notification_id if has_more else None)

    return await services.runtime.view(HISTORY, hash_of(user_id), page)


@routes.add(
    "GET",
    "/v1/notifications",
    "read",
    reply=Page,
    query={"idempotencyKey": str, "limit": up_to(MAX_PAGE)},
)
async def search(services: Services, call: Call) -> Page:
    """Notifications that were sent with an idempotency key, to whichever user."""
    runtime, limit = services.runtime, call.number("limit", 50, MAX_PAGE)
    if not (key := call.request.query.get("idempotencyKey")):
        raise Invalid("is required", "idempotencyKey")

    def find(batch: Batch) -> Page:
        return Page([current_status(events) for events in history.with_key(batch, key, limit)])

    owners = runtime.owners
    others = set(owners) - {runtime.url} if FORWARDED not in call.request.headers else ()
    own = (runtime.view(HISTORY, n, find) for n, url in enumerate(owners) if url == runtime.url)
    pages = await together(
        [*own, *(services.peers.fetch(call.request, url, Page) for url in others)]
    )
    items = {item.notification_id: item for page in pages for item in page.items}
    return Page([items[each] for each in sorted(items, reverse=True)[:limit]])


async def _events(services: Services, call: Call) -> list[StatusEvent]:
    wanted, events = call["id"].upper()[:ID_LENGTH] + call["id"][ID_LENGTH:], []

    def read(batch: Batch) -> list[StatusEvent]:
        own = wanted[:ID_LENGTH]
        return history.events_of(batch, own) or _waiting(services, batch, id_key(own)).get(own, [])

    if is_id(wanted):
        events = await services.runtime.view(HISTORY, hash_in_id(wanted), read)
    if not events or not (call.caller.sees_all or events[0].caller == call.caller.name):
        raise NotFound("no such notification", "id")
    return events


def _waiting(services: Services, batch: Batch, prefix: bytes) -> dict[str, list[StatusEvent]]:
    return waiting.latest_events(UnitOfWork(services.agents.dependencies, batch), prefix)


def _id(events: list[StatusEvent]) -> str:
    return events[0].notification_id or ""
