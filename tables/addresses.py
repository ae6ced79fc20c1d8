"""Device tokens, phone numbers and email addresses, by fingerprint. Nothing here expires."""

from schemas.addresses import SuppressionReason
from schemas.stored import Stored
from tables.table import Table

REPORTS_KEPT = 32


class Address(Stored):
    suppression: SuppressionReason | None = None
    decided_ms: int = 0
    """When it was last suppressed or lifted. Older reports change nothing."""
    sole_holder: tuple[str, int] | None = None
    """For a device token, who registered it last, and when."""
    reports: tuple[str, ...] = ()
    """The ids of the last few replies. A repeat would otherwise pass for the latest word."""
    unsubscribed_by: tuple[bytes, ...] = ()
    """The keys of the last few users who unsubscribed it. Each can undo only their own."""
    text: str = ""
    """The address itself, if it came in a list of suppressions, until a holder gives it up."""
    unsubscribed_ms: int = 0
    """When it last left a provider's list. An older report that it rejoined changes nothing."""


class Holder(Stored):
    user_id: str


ADDRESSES = Table("addresses", Address)
# By the address's key and then the user's, since thousands may share a placeholder address.
HOLDERS = Table("address-holders", Holder)


def address_hash(fingerprint: bytes) -> int:
    """A fingerprint is its own table key, and begins with its partition hash."""
    return int.from_bytes(fingerprint[:4])
