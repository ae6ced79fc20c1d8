"""What agents tell each other across partitions."""

from typing import Literal

from schemas.addresses import SuppressionReason
from schemas.consent import Change
from schemas.deliveries import Delivery
from schemas.stored import Stored


class AddressChange(Stored):
    """To the partition of an address, which is known by its fingerprint."""

    kind: (
        Literal["claim", "take", "release", "check", "lift", "start", "unsubscribe", "resubscribe"]
        | Literal["evict"]
        | SuppressionReason
    )
    """Many users may `claim` an email or a number. To `take` a device token ends others' claims.

    To `evict` is to take another spelling of the token from its holder, and keep nothing.
    """
    fingerprint: bytes
    at_ms: int
    user_id: str = ""
    delivery: Delivery | None = None
    """With `check`: it goes on to its sender, with the verdict."""
    report_id: str = ""
    """The provider's own, if the time is only that of its arrival."""
    is_recorded: bool = False
    """Whether the record of consent of `user_id` has this change already."""
    address: str = ""
    """With a suppression from a list, so that the list can be exported again."""
    user_key: bytes = b""
    """In place of `user_id`, where an export has only that."""
    is_restored: bool = False
    """It comes from an export, so it is no new change of consent."""
    by_provider: bool = False
    """An unsubscribe, or its undoing, on a provider's own list. These may come out of order."""


class AddressNews(Stored):
    """Back to a user who holds the address. With no user, to every partition."""

    user_id: str
    fingerprint: bytes
    kind: Literal["usable", "taken"] | SuppressionReason
    at_ms: int
    unsubscribed: bool = False
    cause: Change | None = None
    """What has just changed, if that belongs in the user's record of consent."""
    by_operator: bool = False
    """It came from a list or by the API, and not from a link or a provider."""
    by_provider: bool = False


class ConsentCheck(Stored, tag=2):
    """Marketing that is addressed by `to`, on its way past each user who holds that address."""

    delivery: Delivery
    user_ids: list[str]
    """Those who are still to be asked. It is on the partition of the last."""


class Erasure(Stored):
    """A `request` goes to every partition, and each answers `done` to the user's own."""

    kind: Literal["request", "done"]
    marker: int
    user_key: bytes


class Replay(Stored):
    letter_id: bytes
    topic: str
    payload: bytes
    at_ms: int
    """When the letter was written. A replayed record must not pass for a new one."""
    code: str = ""
    """The letter's."""


class HeldLetter(Stored):
    """A dead letter that its topic refuses just now."""

    key: bytes | None
    value: bytes


class Checkpoint(Stored):
    """How far one partition of an input has been read."""

    offset: int
    topic_id: str
    partitions: int
    """The count that Belfry's state was laid out for."""
    leader_epoch: int = -1
