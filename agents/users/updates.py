"""Applies updates, unsubscribes and erasures to a user, and notifies the address table."""

from collections.abc import Iterable
from functools import partial
from typing import Literal

import msgspec

from agents.audiences import members
from agents.controls import ERASED, erasure_key
from agents.delivery import attachments, letters, lifecycle
from agents.inbox.rows import Inbox
from agents.routing import limits
from agents.routing.notification import end
from agents.runtime.batch import Batch
from agents.unit_of_work import BULK_TABLES, Dependencies, UnitOfWork
from agents.users import consent, consent_history, consent_log, effective, profiles, undo
from agents.users.consent_log import Origin
from agents.users.erasure import erasure_marker
from agents.users.unsubscribe import Link
from schemas.addresses import fingerprint
from schemas.deliveries import NotificationMeta
from schemas.errors import Invalid
from schemas.messages import AddressChange, Erasure
from schemas.preferences import Choice
from schemas.settings import EventTypeSettings
from schemas.topics import ADDRESS_CHANGES, CONSENT_EVENTS, CONTROLS, ERASURES, USER_UPDATES
from schemas.users import UserUpdate
from tables.addresses import address_hash
from tables.erasures import AWAITED, Awaited
from tables.notifications import DELIVERIES, DIGESTS, FREQUENCY_COUNTERS, PENDING
from tables.users import ConsentChange, User

_NEEDS_TIME = (
    "updatedAt: is required for 30 days after this id's erasure, to tell a new update from an old "
    "one. Only its opt-outs and removals were applied"
)
_KAFKA, _FILE = Origin("kafka"), Origin("file")


class PartlyApplied(Invalid):
    """Some of an update was past a user's limits. The rest has been applied, and must be kept."""


def apply(
    uow: UnitOfWork, change: UserUpdate, arrived_ms: int, origin: Origin | None = None
) -> User:
    """Apply one update, and return the user as they now are.

    One with an `origin` was made just now, as over HTTP. One from Kafka may be an old one, resent.
    An erased id starts again only with a profile that is known to be later than the erasure.

    Raises:
        PartlyApplied
    """
    user_id = change.user_id
    user = uow.user(user_id) or User(created_ms=arrived_ms, awaits_profile=True)
    is_live = bool(origin) and not change.updated_ms
    origin = origin or (_FILE if change.via == "file" else _KAFKA)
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
        if user.channels or user.categories or user.choices:
            record(uow.batch, user_id, user, [ConsentChange("erase", arrived_ms, *origin)])
        return _erase(uow, user_id, user, arrived_ms)
    # A time in the future would overrule every opt-out until then.
    at_ms = min(change.updated_ms or arrived_ms, arrived_ms)
    not_joined = None
    if change.audience and change.type in ("subscribe", "unsubscribe"):
        not_joined = members.apply_update(uow.batch, user, change, at_ms, arrived_ms)
        has_choices = change.channels or change.categories or change.muted
        if change.type == "unsubscribe" and not (uow.user(user_id) or has_choices):
            return user  # Leaving one audience must not add a stranger to `everyone`.
    named = change.categories or ()
    before = consent_log.choices(user, named) if named or change.channels else None
    # Messages are sent in a link's category, even if its template has gone since.
    in_use = (lambda: named) if origin.via == "link" else partial(_categories_in_use, uow)
    claims, refusal = profiles.apply_update(user, change, at_ms, in_use)
    if before is not None:
        after = consent_log.choices(user, named)
        if changes := consent_log.differences(before, after, at_ms, origin, change.source):
            record(uow.batch, user_id, user, changes)
    if change.consent_history is not None and origin is _FILE:
        consent_history.restore(user, change.consent_history)
    tell_addresses(uow, user_id, claims, at_ms)
    uow.save_user(user_id, user)
    if refusal := not_joined or refusal:
        raise PartlyApplied(f"{refusal.problem}. The rest of the update applies", refusal.field)
    return user


def record(batch: Batch, user_id: str, user: User, changes: list[ConsentChange]) -> None:
    """Publish changes of consent, and add them to `user`, whom the caller saves."""
    for event in consent_log.append(user_id, user, changes, batch.now_ms):
        batch.send(CONSENT_EVENTS, user_id, event)


def report(uow: UnitOfWork, user_id: str, arrived_ms: int, reason: str) -> None:
    """Write a dead letter, with no payload, for an update that was applied only in part."""
    about = NotificationMeta("", user_id, arrived_ms)
    letter = letters.build(uow, about, USER_UPDATES, reason, None)
    letters.send(uow, msgspec.structs.replace(letter, code="invalid"))


def _categories_in_use(uow: UnitOfWork) -> set[str]:
    return {*consent.CLASSES.values(), *uow.controls.categories(), *usage(uow.dependencies)}


def usage(dependencies: Dependencies) -> dict[str, effective.Usage]:
    """By category, what is sent in it."""
    aggregation = dependencies.settings.aggregation
    by_event_type = {
        name: (aggregation.types.get(name) or EventTypeSettings()).template
        for name in aggregation.event_types
    }
    return effective.usage_of(dependencies.controls.readable_templates(), by_event_type)


def unsubscribe(uow: UnitOfWork, link: Link, category: str, source: str) -> User:
    """Opt the user out of one of the link's categories. For marketing, their addresses too."""
    user, names = uow.user(link.user_id) or User(), [category]
    if category == "engagement":  # It would not cover a category that they have turned on.
        social = (n for n, use in usage(uow.dependencies).items() if "social" in use.priorities)
        names += (n for n in social if n != category and undo.has_opt_in(user, n))
    replaced = undo.replaced(user, category, names)
    opt_outs: dict[str, Choice] = dict.fromkeys(names, False)
    change = UserUpdate("preferences", link.user_id, categories=opt_outs, source=source)
    log_before = user.consent_log
    user = apply(uow, change, uow.now_ms, Origin("link"))
    if not user.erased:
        undo.remember(user, category, replaced, uow.now_ms)
    if category == "marketing":
        is_recorded = user.consent_log != log_before
        _tell_readers_addresses(uow, link, user, "unsubscribe", is_recorded=is_recorded)
    return user


def resubscribe(uow: UnitOfWork, link: Link, category: str) -> User:
    """Put back what a link turned off, if nothing else has changed that category since."""
    user = uow.user(link.user_id) or User()
    if not (restored := undo.restoration(user, category)):
        return user
    change = UserUpdate("preferences", link.user_id, categories=restored, source="undo")
    user = apply(uow, change, uow.now_ms, Origin("link"))
    undo.remember(user, category, {}, uow.now_ms)
    if category == "marketing" and user.categories.get(category) is not False:
        _tell_readers_addresses(uow, link, user, "resubscribe", is_recorded=True)
    return user


def _tell_readers_addresses(
    uow: UnitOfWork,
    link: Link,
    user: User,
    kind: Literal["unsubscribe", "resubscribe"],
    *,
    is_recorded: bool,
) -> None:
    held = map(fingerprint, profiles.addresses_of(user).values())
    for key in filter(None, dict.fromkeys([link.address, *held])):
        change = AddressChange(kind, key, uow.now_ms, link.user_id, is_recorded=is_recorded)
        uow.batch.post(ADDRESS_CHANGES, address_hash(key), change)


def readmit(uow: UnitOfWork, user_id: str) -> None:
    """Stop ignoring an erased id's engagement events. Its old data must be deleted by now."""
    key = erasure_key(erasure_marker(user_id))
    uow.batch.write(CONTROLS, 0, key, b"%d" % uow.now_ms)


def erase_bulk_tables(uow: UnitOfWork, user_id: str) -> None:
    uow.batch.delete(FREQUENCY_COUNTERS, uow.user_key(user_id))
    Inbox(uow, user_id).erase()
    members.erase(uow.batch, uow.user_key(user_id))
    attachments.erase(uow, user_id)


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
        change.is_recorded = kind == "resubscribe"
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
        erase_bulk_tables(uow, user_id)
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
