"""Holds a user's messages of one category, and makes one summary of them."""

from xxhash import xxh3_128_digest

from agents.routing.notification import Notification, defer, end, reopen
from agents.templates import RenderError
from agents.unit_of_work import UnitOfWork
from schemas.ids import id_key
from schemas.stored import pack
from tables.notifications import DIGESTS, PENDING, Digest, PendingNotification

# A summary counts every message, and can show this many.
MAX_ITEMS = 50
_MAX_ITEM_BYTES = 256 * 1024


def join(uow: UnitOfWork, notification: Notification, length_ms: int) -> None:
    batch, pending = uow.batch, notification.pending
    key = _key(uow, notification)
    digest = batch.get(DIGESTS, key) or Digest(uow.now_ms + length_ms, 0, [])
    digest.count += 1
    digest.members.append(pending.about.id)
    if len(digest.members) > MAX_ITEMS and (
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
    """A member's time has come. Return what is to be routed now."""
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
    items, size = [], 0
    for member in reversed(members):
        if (size := size + len(member.pending.request)) <= _MAX_ITEM_BYTES:
            items.append(member.request.variables)
    summary = newest.request.variables | {"digest": {"count": count, "items": items[::-1]}}
    for member in members:
        member.pending.digested = True
    if not _renders(uow, newest, summary):
        # Its template cannot show the others' variables, so each goes by itself.
        for member in members:
            own = member.request.variables
            member.request.variables = own | {"digest": {"count": 1, "items": [own]}}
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
    """A summary goes to its newest member's address and under its rules, so these must agree."""
    about = notification.pending.about
    template = notification.template.template
    to = notification.request.to
    addresses = (to.email, to.phone) if to else (None, None)
    kind = (about.priority, about.category, template.required, template.sensitive, addresses)
    return uow.user_key(about.user_id) + xxh3_128_digest(pack(kind))
