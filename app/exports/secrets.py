"""A secret that Belfry generated as one record, so that unsubscribe links work after a move."""

from hashlib import sha256
from typing import Annotated

from msgspec import Meta

from agents.controls import GENERATED_SECRET, RESTORED_SECRET
from app.exports.framing import Dataset, Exported, Warn
from app.exports.snapshot import Snapshot
from app.files.sending import Messages
from schemas.topics import CONTROLS

REMINDER = "Unsubscribe links in mail already sent need `belfry export secrets` as well."

_PREFIXES = (f"{GENERATED_SECRET}/".encode(), f"{RESTORED_SECRET}/".encode())


class SecretRecord(Exported):
    secret: Annotated[str, Meta(pattern=r"^[!-~]{16,256}\Z")]


def restore(record: SecretRecord, messages: Messages) -> None:
    secret = record.secret.encode()
    messages.add(CONTROLS, f"{RESTORED_SECRET}/{sha256(secret).hexdigest()[:16]}", secret)


async def records(snapshot: Snapshot, warn: Warn) -> list[SecretRecord]:
    found: dict[bytes, bytes | None] = {}
    async for some in snapshot.read(CONTROLS):
        found |= {
            each.key: each.value for each in some if each.key and each.key.startswith(_PREFIXES)
        }
    return [SecretRecord(each.decode()) for each in sorted(set(filter(None, found.values())))]


DATASET = Dataset("secrets", SecretRecord, records, restore)
