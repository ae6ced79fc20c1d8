"""Applies updates, unsubscribes and erasures to a user, and notifies the address table."""

from collections.abc import Iterable
from functools import partial

import msgspec

from agents.controls import ERASED, erasure_key
from agents.delivery import letters, lifecycle
from agents.inbox.rows import Inbox
from agents.routing import limits
from agents.routing.notification import end
from agents.unit_of_work import BULK_TABLES, UnitOfWork
from agents.users import profiles
from agents.users.erasure import erasure_marker
from agents.users.unsubscribe import Link
from schemas.addresses import fingerprint
from schemas.deliveries import NotificationMeta
from schemas.errors import Invalid
from schemas.messages import AddressChange, Erasure
from schemas.preferences import category_name
from schemas.topics import ADDRESS_CHANGES, CONTROLS, ERASURES, USER_UPDATES
from schemas.users import UserUpdate
from tables.addresses import address_hash
from tables.erasures import AWAITED, Awaited
from tables.notifications import DELIVERIES, DIGESTS, FREQUENCY_COUNTERS, PENDING
from tables.users import User

_NEEDS_TIME = (
    "updatedAt: is required for 30 days after this id's erasure, to tell a new update from an old "
    "one. Only its opt-outs and removals were applied"
)


class PartlyApplied(Invalid):
    """Some of an update was past a user's limits. The rest has been applied, and must be kept."""


def apply(uow: UnitOfWork, change: UserUpdate, arrived_ms: int, *, is_live: bool = False) -> User:
    """Apply one update, and return the user as they now are.

    `is_live` says that it was made just now, as over HTTP, and so is no resend of an old one.
    An erased id starts again only with a profile that is known to be later than the erasure.

    Raises:
        PartlyApplied
    """
    user_id, user = change.user_id, uow.user(change.user_id) or User()
    is_live = is_live and not change.updated_ms
    if not is_live and profiles.may_predate_erasure(user, change, arrived_ms):
        if user.erased or change.updated_ms:
            return user
        if change != (harmless := profiles.only_withdrawals(change)):
            report(uow, user_id, arrived_ms, _NEEDS_TIME)
        change = harmless
    if user.erased and change.type == "profile":
        user = _start_again(uow, user_id, user)
    elif user.erased:
        if is_live or change.type != "preferences":
            return user
        change = profiles.only_withdrawals(change)  # It may have overtaken the new profile.
    if change.type == "erase":
        return _erase(uow, user_id, user, arrived_ms)
    # A time in the future would overrule every opt-out until then.
    at_ms = min(change.updated_ms or arrived_ms, arrived_ms)
    claims, refusal = profiles.apply_update(user, change, at_ms, partial(_is_in_use, uow))
    tell_addresses(uow, user_id, claims, at_ms)
    uow.save_user(user_id, user)
    if refusal:
        raise PartlyApplied(f"{refusal.problem}. The rest of the update applies", refusal.field)
    return user


def report(uow: UnitOfWork, user_id: str, arrived_ms: int, reason: str) -> None:
    """Write a dead letter, with no payload, for an update that was applied only in part."""
    about = NotificationMeta("", user_id, arrived_ms)
    letter = letters.build(uow, about, USER_UPDATES, reason, None)
    letters.send(uow, msgspec.structs.replace(letter, code="invalid"))


def _is_in_use(uow: UnitOfWork, category: str) -> bool:
    names = ["marketing", "engagement", *uow.dependencies.settings.aggregation.event_types]
    names += (each.template.category for each in uow.controls.readable_templates())
    return category in map(category_name, names)


def unsubscribe(uow: UnitOfWork, link: Link) -> None:
    """Opt the user out of the link's category. For marketing, opt out their addresses too."""
    opt_out = UserUpdate("preferences", link.user_id, categories={link.category: False})
    user = apply(uow, opt_out, uow.now_ms, is_live=True)
    if link.category == "marketing":
        held = map(fingerprint, profiles.addresses_of(user).values())
        for key in filter(None, {link.address, *held}):
            change = AddressChange("unsubscribe", key, uow.now_ms, link.user_id)
            uow.batch.post(ADDRESS_CHANGES, address_hash(key), change)


def readmit(uow: UnitOfWork, user_id: str) -> None:
    """Stop ignoring an erased id's engagement events. Its old data must be deleted by now."""
    key = erasure_key(erasure_marker(user_id))
    uow.batch.write(CONTROLS, 0, key, b"%d" % uow.now_ms)


def erase_inbox_and_counters(uow: UnitOfWork, user_id: str) -> None:
    uow.batch.delete(FREQUENCY_COUNTERS, uow.user_key(user_id))
    Inbox(uow, user_id).erase()


def _start_again(uow: UnitOfWork, user_id: str, erased: User) -> User:
    is_swept = not uow.batch.get(AWAITED, uow.user_key(user_id))
    is_marked = erasure_marker(user_id) in uow.controls.erased
    if is_swept and is_marked:  # Otherwise the end of the sweep does it, or nothing is needed.
        readmit(uow, user_id)
    erased.erased, erased.erased_ms = False, erased.erased_ms or uow.now_ms - 1
    return erased


def tell_addresses(
    uow: UnitOfWork, user_id: str, claims: Iterable[profiles.Claim], at_ms: int
) -> None:
    for kind, address in claims:
        change = AddressChange(kind, fingerprint(address), at_ms, user_id)
        uow.batch.post(ADDRESS_CHANGES, address_hash(change.fingerprint), change)


def _erase(uow: UnitOfWork, user_id: str, user: User, at_ms: int) -> User:
    """Delete the user's own data, and ask every partition to remove them from other people's."""
    batch, key = uow.batch, uow.user_key(user_id)
    held = [*profiles.addresses_of(user).values(), *(device.token for device in user.devices)]
    tell_addresses(uow, user_id, (profiles.Claim("release", each) for each in held), uow.now_ms)
    for _, pending in batch.scan(PENDING, key[:4]):
        if pending.about.user_id == user_id:
            end(uow, pending, "cancelled", "erased")
    for _, delivery in batch.scan(DELIVERIES, key[:4]):
        if delivery.about.user_id == user_id:
            if delivery.state == "waiting":
                uow.report_delivery(delivery, "cancelled", "erased")
            elif delivery.state in ("calling", "doubt"):
                uow.report_delivery(delivery, "unknown", "erased")
            lifecycle.close(uow, delivery)
    for digest_key, _ in batch.scan(DIGESTS, key):
        batch.delete(DIGESTS, digest_key)
    limits.forget(batch, key)
    # Sign-ups behind this record must not wait for these tables to be restored.
    if has_tables := all(map(batch.has, BULK_TABLES)):
        erase_inbox_and_counters(uow, user_id)
    uow.save_user(user_id, erased := User(erased=True, erased_ms=at_ms))

    marker, partitions = erasure_marker(user_id), batch.layout.partitions
    batch.write(CONTROLS, 0, erasure_key(marker), ERASED)
    earlier = batch.get(AWAITED, key) or Awaited(user_id, 0)
    batch.put(AWAITED, key, Awaited(user_id, earlier.partitions + partitions, not has_tables))
    for number in range(partitions):
        batch.post(ERASURES, number, Erasure("request", marker, key))
    uow.report_erasure(user_id, "erasing")
    batch.after_commit(partial(uow.dependencies.streams.tell, user_id, "erased", None))
    return erased
