"""The router's rules, in order. A notification that was held goes through them all again."""

from random import random

import msgspec

from agents.delivery import letters, retry
from agents.routing import digests, dispatch, hours
from agents.routing.notification import Notice, end, forget, hold
from agents.templates import RenderError
from agents.unit_of_work import Desk
from agents.users import consent, profiles, unsubscribe
from schemas.content import Channel
from schemas.ids import key_for
from schemas.status import Why
from schemas.times import MINUTE_MS, epoch_ms
from tables.inbox import INBOXES, ROWS
from tables.notifications import PACES, Pace, Turn
from tables.users import NOBODY, User

# A turn may be days away, and the throttle may be lifted or changed long before.
THROTTLE_RECHECK_MS = 5 * MINUTE_MS


def route(desk: Desk, notice: Notice) -> None:
    pending, request, template = notice.pending, notice.request, notice.template.template
    about, now_ms, controls = pending.about, desk.now_ms, desk.controls
    user = desk.user(about.user_id) or NOBODY

    def wait(due_ms: int, why: Why) -> None:
        hold(desk, pending, request, "route", due_ms, why)

    if controls.cancels(about):
        return end(desk, pending, "cancelled", "cancelled_by_operator")
    if 0 < pending.expires_ms <= now_ms:
        return end(desk, pending, "expired", "ttl_passed")
    pending.start_ms = pending.start_ms or min(pending.due_ms or now_ms, now_ms)
    if not pending.expires_ms and now_ms >= pending.start_ms + desk.settings.deadline:
        end(desk, pending, "failed", "deadline_passed")
        return letters.for_request(desk, pending, request, "deadline_passed")
    if request.schedule_at and (schedule_ms := epoch_ms(request.schedule_at)) > now_ms:
        return wait(schedule_ms, "scheduled")
    if controls.pauses(about):
        return wait(
            now_ms + retry.recheck_ms(about.priority, now_ms - about.submitted_ms, random()),
            "paused",
        )
    is_direct = dispatch.is_direct(request.to)
    if not consent.overrides_opt_outs(about, required=template.required, direct=is_direct) and (
        why := consent.opt_out(user, about)
    ):
        return end(desk, pending, "suppressed", why)
    if user.quiet and about.priority != "transactional":
        zone = profiles.zone_of(user) or desk.settings.default_timezone
        opening = hours.next_opening((hours.outside_quiet_hours(user.quiet, zone),), now_ms)
        if opening and opening.from_ms > now_ms:
            return wait(hours.spread(opening.from_ms, now_ms, random()), "quiet_hours")
    if template.digest and not pending.digested:
        return digests.join(desk, notice, template.digest)
    # One that is falling back has had its turn.
    if about.campaign_id and not pending.channel and (pace := controls.throttle(about.campaign_id)):
        if not pending.turn or pending.turn.ordered_ms != pace[1]:
            pending.turn = _take_turn(desk, about.campaign_id, *pace)
        if pending.turn.at_ms > now_ms:
            recheck_ms = now_ms + int(THROTTLE_RECHECK_MS * (1 + random()) / 2)
            return wait(min(pending.turn.at_ms, recheck_ms), "campaign_rate")
    return _choose_channels(desk, notice, user)


def _take_turn(desk: Desk, campaign_id: str, rate: float, ordered_ms: int) -> Turn:
    """Each partition spaces out its own share of the campaign."""
    batch, key = desk.batch, key_for(campaign_id)
    gap_ms = 1000 * batch.layout.partitions / rate
    pace = batch.get(PACES, key)
    # The partitions start in turn, or the first second would hold one from each.
    first_ms = desk.now_ms + gap_ms * batch.partition / batch.layout.partitions
    turn_ms = max(pace.next_ms, desk.now_ms) if pace and pace.ordered_ms == ordered_ms else first_ms
    batch.put(PACES, key, Pace(turn_ms + gap_ms, ordered_ms))
    return Turn(int(turn_ms), ordered_ms)


def _choose_channels(desk: Desk, notice: Notice, user: User) -> None:
    pending, request, template = notice.pending, notice.request, notice.template.template
    channels: list[Channel] = template.channels
    if request.channels:
        channels = list(dict.fromkeys(request.channels))
    if why := _obstacle(desk, notice, channels):
        waited_ms = desk.now_ms - pending.start_ms
        due_ms = desk.now_ms + retry.recheck_ms(pending.about.priority, waited_ms, random())
        return hold(desk, pending, request, "route", due_ms, why, keeps_deadline=True)
    unrendered: list[Channel] = []
    for tried, channel in enumerate(channels, 1):
        rest = channels[tried:] if template.fallback else []
        # Where this one and all the rest are out of reach, this one is the last.
        has_fallback = bool(rest) and any(
            dispatch.can_reach(desk, notice, each) for each in (channel, *rest)
        )
        try:
            awaited = dispatch.to_channel(desk, notice, user, channel, has_fallback=has_fallback)
        except RenderError:
            unrendered.append(channel)
            continue
        if awaited is None or not template.fallback:
            continue
        if has_fallback and awaited:
            pending.channel, pending.awaited, pending.waiting_for = channel, awaited, None
            due_ms = desk.now_ms + template.fallback_after if template.fallback_after else 0
            remainder = msgspec.structs.replace(request, channels=rest)
            return hold(desk, pending, remainder, "fallback", due_ms)
        return forget(desk, pending)
    if unrendered:
        letters.for_request(desk, pending, request, "render_failed", unrendered)
    return forget(desk, pending)


def _obstacle(desk: Desk, notice: Notice, channels: list[Channel]) -> Why | None:
    """Why the channels that it would use now cannot be used yet."""
    has_inbox = desk.batch.has(ROWS) and desk.batch.has(INBOXES)
    if has_inbox and desk.context.public_url:
        return None
    usable = [channel for channel in channels if dispatch.can_reach(desk, notice, channel)]
    for channel in usable[:1] if notice.template.template.fallback else usable:
        if channel == "inbox" and not has_inbox:
            return "inbox_restoring"
        needs_link = unsubscribe.needs_link(notice.template, channel, notice.pending.about.priority)
        if needs_link and not unsubscribe.can_link(desk):
            return "no_public_url"
    return None
