"""Everything that is held about one person, for a request to see it."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct

from agents.audiences import members
from agents.delivery import attachments
from agents.inbox.rows import Inbox
from agents.routing.notification import read_request
from agents.runtime.batch import Batch
from agents.unit_of_work import BULK_TABLES, UnitOfWork
from app.exports.users import UserRecord, record_of
from app.http.routes import Call, Routes, Services
from schemas.endpoints import masked_url
from schemas.errors import NotFound, Unavailable
from schemas.ids import hash_of, key_for
from schemas.inbox import FeedRow, Filter
from schemas.status import StatusEvent
from schemas.times import rfc3339
from tables import history
from tables.history import HISTORY
from tables.limits import RECENT_SENDS
from tables.notifications import DELIVERIES, FREQUENCY_COUNTERS, PENDING
from tables.table import Table
from tables.users import NOBODY, USERS

routes = Routes()

_NOTIFICATIONS_AT_ONCE = 200
_ALL_ROWS = 10_000
_TABLES: Sequence[Table[Any]] = (USERS, PENDING, DELIVERIES, RECENT_SENDS, *BULK_TABLES)


class Waiting(Struct, rename="camel", omit_defaults=True):
    """A message that has not ended. That of a `sensitive` template has no variables or text."""

    id: str
    template_id: str | None
    to: Any = None
    variables: Any = None
    content: Any = None


class Counted(Struct, rename="camel"):
    """When messages were counted against a template's limit, or a channel's cap."""

    against: str
    times: list[str]


class PersonExport(UserRecord, kw_only=True):
    suppressed: dict[str, str]
    """By channel, why their address gets nothing, or no marketing."""
    audiences: list[str]
    inbox: list[FeedRow]
    waiting: list[Waiting]
    attachments: list[str]
    """The names of the files that are held for their mail."""
    counted: list[Counted]
    history: list[StatusEvent]
    """The status events of the last 30 days, for the newest notification first."""


@routes.add("GET", "/v1/users/{userId}/export", "users", "read", reply=PersonExport, errors=(404,))
async def export_user(services: Services, call: Call) -> PersonExport:
    """All that is held about one person, apart from the credentials of their endpoints."""
    user_id = call["userId"]
    view = partial(services.runtime.view, HISTORY, hash_of(user_id))
    export, has_profile = await view(partial(_from_tables, services, user_id))
    before = ""
    while page := await view(partial(_history, user_id, before)):  # Codes go out in between.
        export.history += page
        before = page[-1].notification_id or ""
    if not (has_profile or export.history or export.inbox or export.waiting):
        raise NotFound("no such user", "userId")
    return export


def _history(user_id: str, before: str, batch: Batch) -> list[StatusEvent]:
    found = islice(history.notifications_of(batch, user_id, before), _NOTIFICATIONS_AT_ONCE)
    return [event for events in found for event in events]


def _from_tables(services: Services, user_id: str, batch: Batch) -> tuple[PersonExport, bool]:
    if not all(map(batch.has, _TABLES)):
        raise Unavailable("This worker is restoring its tables")
    uow = UnitOfWork(services.agents.dependencies, batch)
    user = uow.user(user_id) or NOBODY
    record = record_of(user_id, user)
    for device in record.devices:
        device.keys = None
    for endpoint in record.endpoints:
        endpoint.url, endpoint.secret = masked_url(endpoint.url), None
    export = PersonExport(
        **msgspec.structs.asdict(record),
        suppressed=dict.fromkeys(user.unsubscribed, "unsubscribe") | user.known_suppressions(),
        audiences=members.audiences_of(batch, user_id),
        inbox=_inbox(uow, user_id),
        waiting=_waiting(uow, user_id),
        attachments=attachments.names_of(uow, user_id),
        counted=_counted(batch, key_for(user_id)),
        history=[],
    )
    return export, not (user is NOBODY or user.erased)


def _inbox(uow: UnitOfWork, user_id: str) -> list[FeedRow]:
    inbox = Inbox(uow, user_id)
    feeds = (inbox.page(None, _ALL_ROWS, Filter(archived=each)) for each in (False, True))
    return [row for feed in feeds for row in feed.items]


def _waiting(uow: UnitOfWork, user_id: str) -> list[Waiting]:
    found, prefix = [], key_for(user_id)[:4]
    for _, pending in uow.batch.scan(PENDING, prefix):
        if (about := pending.about).user_id == user_id:
            request = read_request(pending.request)
            found.append(waiting := Waiting(about.id, about.template_id, request.to))
            if uow.controls.may_keep_variables(request.template_id, about.template_version):
                waiting.variables = request.variables
    for _, delivery in uow.batch.scan(DELIVERIES, prefix):
        if delivery.about.user_id == user_id:
            to = {delivery.channel: delivery.address} if delivery.direct else None
            found.append(waiting := Waiting(delivery.id, delivery.about.template_id, to))
            if not delivery.sensitive:
                args, content = delivery.render_args, delivery.content
                waiting.variables = args and msgspec.json.decode(args.variables)
                waiting.content = content and msgspec.structs.asdict(content)
    return found


def _counted(batch: Batch, key: bytes) -> list[Counted]:
    times = {
        f"template:{each.template_id}": [ms for ms, _ in each.sends]
        for _, each in batch.scan(RECENT_SENDS, key)
    }
    if counters := batch.get(FREQUENCY_COUNTERS, key):
        times |= {
            f"marketing:{name}": [*sent.values()] for name, sent in counters.marketing.items()
        }
        times["silent"] = counters.silent_ms
    return [Counted(name, [*map(rfc3339, sorted(own))]) for name, own in times.items() if own]
