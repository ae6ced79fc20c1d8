"""Joins and leaves audiences, and lists their members. Each lives on the member's partition."""

from agents.runtime.batch import Batch
from agents.users.ordering import ChangeTime
from schemas.audiences import EVERYONE, FanOut
from schemas.errors import Invalid, TooLarge
from schemas.ids import hash_in_key, key_for
from schemas.requests import address_in_user_id
from schemas.users import UserUpdate
from tables.audiences import MEMBERSHIPS, Membership, audience_prefix
from tables.users import USERS, User

MAX_AUDIENCES_PER_USER = 100_000


def apply_update(
    batch: Batch, user: User, update: UserUpdate, at_ms: int, arrived_ms: int
) -> Invalid | None:
    """Join or leave, unless a later update has been applied. The caller saves `user`."""
    assert update.audience
    user_key, prefix = key_for(update.user_id), audience_prefix(update.audience)
    own = batch.get(MEMBERSHIPS, user_key + prefix) or Membership(
        update.user_id, update.audience, 0
    )
    when = ChangeTime(at_ms, update.updated_ms == at_ms)
    if not when.overrules(own.updated_ms, undoes_opt_out=not own.since_ms):
        return None
    own.updated_ms = at_ms
    if update.type == "subscribe" and not own.since_ms:
        if user.audiences >= MAX_AUDIENCES_PER_USER:
            return TooLarge(f"a user can be in at most {MAX_AUDIENCES_PER_USER:,}", "audience")
        own.since_ms, user.audiences = arrived_ms, user.audiences + 1
    elif update.type == "unsubscribe" and own.since_ms:
        own.since_ms, user.audiences = 0, user.audiences - 1
        batch.delete(MEMBERSHIPS, prefix + user_key)
    batch.put(MEMBERSHIPS, user_key + prefix, own)
    if own.since_ms:
        batch.put(MEMBERSHIPS, prefix + user_key, own)
    return None


def audiences_of(batch: Batch, user_id: str) -> list[str]:
    entries = batch.scan(MEMBERSHIPS, key_for(user_id))
    return sorted(each.audience for _, each in entries if each.since_ms)


def erase(batch: Batch, user_key: bytes) -> None:
    for key, _ in list(batch.scan(MEMBERSHIPS, user_key)):
        batch.delete(MEMBERSHIPS, key)
        batch.delete(MEMBERSHIPS, key.removeprefix(user_key) + user_key)


def next_page(batch: Batch, fan_out: FanOut, size: int) -> tuple[list[str], bytes]:
    """The ids of the next members, and the cursor after them, which is empty at the end.

    An id is empty for a user whose own is not known: see `agents/users/id_backfill.py`.
    """
    if fan_out.audience == EVERYONE:
        users, cursor = batch.page(USERS, fan_out.cursor, size)
        page = [(key, u.id, u.created_ms if _is_person(u) else None) for key, u in users]
    else:
        prefix = audience_prefix(fan_out.audience)
        members, cursor = batch.page(MEMBERSHIPS, fan_out.cursor, size, prefix)
        page = [(key[len(prefix) :], each.user_id, each.since_ms) for key, each in members]
    for number, count in fan_out.origins:
        page = [each for each in page if hash_in_key(each[0]) % count == number]
    started_ms = fan_out.started_ms
    return [name for _, name, since in page if since is not None and since <= started_ms], cursor


def _is_person(user: User) -> bool:
    """A bare address that was given in `to` has a profile too, once it has unsubscribed."""
    return not (user.erased or address_in_user_id(user.id))
