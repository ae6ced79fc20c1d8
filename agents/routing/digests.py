"""Holds a user's similar messages, and sends one summary of them.

Invariant: each id in a digest's `members` is a pending notification at the stage `digest`, with a
timer of its own. The first timer to fire at the digest's `due_ms` flushes them all.
"""

from agents.routing import digest_rules
from agents.routing.notification import Notification, defer, end, reopen
from agents.templates import RenderError
from agents.unit_of_work import UnitOfWork
from schemas.ids import id_key
from tables.notifications import DIGESTS, PENDING, Digest, PendingNotification


def join(uow: UnitOfWork, notification: Notification, length_ms: int) -> None:
    batch, pending = uow.batch, notification.pending
    key = _key(uow, notification)
    digest = batch.get(DIGESTS, key) or Digest(uow.now_ms + length_ms, 0, [])
    digest.count += 1
    digest.members.append(pending.about.id)
    if len(digest.members) > digest_rules.MAX_ITEMS and (
        oldest := batch.get(PENDING, id_key(digest.members.pop(0)))
    ):
        end(uow, oldest, "suppressed", "digested")
    batch.put(DIGESTS, key, digest)
    defer(uow, pending, notification.request, "digest", digest.due_ms, "digest")


def leave(uow: UnitOfWork, pending: PendingNotification) -> None:
    key = _key(uow, reopen(uow, pending))
    digest = uow.batch.get(DIGESTS, key)
    if digest and pending.about.id in digest.members:
        digest.members.remove(pending.about.id)
        digest.count -= 1
        if digest.members:
            uow.batch.put(DIGESTS, key, digest)
        else:
            uow.batch.delete(DIGESTS, key)


def flush(uow: UnitOfWork, pending: PendingNotification) -> list[Notification]:
    """Called when a member's timer fires. Returns the notifications that are to be routed now."""
    key = _key(uow, notification := reopen(uow, pending))
    digest = uow.batch.get(DIGESTS, key)
    if not digest or digest.due_ms > uow.now_ms:  # This one has expired before the others.
        leave(uow, pending)
        return [notification]
    uow.batch.delete(DIGESTS, key)
    stored = uow.batch.load(PENDING, map(id_key, digest.members))
    members = [reopen(uow, stored[id_key(each)]) for each in digest.members]
    stopped = [each for each in members if _is_stopped(uow, each.pending)]
    members = [each for each in members if each not in stopped]
    return stopped + (_summarise(uow, members, digest.count - len(stopped)) if members else [])


def _is_stopped(uow: UnitOfWork, pending: PendingNotification) -> bool:
    return 0 < pending.expires_ms <= uow.now_ms or uow.controls.cancels(pending.about)


def _summarise(uow: UnitOfWork, members: list[Notification], count: int) -> list[Notification]:
    """The newest message carries the summary, and the others end as digested."""
    *others, newest = members
    sized = [(each.request.variables, len(each.pending.request)) for each in members]
    summary = digest_rules.summary(sized, count)
    for member in members:
        member.pending.digested = True
    if not _renders(uow, newest, summary):
        # Its template cannot show the others' variables, so each goes by itself.
        for member in members:
            member.request.variables = digest_rules.summary([(member.request.variables, 0)], 1)
        return members
    for member in others:
        end(uow, member.pending, "suppressed", "digested", newest.pending.about.id)
    newest.request.variables = summary
    return [newest]


def _renders(uow: UnitOfWork, notification: Notification, variables: dict[str, object]) -> bool:
    user, default = uow.user(notification.pending.about.user_id), uow.settings.default_locale
    try:
        for channel in notification.request.channels or notification.template.template.channels:
            notification.template.render(
                channel, variables, (user and user.locale) or default, "UTC", default
            )
    except RenderError:
        return False
    return True


def _key(uow: UnitOfWork, notification: Notification) -> bytes:
    about, template = notification.pending.about, notification.template.template
    return digest_rules.key(uow.user_key(about.user_id), about, template, notification.request.to)
