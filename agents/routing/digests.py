"""Holds a user's similar messages, and sends one summary of them.

Invariant: each id in a digest's `members` is a pending notification at the stage `digest`, with a
timer of its own. The first timer to fire at the digest's `due_ms` flushes them all.
"""

from collections import defaultdict
from random import random

from agents.inbox.rows import Inbox
from agents.routing import digest_rules, groups, policy, rendering, step_rules
from agents.routing.notification import Notification, defer, end, reopen, steps_of
from agents.templates import RenderError
from agents.unit_of_work import UnitOfWork
from agents.users import consent, profiles
from schemas.deliveries import GroupDigest
from schemas.ids import id_key
from schemas.steps import Period
from tables.notifications import (
    DIGESTS,
    MARKS,
    PENDING,
    Digest,
    Mark,
    PendingNotification,
    reached_key,
)
from tables.users import NOBODY, User


def join(uow: UnitOfWork, notification: Notification, period: Period, user: User) -> None:
    batch, pending, own_key = uow.batch, notification.pending, _key(uow, notification)
    to = notification.request.to
    zone = (to and to.timezone) or profiles.zone_of(user) or uow.settings.default_timezone
    due_ms = digest_rules.due_ms(period, uow.now_ms, zone, uow.settings.digest_at)
    if pending.about.priority == "marketing":
        # A summary that waited out the quiet hours would show what was read or cancelled in them.
        due_ms = policy.after_quiet_hours(user, uow.settings, due_ms, random())
    stored = _stored(uow, notification).items()
    key, digest = next(
        ((k, each) for k, each in stored if k == own_key or _holds_only(uow, each, own_key)),
        (own_key, Digest(due_ms, 0, [])),
    )
    digest.due_ms = min(digest.due_ms, due_ms)  # Its reader may have chosen a shorter period.
    digest.count += 1
    digest.members.append(pending.about.id)
    if len(digest.members) > digest_rules.MAX_ITEMS and (
        oldest := batch.get(PENDING, id_key(digest.members.pop(0)))
    ):
        end(uow, oldest, "suppressed", "digested")
    batch.put(DIGESTS, key, digest)
    defer(uow, pending, notification.request, "digest", digest.due_ms, "digest")


def leave(uow: UnitOfWork, pending: PendingNotification) -> None:
    for key, digest in _stored(uow, reopen(uow, pending)).items():
        if pending.about.id in digest.members:
            digest.members.remove(pending.about.id)
            digest.count -= 1
            if digest.members:
                uow.batch.put(DIGESTS, key, digest)
            else:
                uow.batch.delete(DIGESTS, key)


def flush(uow: UnitOfWork, pending: PendingNotification) -> list[Notification]:
    """Called when a member's timer fires. Returns the notifications that are to be routed now."""
    notification = reopen(uow, pending)
    for key, digest in _stored(uow, notification).items():
        if pending.about.id in digest.members and digest.due_ms <= uow.now_ms:
            uow.batch.delete(DIGESTS, key)
            return _release(uow, digest)
    leave(uow, pending)  # It has expired before the others.
    return [notification]


def _release(uow: UnitOfWork, digest: Digest) -> list[Notification]:
    """One summary for each key among the members. Those that skip the step go on alone."""
    released, by_key = [], defaultdict[object, list[Notification]](list)
    for member in _members(uow, digest):
        pending = member.pending
        pending.stage, pending.due_ms = "route", min(pending.due_ms, uow.now_ms)
        decision = step_rules.decide(steps_of(member)[pending.step], pending, uow.now_ms)
        if isinstance(decision, step_rules.Skip):
            released.append(member)
        elif ending := _ending(uow, member):
            end(uow, pending, *ending)
        else:
            about = member.pending.about
            # A summary must not show a message on a channel that its category is off for.
            refused = consent.refused_channels(
                uow.user(about.user_id) or NOBODY, about, uow.controls.opt_in
            )
            # Those that must wait get a summary of their own, which waits or is cancelled alone.
            is_held = uow.controls.pauses(about) or _awaits_category(uow, member)
            hold = is_held and (about.campaign_id, about.template_id, about.caller, about.category)
            by_key[_key(uow, member), refused, hold].append(member)
    # Those that were too many to keep came first, so they are counted with the oldest.
    dropped = digest.count - len(digest.members)
    for members in by_key.values():
        released += _summarise(uow, members, len(members) + dropped)
        dropped = 0
    return released


def _ending(uow: UnitOfWork, member: Notification) -> policy.End | None:
    """Members may differ in category, so a summary must not show one that is no longer wanted."""
    pending, about = member.pending, member.pending.about
    user = uow.user(about.user_id) or NOBODY
    if uow.controls.cancels(about):
        return policy.End("cancelled", "cancelled_by_operator")
    if 0 < pending.expires_ms <= uow.now_ms:
        return policy.End("expired", "ttl_passed")
    template, opt_in = member.template.template, uow.controls.opt_in
    refusal = policy.opt_out(about, member.request, template, user, opt_in)
    if refusal and not _awaits_category(uow, member):
        return policy.End("suppressed", *refusal)
    if not pending.group:
        return None
    row = groups.row_to_alert(Inbox(uow, about.user_id), user, pending.group.collapse_key)
    return policy.End(*row) if isinstance(row, tuple) else None


def _awaits_category(uow: UnitOfWork, member: Notification) -> bool:
    about, template = member.pending.about, member.template.template
    return policy.awaits_category(about, member.request, template, uow.controls)


def _summarise(uow: UnitOfWork, members: list[Notification], count: int) -> list[Notification]:
    """The newest message carries the summary, and the others end as digested."""
    *others, newest = members
    sized = [(each.request.variables, len(each.pending.request)) for each in members]
    summary = digest_rules.summary(sized, count)
    for member in members:
        member.pending.digested = True
    if newest.pending.group:
        keys = [each.pending.group.collapse_key for each in members if each.pending.group]
        newest.pending.group.digest = GroupDigest(keys, count - len(keys))
    elif not _renders(uow, newest, summary):
        # Its template cannot show the others' variables, so each goes by itself.
        for member in members:
            member.request.variables = digest_rules.summary([(member.request.variables, 0)], 1)
        return members
    for member in others:
        about = member.pending.about
        if about.campaign_id not in (None, newest.pending.about.campaign_id):
            # Cancelling its campaign can no longer stop it, so sending that again must skip it.
            uow.batch.put(MARKS, reached_key(about.id), Mark("reached"))
        end(uow, member.pending, "suppressed", "digested", newest.pending.about.id)
    newest.request.variables = summary
    return [newest]


def _renders(uow: UnitOfWork, notification: Notification, variables: dict[str, object]) -> bool:
    about = notification.pending.about
    user = uow.user(about.user_id) or NOBODY
    try:
        for channel in steps_of(notification)[notification.pending.step].channels:
            rendering.render(uow, notification.template, channel, variables, user, about)
    except RenderError:
        return False
    return True


def _key(uow: UnitOfWork, notification: Notification) -> bytes:
    about, template = notification.pending.about, notification.template.template
    return digest_rules.key(uow.user_key(about.user_id), about, template, notification.request.to)


def _stored(uow: UnitOfWork, notification: Notification) -> dict[bytes, Digest]:
    """The digests that it could be a member of."""
    about, template = notification.pending.about, notification.template.template
    arguments = uow.user_key(about.user_id), about, template, notification.request.to
    keys = digest_rules.key(*arguments), digest_rules.key_by_category(*arguments)
    return uow.batch.load(DIGESTS, keys)


def _members(uow: UnitOfWork, digest: Digest) -> list[Notification]:
    stored = uow.batch.load(PENDING, map(id_key, digest.members))
    return [reopen(uow, stored[id_key(each)]) for each in digest.members]


def _holds_only(uow: UnitOfWork, digest: Digest, key: bytes) -> bool:
    return all(_key(uow, member) == key for member in _members(uow, digest))
