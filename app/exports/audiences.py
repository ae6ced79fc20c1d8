"""One user's membership of one audience as a record, and the update that puts it back."""

from collections.abc import Iterator
from datetime import datetime

import msgspec

from app.exports.framing import Dataset, Exported, Warn
from app.exports.snapshot import Snapshot
from app.files.sending import Messages
from schemas.times import as_datetime
from schemas.topics import USER_UPDATES
from schemas.users import UserUpdate, decode_update
from tables.audiences import BY_AUDIENCE, MEMBERSHIPS


class MemberRecord(Exported):
    audience: str
    user_id: str
    updated_at: datetime


def restore(record: MemberRecord, messages: Messages) -> None:
    update = UserUpdate(
        "subscribe", record.user_id, updated_at=record.updated_at, audience=record.audience
    )
    raw = msgspec.json.encode(update)
    messages.add(USER_UPDATES, decode_update(raw).user_id, raw)


async def records(snapshot: Snapshot, warn: Warn) -> Iterator[MemberRecord]:
    return (
        MemberRecord(each.audience, each.user_id, as_datetime(each.updated_ms))
        for key, each in await snapshot.copy(MEMBERSHIPS)
        if key.startswith(BY_AUDIENCE)
    )


DATASET = Dataset("audiences", MemberRecord, records, restore)
