"""Rows that add users to audiences, or take them out. Other columns change no profile."""

from typing import Literal

from msgspec import Struct

from agents.mapping.kinds import MessageKind
from schemas.errors import Invalid
from schemas.times import Time
from schemas.topics import USER_UPDATES
from schemas.users import decode_update
from schemas.wire import Id


class Row(Struct, rename="camel"):
    type: Literal["subscribe", "unsubscribe"]
    user_id: Id
    audience: Id
    updated_at: Time | None = None


def member_kind() -> MessageKind[Row]:
    return MessageKind(
        struct=Row,
        decode=_decode,
        topic=lambda row: USER_UPDATES,
        key=lambda row: row.user_id,
        defaults={"type": "subscribe"},
    )


def _decode(raw: bytes) -> Row:
    update = decode_update(raw)
    if update.type not in ("subscribe", "unsubscribe"):
        raise Invalid("must be subscribe or unsubscribe", "type")
    return Row(update.type, update.user_id, update.audience or "", update.updated_at)
