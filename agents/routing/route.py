"""Carries out what `policy.py` decides for a notification, and then tries its channels."""

from random import random

import msgspec

from agents.channels import get_channel
from agents.delivery import letters, retry
from agents.routing import digests, dispatch, policy
from agents.routing.notification import Notification, close, defer, end
from agents.unit_of_work import UnitOfWork
from agents.users import unsubscribe
from schemas.content import ChannelName
from schemas.ids import key_for
from schemas.status import Why
from tables.inbox import INBOXES, ROWS
from tables.notifications import PACES, PendingNotification
from tables.users import NOBODY, User


def route(uow: UnitOfWork, notification: Notification) -> None:
    pending, request, controls = notification.pending, notification.request, uow.controls
    user = uow.user(pending.about.user_id) or NOBODY
    pending.start_ms = policy.deadline_start_ms(pending, uow.now_ms)
    decision = policy.decide(
        pending,
        request,
        notification.template.template,
        user,
        uow.settings,
        uow.now_ms,
        random(),
        is_cancelled=controls.cancels(pending.about),
        is_paused=controls.pauses(pending.about),
        opt_in=controls.opt_in,
    )
    match decision or _throttle(uow, pending):
        case None:
            _choose_channels(uow, notification, user)
        case policy.Defer(due_ms, why):
            defer(uow, pending, request, "route", due_ms, why)
        case policy.JoinDigest(length_ms):
            digests.join(uow, notification, length_ms)
        case policy.End(status, why, detail):
            end(uow, pending, status, why, detail)
            if status == "failed":
                letters.for_request(uow, pending, request, why)


def _throttle(uow: UnitOfWork, pending: PendingNotification) -> policy.Defer | None:
    campaign_id, batch = pending.about.campaign_id, uow.batch
    # One that is falling back has had its turn.
    if not campaign_id or pending.channel or not (order := uow.controls.throttle(campaign_id)):
        return None
    rate, ordered_ms = order
    if not pending.turn or pending.turn.ordered_ms != ordered_ms:
        key, partitions = key_for(campaign_id), batch.layout.partitions
        pending.turn, pace = policy.take_turn(
            batch.get(PACES, key), rate, ordered_ms, batch.partition, partitions, uow.now_ms
        )
        batch.put(PACES, key, pace)
    return policy.wait_for_turn(pending.turn, uow.now_ms, random())


def _choose_channels(uow: UnitOfWork, notification: Notification, user: User) -> None:
    """Send on every channel or, with fallback, on the first that can be used."""
    pending, request = notification.pending, notification.request
    template = notification.template.template
    channels = list(dict.fromkeys(request.channels)) if request.channels else template.channels
    failed: dict[ChannelName, Why] = {}
    for index, channel in enumerate(channels):
        left, why = channels[index:], None
        if template.fallback or not index:
            why = _obstacle(uow, notification, left[:1] if template.fallback else left)
        if why:
            waited_ms = uow.now_ms - pending.start_ms
            due_ms = uow.now_ms + retry.recheck_ms(pending.about.priority, waited_ms, random())
            remainder = msgspec.structs.replace(request, channels=left) if index else request
            return defer(uow, pending, remainder, "route", due_ms, why, keeps_deadline=True)
        has_fallback = template.fallback and len(left) > 1
        try:
            awaited = dispatch.to_channel(
                uow, notification, user, get_channel(channel), has_fallback=has_fallback
            )
        except dispatch.ChannelFailed as failure:
            failed[channel] = failure.why
            continue
        if awaited is None or not template.fallback:
            continue
        if has_fallback and awaited:
            pending.channel, pending.awaited, pending.waiting_for = channel, awaited, None
            due_ms = uow.now_ms + template.fallback_after if template.fallback_after else 0
            remainder = msgspec.structs.replace(request, channels=left[1:])
            return defer(uow, pending, remainder, "fallback", due_ms)
        return close(uow, pending)
    if failed:
        letters.for_request(uow, pending, request, next(iter(failed.values())), list(failed))
    return close(uow, pending)


def _obstacle(
    uow: UnitOfWork, notification: Notification, channels: list[ChannelName]
) -> Why | None:
    """Why one of these channels, which it could otherwise use, cannot be used yet."""
    has_inbox = uow.batch.has(ROWS) and uow.batch.has(INBOXES)
    if has_inbox and uow.dependencies.public_url:
        return None
    priority = notification.pending.about.priority
    for channel in map(get_channel, channels):
        lacks_inbox = not (has_inbox or channel.needs_provider)
        needs_link = unsubscribe.needs_link(notification.template, channel, priority)
        if (lacks_inbox or needs_link) and dispatch.can_reach(uow, notification, channel):
            if lacks_inbox:
                return "inbox_restoring"
            if not unsubscribe.can_link(uow):
                return "no_public_url"
    return None
