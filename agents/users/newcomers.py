"""Holds a request for a new user whose profile has been overtaken by another update of theirs."""

from collections.abc import Iterable

from agents.channels import get_channel
from agents.routing import dispatch, policy
from agents.routing.notification import Notification, steps_of
from agents.routing.recipients import is_direct
from agents.unit_of_work import UnitOfWork
from agents.users import consent
from schemas.content import ChannelName
from schemas.times import MINUTE_MS
from tables.users import User

# A user and their first message often come from two services, in either order.
NEWCOMER_GRACE_MS = MINUTE_MS


def must_wait(
    uow: UnitOfWork, notification: Notification, user: User, channels: Iterable[ChannelName]
) -> bool:
    """For a user who `awaits_profile`: whether these channels need it, and no other would do."""
    about = notification.pending.about
    is_new = about.submitted_ms < user.created_ms + NEWCOMER_GRACE_MS
    if not is_new or notification.pending.group or is_direct(notification.request.to):
        return False
    ends_ms = about.submitted_ms + NEWCOMER_GRACE_MS
    if uow.now_ms >= ends_ms and uow.dependencies.group.has_settled(ends_ms):
        return False
    is_exempt = policy.is_exempt(about, notification.request, notification.template.template)
    needs_profile = any(
        is_exempt or not consent.refusal(user, about, name, uow.controls.opt_in)
        for name in channels
        if get_channel(name).has_profile_address
    )
    every = (get_channel(name) for step in steps_of(notification) for name in step.channels)
    return needs_profile and not any(
        each.needs_provider and dispatch.can_reach(uow, notification, each) for each in every
    )
