"""Applies a reader's actions to their inbox, with all that follows from reading a row."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from agents.channels.inbox import INBOX
from agents.inbox.badge import update_badge
from agents.inbox.feed import about_of
from agents.inbox.rows import Inbox
from agents.routing.recipients import unaddressed
from agents.runtime.batch import Batch
from agents.unit_of_work import Dependencies, UnitOfWork
from schemas.deliveries import EVENTS_PER_RUN
from schemas.inbox import Action, Counts
from tables.inbox import Row

OnRead = Callable[[UnitOfWork, str, list[Row]], None]
"""Takes a user's id, and the rows that they have just read for the first time."""


class Marking(NamedTuple):
    user_id: str
    action: Action
    names: set[str] | None
    """Ids and collapse keys. None is every row."""


class InboxMarks:
    def __init__(self, dependencies: Dependencies, on_read: Sequence[OnRead] = ()) -> None:
        self._dependencies = dependencies
        self._on_read = on_read

    def apply(self, batch: Batch, markings: Sequence[Marking]) -> list[Counts]:
        """Returns each inbox's counts after its marking."""
        with UnitOfWork(self._dependencies, batch) as uow:
            return [self._apply(uow, *marking) for marking in markings]

    def _apply(
        self, uow: UnitOfWork, user_id: str, action: Action, names: set[str] | None
    ) -> Counts:
        inbox = Inbox(uow, user_id)
        unread = inbox.unread
        read = inbox.mark(action, names)
        if inbox.unread != unread:
            update_badge(uow, user_id)
        for row in read:
            delivery = unaddressed(about_of(row, uow.controls), INBOX)
            # A notification is read once, and its row's other events never reach this number.
            delivery.events = EVENTS_PER_RUN - 1
            uow.report_delivery(delivery, "read", "marked_read")
        for notify in self._on_read if read else ():
            notify(uow, user_id, read)
        return inbox.counts()
