"""Puts a group's update on one channel, as an alert, a silent update or part of a rollup."""

from agents.channels import Channel
from agents.inbox.rows import Inbox
from agents.routing import dispatch, rollups
from agents.routing.notification import Notification
from agents.routing.recipients import unaddressed
from agents.unit_of_work import UnitOfWork
from agents.users import consent
from tables.users import User


def to_channel(
    uow: UnitOfWork,
    notification: Notification,
    user: User,
    channel: Channel,
    has_fallback: bool,
    earlier_uses: int,
) -> list[str] | None:
    """As `dispatch.to_channel`, but the row is already shown, and its sender renders the text."""
    pending = notification.pending
    about, update = pending.about, pending.group
    assert update
    is_silent = update.kind == "silent"
    if not channel.needs_provider:
        shown = unaddressed(about, channel)
        shown.silent = is_silent
        if refusal := consent.refusal(user, about, channel.name, uow.controls.opt_in):
            uow.report_delivery(shown, "suppressed", *refusal)
            return None
        uow.report_delivery(shown, "delivered", "in_inbox")
        return []
    if update.row_only:
        uow.report_delivery(unaddressed(about, channel), "suppressed", update.row_only)
        return None
    if is_silent and not channel.collapses:
        return None
    deadline_ms = pending.start_ms + uow.settings.deadline
    deliveries = dispatch.address(uow, about, user, channel, None, deadline_ms, uses=earlier_uses)
    if is_silent:  # A browser must show every push, or it drops the subscription.
        deliveries = [each for each in deliveries if each.platform != "web"]
    if not deliveries:
        return None
    # One that has waited stands for the alerts that came meanwhile.
    row = notification.row or Inbox(uow, about.user_id).row(update.collapse_key)
    is_audible_push = channel.collapses and not (is_silent or update.digest)
    if is_audible_push and row and rollups.takes(uow, about, user, row):
        dispatch.end_all(uow, deliveries[:1], "suppressed", "rolled_up")
        return []
    for delivery in deliveries:
        delivery.collapse_key, delivery.version = update.collapse_key, row.version if row else 0
        delivery.silent, delivery.has_fallback = is_silent, has_fallback
        delivery.digest = update.digest
    if is_silent and not consent.take_silent_push(uow.counters(about.user_id), uow.now_ms):
        dispatch.end_all(uow, deliveries, "suppressed", "silent_limit")
        return None
    return dispatch.queue(uow, deliveries, user) or None
