"""Decides which row gives way when an inbox is full."""

from collections.abc import Mapping

from schemas.content import Priority
from tables.inbox import UNREAD


def slot_to_evict(slots: Mapping[int, int], classes: Mapping[int, Priority], newcomer: int) -> int:
    """The oldest read row, or else social row, or else marketing row, or else any.

    `slots` and `classes` are the index's. The `newcomer` always stays, since its push is yet to be
    rendered from it.
    """
    for slot, entry in slots.items():
        if not entry & UNREAD and slot != newcomer:
            return slot
    for wanted in (None, "marketing"):
        for slot in slots:
            if classes.get(slot) == wanted and slot != newcomer:
                return slot
    return next(slot for slot in slots if slot != newcomer)
