"""Holds a user's messages of one category, and makes one summary of them."""

from xxhash import xxh3_128_digest

from agents.routing.notification import Notice, end, hold, reopen
from agents.templates import RenderError
from agents.unit_of_work import Desk
from schemas.ids import id_key
from schemas.stored import pack
from tables.notifications import DIGESTS, PENDING, Digest, Pending

# A summary counts every message, and can show this many.
MAX_ITEMS = 50
_MAX_ITEM_BYTES = 256 * 1024


def join(desk: Desk, notice: Notice, length_ms: int) -> None:
    batch, pending = desk.batch, notice.pending
    key = _key(desk, notice)
    digest = batch.get(DIGESTS, key) or Digest(desk.now_ms + length_ms, 0, [])
    digest.count += 1
    digest.members.append(pending.about.id)
    if len(digest.members) > MAX_ITEMS and (
        oldest := batch.get(PENDING, id_key(digest.members.pop(0)))
    ):
        end(desk, oldest, "suppressed", "digested")
    batch.put(DIGESTS, key, digest)
    hold(desk, pending, notice.request, "digest", digest.due_ms, "digest")


def leave(desk: Desk, pending: Pending) -> None:
    key = _key(desk, reopen(desk, pending))
    digest = desk.batch.get(DIGESTS, key)
    if digest and pending.about.id in digest.members:
        digest.members.remove(pending.about.id)
        digest.count -= 1
        if digest.members:
            desk.batch.put(DIGESTS, key, digest)
        else:
            desk.batch.delete(DIGESTS, key)


def close(desk: Desk, pending: Pending) -> list[Notice]:
    """A member's time has come. Return what is to be routed now."""
    key = _key(desk, notice := reopen(desk, pending))
    digest = desk.batch.get(DIGESTS, key)
    if not digest or digest.due_ms > desk.now_ms:  # This one has expired before the others.
        leave(desk, pending)
        return [notice]
    desk.batch.delete(DIGESTS, key)
    stored = desk.batch.load(PENDING, map(id_key, digest.members))
    members = [reopen(desk, stored[id_key(each)]) for each in digest.members]
    stopped = [each for each in members if _is_stopped(desk, each.pending)]
    members = [each for each in members if each not in stopped]
    return stopped + (_summarise(desk, members, digest.count - len(stopped)) if members else [])


def _is_stopped(desk: Desk, pending: Pending) -> bool:
    return 0 < pending.expires_ms <= desk.now_ms or desk.controls.cancels(pending.about)


def _summarise(desk: Desk, members: list[Notice], count: int) -> list[Notice]:
    """The newest message speaks for them all."""
    *others, newest = members
    items, size = [], 0
    for member in reversed(members):
        if (size := size + len(member.pending.request)) <= _MAX_ITEM_BYTES:
            items.append(member.request.variables)
    summary = newest.request.variables | {"digest": {"count": count, "items": items[::-1]}}
    for member in members:
        member.pending.digested = True
    if not _renders(desk, newest, summary):
        # Its template cannot show the others' variables, so each goes by itself.
        for member in members:
            own = member.request.variables
            member.request.variables = own | {"digest": {"count": 1, "items": [own]}}
        return members
    for member in others:
        end(desk, member.pending, "suppressed", "digested", newest.pending.about.id)
    newest.request.variables = summary
    return [newest]


def _renders(desk: Desk, notice: Notice, variables: dict[str, object]) -> bool:
    user, default = desk.user(notice.pending.about.user_id), desk.settings.default_locale
    try:
        for channel in notice.request.channels or notice.template.template.channels:
            notice.template.render(
                channel, variables, (user and user.locale) or default, "UTC", default
            )
    except RenderError:
        return False
    return True


def _key(desk: Desk, notice: Notice) -> bytes:
    """A summary goes to its newest member's address and under its rules, so these must agree."""
    about, template, to = notice.pending.about, notice.template.template, notice.request.to
    addresses = (to.email, to.phone) if to else (None, None)
    kind = (about.priority, about.category, template.required, template.sensitive, addresses)
    return desk.user_key(about.user_id) + xxh3_128_digest(pack(kind))
