"""Turns a stored row into the one that its reader is shown."""

from contextlib import suppress

import msgspec

from agents.controls import Controls, TemplateUnreadable
from agents.inbox.states import is_seen
from schemas.deliveries import NotificationMeta
from schemas.engagement import key_parts
from schemas.inbox import Actor, FeedRow
from schemas.preferences import category_name
from schemas.times import rfc3339
from tables.inbox import ARCHIVED, UNREAD, Row


def about_of(row: Row, controls: Controls) -> NotificationMeta:
    """The facts of the row's notification. Format 1 kept none, so there they are worked out."""
    if row.about:
        return row.about
    about = NotificationMeta(row.id, row.user_id, row.updated_ms, row.template_id)
    if row.collapse_key:
        about.category, about.priority = category_name(key_parts(row.collapse_key)[0]), "social"
    else:
        with suppress(TemplateUnreadable):
            if compiled := controls.template(row.template_id):
                about.category, about.priority = compiled.category, compiled.template.priority
    return about


def feed_row(row: Row, flags: int, place: int, controls: Controls) -> FeedRow:
    assert row.content
    about, data = about_of(row, controls), row.actor_data or {}
    return FeedRow(
        notification_id=row.id,
        target_user_id=row.user_id,
        collapse_key=row.collapse_key,
        template_id=row.template_id,
        params=msgspec.json.decode(row.params),
        rendered_text=row.content.body,
        title=row.content.title,
        url=row.content.url,
        data=row.content.data,
        updated_at=rfc3339(row.updated_ms),
        read=not flags & UNREAD,
        seen=is_seen(flags),
        archived=bool(flags & ARCHIVED),
        category=about.category,
        brand=about.brand,
        image=row.content.image,
        actors=[
            Actor(actor_id, name, msgspec.json.decode(data.get(actor_id, b"null")))
            for actor_id, name in row.actors.items()
        ],
        position=place,
    )
