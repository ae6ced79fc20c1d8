"""Runs a notification's steps until one must wait. Requests and groups' updates both come here."""

from collections.abc import Sequence
from random import random

import msgspec

from agents.audiences.start import fan_out
from agents.channels import get_channel
from agents.delivery import letters, retry
from agents.routing import digests, dispatch, group_dispatch, policy, step_rules, steps
from agents.routing.notification import Notification, defer, end, reopen, steps_of, store
from agents.unit_of_work import UnitOfWork
from agents.users import newcomers, unsubscribe
from schemas.content import ChannelName
from schemas.ids import key_for
from schemas.status import Why
from schemas.steps import Step
from tables.notifications import PACES, PENDING, Answers, PendingNotification
from tables.users import NOBODY, User


def route(uow: UnitOfWork, notification: Notification) -> None:
    pending, request = notification.pending, notification.request
    compiled, template = notification.template, notification.template.template
    user, controls = uow.user(pending.about.user_id) or NOBODY, uow.controls
    is_narrowed = request.channels or request.audience or pending.group
    plan = steps_of(notification) if is_narrowed else compiled.steps
    pending.start_ms = pending.start_ms or policy.deadline_start_ms(pending, uow.now_ms)
    for step in plan[pending.step :]:
        may_wait = pending.step or step.after or step.condition
        held = steps.hold_back(uow, notification, plan, user) if may_wait else None
        decision = held or policy.decide(
            pending, request, template, step, user, uow.settings, uow.now_ms, controls, random
        )
        match decision or (_throttle(uow, pending) if controls.actions else None):
            case None if request.audience:
                return _fan_out(uow, notification)
            case None:
                if why := _obstacle(uow, notification, user, step.channels):
                    waited_ms, priority = uow.now_ms - pending.start_ms, pending.about.priority
                    due_ms = uow.now_ms + retry.recheck_ms(priority, waited_ms, random())
                    return defer(uow, pending, request, "route", due_ms, why, keeps_deadline=True)
                _send(uow, notification, plan, user)
            case step_rules.Skip(why, detail):
                steps.skip(uow, pending, plan, why, detail)
            case step_rules.Wait(due_ms):
                return steps.wait(uow, notification, step, due_ms)
            case policy.Defer(due_ms, why):
                return defer(uow, pending, request, "route", due_ms, why)
            case policy.JoinDigest(period):
                return digests.join(uow, notification, period, user)
            case policy.End(status, why, detail):
                end(uow, pending, status, why, detail)
                if status == "failed":
                    letters.for_request(uow, pending, request, why)
                return None
    # Most go out at once, and leave nothing to finish.
    return steps.finish(uow, notification) if pending.request or pending.failed else None


def due(uow: UnitOfWork, keys: list[bytes]) -> dict[bytes, PendingNotification]:
    """The notifications whose timers these are, unless they have ended or been put off."""
    found = {k: p for k, p in uow.batch.load(PENDING, keys).items() if 0 < p.due_ms <= uow.now_ms}
    uow.fetch_users(pending.about.user_id for pending in found.values())
    return found


def resume(uow: UnitOfWork, key: bytes, pending: PendingNotification) -> None:
    """Go on with an admitted notification that is `due`."""
    if pending.stage != "digest":
        route(uow, reopen(uow, pending))
    elif uow.batch.get(PENDING, key) == pending:  # Or another member has flushed the digest.
        for notification in digests.flush(uow, pending):
            route(uow, notification)


def _fan_out(uow: UnitOfWork, notification: Notification) -> None:
    """It stays, with no timer, until every partition has said how many members it reached."""
    pending, request = notification.pending, notification.request
    fan_out(uow.batch, request.audience or "", request, pending.about)
    pending.request, pending.due_ms, pending.answers = msgspec.json.encode(request), 0, Answers()
    uow.report(pending, "queued", "fanning_out")
    store(uow, pending)


def _throttle(uow: UnitOfWork, pending: PendingNotification) -> policy.Defer | None:
    campaign_id, batch = pending.about.campaign_id, uow.batch
    if not campaign_id or not (order := uow.controls.throttle(campaign_id)):
        return None
    rate, ordered_ms = order
    if not pending.turn or pending.turn.ordered_ms != ordered_ms:
        key, partitions = key_for(campaign_id), batch.layout.partitions
        pending.turn, pace = policy.take_turn(
            batch.get(PACES, key), rate, ordered_ms, batch.partition, partitions, uow.now_ms
        )
        batch.put(PACES, key, pace)
    return policy.wait_for_turn(pending.turn, uow.now_ms, random())


def _send(uow: UnitOfWork, notification: Notification, plan: Sequence[Step], user: User) -> None:
    """Put the next step on its channels, and note what the later ones need to know of that."""
    pending = notification.pending
    index, has_others = pending.step, len(plan) > 1
    has_fallback = has_others and any(each.unless for each in plan[index + 1 :])
    to_channel = group_dispatch.to_channel if pending.group else dispatch.to_channel
    outcomes, failed = [], []
    for name in plan[index].channels:
        uses = index and step_rules.uses_of(name, plan[:index])
        try:
            outcomes.append(
                to_channel(uow, notification, user, get_channel(name), has_fallback, uses)
            )
        except dispatch.ChannelFailed as failure:
            failed += [(name, failure.why)] * failure.deliveries
    if has_others or failed:
        step_rules.note_run(pending, plan[index], outcomes, failed, uow.now_ms)


def _obstacle(
    uow: UnitOfWork, notification: Notification, user: User, channels: list[ChannelName]
) -> Why | None:
    """Why one of these channels, which it could otherwise use, cannot be used yet."""
    if user.awaits_profile and newcomers.must_wait(uow, notification, user, channels):
        return "unknown_user"
    has_inbox = uow.has_inbox
    # A group's row is already shown, and its sender makes its link.
    if (has_inbox and uow.dependencies.public_url) or notification.pending.group:
        return None
    priority = notification.pending.about.priority
    for name in channels:
        channel = get_channel(name)
        lacks_inbox = not (has_inbox or channel.needs_provider)
        needs_link = unsubscribe.needs_link(notification.template, channel, priority)
        if (lacks_inbox or needs_link) and dispatch.can_reach(uow, notification, channel):
            if lacks_inbox:
                return "inbox_restoring"
            if not unsubscribe.can_link(uow):
                return "no_public_url"
    return None
