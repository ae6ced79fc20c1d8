"""Decides what a group's update does to its inbox row, and whether it alerts."""

from typing import NamedTuple

from schemas.engagement import Aggregated, Reason
from schemas.status import Why
from tables.inbox import Row

_NOT_NEWS = (Reason.CORRECTED, Reason.WITHDRAWN)


class Show(NamedTuple):
    is_news: bool
    """Someone has added something, so the row moves to the top."""
    is_unread: bool
    is_alert: bool
    """Otherwise it goes out only as a silent update."""


def decide(
    update: Aggregated,
    old: Row | None,
    opt_out: Why | None,
    *,
    was_unread: bool,
    is_late: bool,
    repeats_are_news: bool,
) -> Show | Why:
    """How to show the update in place of the `old` row, or why it is suppressed."""
    is_news = update.reason not in _NOT_NEWS and update.params.count > 0
    # A row that newer ones have pushed out does not come back for a mere correction.
    if old.version >= update.version if old else update.reason == Reason.CORRECTED:
        return "superseded"
    # A correction reaches a row that is already there, whatever its reader has since chosen.
    if opt_out and (is_news or not old):
        return opt_out
    # While an alert for this row is still unread, more likes do not sound again.
    has_unread_alert = bool(was_unread and old and old.alerted_version)
    is_worth_alert = update.reason == Reason.FIRST or not has_unread_alert or repeats_are_news
    return Show(
        is_news,
        is_unread=is_news or (was_unread and update.params.count > 0),
        is_alert=is_news and is_worth_alert and not is_late,
    )
