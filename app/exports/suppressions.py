"""An address that is suppressed or unsubscribed as one record, and the changes that put it back."""

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, field

from app.exports.framing import Dataset, Exported, Warn
from app.exports.snapshot import Snapshot
from app.files.sending import Messages
from schemas.addresses import SuppressionReason, fingerprint
from schemas.errors import Invalid
from schemas.messages import AddressChange
from schemas.times import as_datetime, epoch_ms, now_ms
from schemas.topics import ADDRESS_CHANGES
from tables.addresses import ADDRESSES, address_hash
from tables.users import USERS

Reason = SuppressionReason | Literal["unsubscribe"]
"""The last ends only marketing."""
_Hash = Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]


class SuppressionRecord(Exported):
    fingerprint: _Hash
    reason: Reason
    address: str | None = None
    """If it was imported, or a profile holds it. Otherwise only the fingerprint is known."""
    since: datetime | None = None
    unsubscribed_by: list[_Hash] = field(default_factory=list)
    """The keys of the users who unsubscribed it, each of whom can undo only their own."""


def restore(record: SuppressionRecord, messages: Messages) -> None:
    key, address = bytes.fromhex(record.fingerprint), record.address or ""
    if address and fingerprint(address) != key:
        raise Invalid("does not agree with the fingerprint", "address")
    # A time in the future would overrule every START and lift until then.
    at_ms = min(epoch_ms(record.since), now_ms()) if record.since else now_ms()
    changes = [
        AddressChange("unsubscribe", key, at_ms, address=address, user_key=bytes.fromhex(each))
        for each in record.unsubscribed_by
    ]
    if not (changes and record.reason == "unsubscribe"):
        changes.append(AddressChange(record.reason, key, max(at_ms, 0), address=address))
    for change in changes:
        change.is_restored = bool(record.export)
        messages.post(ADDRESS_CHANGES, address_hash(key), change)


async def records(snapshot: Snapshot, warn: Warn) -> Iterator[SuppressionRecord]:
    addresses, held = await snapshot.copy(ADDRESSES), snapshot.scratch()
    held.update(
        (fingerprint(address), address.encode())
        for _, user in await snapshot.copy(USERS)
        if user.suppressions or user.unsubscribed
        for address in (user.email, user.phone)
        if address
    )
    return (
        SuppressionRecord(
            key.hex(),
            each.suppression or "unsubscribe",
            each.text or (held.get(key) or b"").decode() or None,
            as_datetime(each.decided_ms) if each.suppression else None,
            [user_key.hex() for user_key in each.unsubscribed_by],
        )
        for key, each in addresses
        if each.suppression or each.unsubscribed_by
    )


DATASET = Dataset("suppressions", SuppressionRecord, records, restore)
