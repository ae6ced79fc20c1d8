"""Decides what a group's update does to its inbox row, and whether it alerts."""

from msgspec import Struct

from schemas.engagement import NOT_NEWS, Aggregated, Reason
from schemas.settings import EventTypeSettings
from schemas.status import Why
from tables.inbox import Row

BUILT_IN_TEMPLATE = EventTypeSettings().template


class Show(Struct, gc=False):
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
    is_muted: bool,
    repeats_are_news: bool,
) -> Show | Why:
    """How to show the update in place of the `old` row, or why it is suppressed."""
    is_news = update.reason not in NOT_NEWS and update.params.count > 0 and not is_muted
    # A row that newer ones have pushed out does not come back for a mere correction.
    if old.version >= update.version if old else update.reason == Reason.CORRECTED:
        return "superseded"
    if is_muted and not old:
        return "muted"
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


def may_use_built_in(update: Aggregated, old: Row | None) -> bool:
    """Whether a template that fails on this update gives way, so that the row stays true.

    It does when someone has left, and may have taken with them a name or data that it needs. Any
    other failure is a fault of the template or the event, and gets a dead letter.
    """
    if not (old and old.content):
        return False
    has_lost_data = not update.data_by and (old.data_by or old.template_id == BUILT_IN_TEMPLATE)
    return bool(has_lost_data) or update.reason in NOT_NEWS
