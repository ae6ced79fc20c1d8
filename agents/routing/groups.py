"""What is particular to a group's update: its text is in its inbox row, which keeps changing.

So nothing that waits holds a copy. Steps, digests and senders read the row when their time comes.
"""

from typing import Any

import msgspec

from agents.channels.inbox import INBOX
from agents.inbox.rows import Inbox
from agents.routing import digest_rules, mutes, rendering, social_rules
from agents.templates import CompiledTemplate, RenderError
from agents.unit_of_work import UnitOfWork
from agents.users import consent
from schemas.content import Content
from schemas.deliveries import Delivery, NotificationMeta
from schemas.engagement import Params
from schemas.ids import hash_in_key, new_id
from schemas.status import Status, Why
from tables.inbox import ID_SUFFIX_LENGTH, Row, id_suffix, slot_for
from tables.notifications import PendingNotification
from tables.users import User

Ending = tuple[Status, Why]


def update_id(uow: UnitOfWork, user_id: str, collapse_key: str) -> str:
    """A new notification's id, whose end leads to its group's row."""
    stem = new_id(uow.now_ms, hash_in_key(uow.user_key(user_id)))[:-ID_SUFFIX_LENGTH]
    return stem + id_suffix(slot_for(collapse_key))


def variables(uow: UnitOfWork, pending: PendingNotification) -> dict[str, Any] | None:
    """What its group's row says now. None if the row has gone or been withdrawn."""
    assert pending.group
    row = Inbox(uow, pending.about.user_id).row(pending.group.collapse_key)
    return msgspec.json.decode(row.params) if row and row.content else None


def row_to_alert(inbox: Inbox, user: User, collapse_key: str) -> Row | Ending:
    """The row as an alert may show it now, or else why there is to be none."""
    row = inbox.row(collapse_key)
    return _checked(inbox, user, row) if row else ("suppressed", "superseded")


def rows_for(inbox: Inbox, user: User, delivery: Delivery) -> list[Row] | Ending:
    """The rows that a delivery is to tell of, oldest first, or else how it ends."""
    found: list[Row | Ending]
    if delivery.digest:
        found = [row_to_alert(inbox, user, key) for key in delivery.digest.collapse_keys]
    elif (
        row := inbox.row(delivery.collapse_key or "")
    ) and row.alerted_version <= delivery.version:
        found = [_checked(inbox, user, row, is_silent=delivery.silent)]
    else:
        return "suppressed", "superseded"
    rows = [each for each in found if isinstance(each, Row)]
    return found[-1] if not rows and isinstance(found[-1], tuple) else rows


def _checked(inbox: Inbox, user: User, row: Row, *, is_silent: bool = False) -> Row | Ending:
    if not row.content:
        return row if is_silent else ("cancelled", "withdrawn")
    if not (is_silent or inbox.is_unread(row)):
        return "suppressed", "already_read"
    if user.muted_actors or user.muted_entities:  # They may be newer than the row.
        params = msgspec.json.decode(row.params, type=Params)
        row.data_by = mutes.hide_actors(user, params, row.actors, row.data_by)
        if not params.count or consent.is_muted_entity(user, params.entity_type, params.entity_id):
            return "suppressed", "muted"
        row.params = msgspec.json.encode(params)
    return row


def variables_of(rows: list[Row], delivery: Delivery) -> dict[str, Any]:
    if not delivery.digest:
        variables: dict[str, Any] = msgspec.json.decode(rows[0].params)
        return variables
    members = [(msgspec.json.decode(row.params), len(row.params)) for row in rows]
    return digest_rules.summary(members, len(rows) + delivery.digest.others)


def render_row(
    uow: UnitOfWork,
    row: Row,
    params: Params,
    actors: dict[str, str],
    data_by: str | None,
    user: User,
    may_use_built_in: bool,
) -> None:
    """Set a group's row to its count, names and text. With nobody left, it has no content.

    With `may_use_built_in`, the built-in template stands in for one that fails.

    Raises:
        RenderError
    """
    row.content, row.params, row.actors, row.data_by = None, b"{}", {}, None
    if not params.count:
        return
    row.params, row.actors, row.data_by = msgspec.json.encode(params), actors, data_by
    try:
        row.content = _row_content(uow, row, user)
    except RenderError:
        if not may_use_built_in:
            raise
        row.template_id = social_rules.BUILT_IN_TEMPLATE
        row.content = _row_content(uow, row, user)


def template_of(uow: UnitOfWork, row: Row) -> CompiledTemplate | None:
    """The current version. If it has been deleted, the one that the row was written with."""
    version = row.about.template_version if row.about else None
    return uow.controls.template(row.template_id) or uow.controls.template(row.template_id, version)


def _row_content(uow: UnitOfWork, row: Row, user: User) -> Content | None:
    if not (template := template_of(uow, row)):
        return None
    written = template.channels_with_content
    channel = INBOX.name if INBOX.name in written else template.channels[0]
    about = row.about or NotificationMeta(row.id, row.user_id, 0)
    return rendering.render(uow, template, channel, msgspec.json.decode(row.params), user, about)
