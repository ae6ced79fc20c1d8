"""Counts the messages that wait in a partition's tables, by what they are and why they wait."""

from collections.abc import Callable, Hashable, Iterable
from copy import copy
from itertools import chain
from typing import Any

from msgspec import Struct, field

from agents.runtime.batch import Batch
from schemas.deliveries import Delivery, NotificationMeta
from schemas.ids import hash_in_key
from schemas.status import Why
from tables.notifications import DELIVERIES, PENDING, PendingNotification
from tables.table import Table

TABLES: tuple[Table[Any], ...] = (DELIVERIES, PENDING)
PROVIDER_TROUBLE: frozenset[Why] = frozenset(
    {"provider_unavailable", "provider_error", "throttled", "bad_credentials", "in_doubt"}
)
OBSTACLES: frozenset[Why] = PROVIDER_TROUBLE | {
    "paused", "template_unreadable", "no_public_url", "inbox_restoring",
}  # fmt: skip
"""The waits that neither the sender nor the user chose. A message that has one is held."""

_USERS_NAMED = 3
_HASHES = 1 << 31


class Waiting(Struct, rename="camel"):
    """Messages that are alike, and wait for one reason."""

    reason: Why
    channel: str | None
    """None for those that the router still has."""
    priority: str | None
    template_id: str | None
    campaign_id: str | None
    caller: str | None
    providers: tuple[str, ...]
    """Those that could take them."""
    count: int = 0
    is_estimate: bool = False
    since_ms: int = 0
    """The oldest one's first error, or else its submission."""
    user_ids: list[str] = field(default_factory=list)
    """A few of them."""
    last_error: tuple[int, str, str] | None = None
    """Its time, its provider and its code."""


def held_among(waiting: Iterable[Waiting]) -> list[Waiting]:
    return [each for each in waiting if each.reason in OBSTACLES]


def totals[K: Hashable](
    waiting: Iterable[Waiting], key: Callable[[Waiting], K]
) -> dict[K, Waiting]:
    """Those with one key are added up, under the first one's reason and names."""
    found: dict[K, Waiting] = {}
    for each in waiting:
        if known := found.get(own := key(each)):
            _add(known, each)
        else:
            found[own] = copy(each)
    return found


def last_errors(waiting: Iterable[Waiting]) -> dict[str, str]:
    """By provider, the code of the latest error of any message that is held."""
    errors = sorted(each.last_error for each in held_among(waiting) if each.last_error)
    return {provider: code for _, provider, code in errors}


class Census:
    def __init__(self, providers_of: Callable[[Delivery], list[str]]) -> None:
        self._providers_of = providers_of
        self.groups: list[Waiting] = []

    def read(self, batch: Batch, table: Table[Any], cursor: bytes, most: int) -> bytes:
        """Count up to `most` entries. Returns where to go on, or nothing at the end."""
        page, cursor = batch.page(table, cursor, most)
        self.add(filter(None, (self._describe(value) for _, value in page)))
        return cursor

    def add(self, some: Iterable[Waiting]) -> None:
        self.groups = list(totals(chain(self.groups, some), _kind).values())

    def extrapolate(self, cursor: bytes) -> None:
        """For a table that was read only so far. Keys start with a hash, so that is a sample."""
        for each in self.groups:
            each.count = each.count * _HASHES // (hash_in_key(cursor) + 1)
            each.is_estimate = True

    def _describe(self, message: Delivery | PendingNotification) -> Waiting | None:
        if isinstance(message, PendingNotification):
            return message.waiting_for and _one(message.about, message.waiting_for, None, ())
        # One that is being tried again is held until that works.
        if not (message.state == "waiting" or (message.state == "calling" and message.errors)):
            return None
        reason = message.waiting_for or ("provider_error" if message.errors else "routed")
        one = _one(message.about, reason, message.channel, tuple(self._providers_of(message)))
        if errors := message.errors:
            one.since_ms = errors[0][0]
            one.last_error = errors[-1][0], message.provider or "", errors[-1][1]
        return one


def _one(
    about: NotificationMeta, reason: Why, channel: str | None, providers: tuple[str, ...]
) -> Waiting:
    names = about.priority, about.template_id, about.campaign_id, about.caller
    return Waiting(
        reason, channel, *names, providers, 1, False, about.submitted_ms, [about.user_id]
    )


def _kind(each: Waiting) -> tuple[Any, ...]:
    names = each.priority, each.template_id, each.campaign_id, each.caller
    return each.reason, each.channel, *names, each.providers


def _add(total: Waiting, more: Waiting) -> None:
    total.count += more.count
    total.is_estimate |= more.is_estimate
    total.since_ms = min(total.since_ms, more.since_ms)
    if len(total.user_ids) < _USERS_NAMED:
        total.user_ids = list(dict.fromkeys(total.user_ids + more.user_ids))[:_USERS_NAMED]
    total.last_error = max(filter(None, (total.last_error, more.last_error)), default=None)
