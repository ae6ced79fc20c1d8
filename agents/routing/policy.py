"""The router's rules, in order. A notification that was held goes through them all again."""

from random import random

import msgspec

from agents.channels import get_channel
from agents.delivery import letters, retry
from agents.routing import digests, dispatch, hours, recipients
from agents.routing.notification import Notification, close, defer, end
from agents.unit_of_work import UnitOfWork
from agents.users import consent, profiles, unsubscribe
from schemas.content import ChannelName
from schemas.ids import key_for
from schemas.status import Why
from schemas.times import MINUTE_MS, epoch_ms
from tables.inbox import INBOXES, ROWS
from tables.notifications import PACES, Pace, Turn
from tables.users import NOBODY, User

# A turn may be days away, and the throttle may be lifted or changed long before.
THROTTLE_RECHECK_MS = 5 * MINUTE_MS


def route(uow: UnitOfWork, notification: Notification) -> None:
    pending = notification.pending
    request = notification.request
    template = notification.template.template
    about, now_ms, controls = pending.about, uow.now_ms, uow.controls
    user = uow.user(about.user_id) or NOBODY

    def wait(due_ms: int, why: Why) -> None:
        defer(uow, pending, request, "route", due_ms, why)

    if controls.cancels(about):
        return end(uow, pending, "cancelled", "cancelled_by_operator")
    if 0 < pending.expires_ms <= now_ms:
        return end(uow, pending, "expired", "ttl_passed")
    pending.start_ms = pending.start_ms or min(pending.due_ms or now_ms, now_ms)
    if not pending.expires_ms and now_ms >= pending.start_ms + uow.settings.deadline:
        end(uow, pending, "failed", "deadline_passed")
        return letters.for_request(uow, pending, request, "deadline_passed")
    if request.schedule_at and (schedule_ms := epoch_ms(request.schedule_at)) > now_ms:
        return wait(schedule_ms, "scheduled")
    if controls.pauses(about):
        return wait(
            now_ms + retry.recheck_ms(about.priority, now_ms - about.submitted_ms, random()),
            "paused",
        )
    is_direct = recipients.is_direct(request.to)
    if not consent.overrides_opt_outs(about, required=template.required, direct=is_direct) and (
        why := consent.opt_out(user, about)
    ):
        return end(uow, pending, "suppressed", why)
    if user.quiet and about.priority != "transactional":
        zone = profiles.zone_of(user) or uow.settings.default_timezone
        opening = hours.next_opening((hours.outside_quiet_hours(user.quiet, zone),), now_ms)
        if opening and opening.from_ms > now_ms:
            return wait(hours.spread(opening.from_ms, now_ms, random()), "quiet_hours")
    if template.digest and not pending.digested:
        return digests.join(uow, notification, template.digest)
    # One that is falling back has had its turn.
    if about.campaign_id and not pending.channel and (pace := controls.throttle(about.campaign_id)):
        if not pending.turn or pending.turn.ordered_ms != pace[1]:
            pending.turn = _take_turn(uow, about.campaign_id, *pace)
        if pending.turn.at_ms > now_ms:
            recheck_ms = now_ms + int(THROTTLE_RECHECK_MS * (1 + random()) / 2)
            return wait(min(pending.turn.at_ms, recheck_ms), "campaign_rate")
    return _choose_channels(uow, notification, user)


def _take_turn(uow: UnitOfWork, campaign_id: str, rate: float, ordered_ms: int) -> Turn:
    """Each partition spaces out its own share of the campaign."""
    batch, key = uow.batch, key_for(campaign_id)
    gap_ms = 1000 * batch.layout.partitions / rate
    pace = batch.get(PACES, key)
    # The partitions start in turn, or the first second would hold one from each.
    first_ms = uow.now_ms + gap_ms * batch.partition / batch.layout.partitions
    turn_ms = max(pace.next_ms, uow.now_ms) if pace and pace.ordered_ms == ordered_ms else first_ms
    batch.put(PACES, key, Pace(turn_ms + gap_ms, ordered_ms))
    return Turn(int(turn_ms), ordered_ms)


def _choose_channels(uow: UnitOfWork, notification: Notification, user: User) -> None:
    """Send on every channel or, with fallback, on the first that can be used."""
    pending, request = notification.pending, notification.request
    template = notification.template.template
    channels = list(dict.fromkeys(request.channels or template.channels))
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
                uow, notification, user, channel, has_fallback=has_fallback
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
    for channel in channels:
        lacks_inbox = not (has_inbox or get_channel(channel).needs_provider)
        needs_link = unsubscribe.needs_link(notification.template, channel, priority)
        if (lacks_inbox or needs_link) and dispatch.can_reach(uow, notification, channel):
            if lacks_inbox:
                return "inbox_restoring"
            if not unsubscribe.can_link(uow):
                return "no_public_url"
    return None
