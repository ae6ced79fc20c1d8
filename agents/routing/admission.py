"""Whether a request is accepted. Kafka and HTTP both come through here."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64_digest

from agents.controls import TemplateUnreadable
from agents.routing.notification import Notification
from agents.routing.recipients import is_direct
from agents.templates import CompiledTemplate
from agents.unit_of_work import UnitOfWork
from agents.users import consent
from schemas.content import Priority
from schemas.deliveries import NotificationMeta
from schemas.errors import BelfryError, Conflict, Invalid, NotFound, OverQuota, Unavailable
from schemas.ids import hash_in_key, id_key, new_id
from schemas.requests import MAX_TTL_SECONDS, Request
from schemas.status import Why
from schemas.times import SECOND_MS, epoch_ms
from schemas.users import category_name
from tables.notifications import (
    DELIVERIES,
    FREQUENCY_COUNTERS,
    IDEMPOTENCY_MS,
    IDEMPOTENCY_RECORDS,
    MARKS,
    IdempotencyRecord,
    PendingNotification,
    reached_key,
)

_canonical = msgspec.json.Encoder(order="sorted").encode
_to_json = msgspec.json.Encoder().encode


class Refusal(NamedTuple):
    why: Why
    error: BelfryError
    ttl_ms: int | None = None
    """The template's, where that is known."""

    @property
    def may_be_early(self) -> bool:
        """Whether what it lacks might be on its way, by another topic."""
        return self.why in ("unknown_template", "unknown_user")


Verdict = Notification | str | Refusal
"""A new notification, the id of the one that the request repeats, or why not."""


def describe(
    uow: UnitOfWork, request: Request, submitted_ms: int, priority: Priority | None
) -> PendingNotification:
    """`priority` is that of the topic that the request came by, if any."""
    user_id = request.user_id
    notification_id = new_id(uow.now_ms, hash_in_key(uow.user_key(user_id)))
    return PendingNotification(
        NotificationMeta(
            notification_id,
            user_id,
            submitted_ms,
            request.template_id,
            None,
            None,
            priority,
            request.idempotency_key,
            request.caller,
            request.campaign_id,
            request.trace_id,
        )
    )


def admit(
    uow: UnitOfWork, pendings: Sequence[PendingNotification], requests: Sequence[Request]
) -> list[Verdict]:
    keys = [_record_key(uow, request) for request in requests]
    records, made = uow.batch.load(IDEMPOTENCY_RECORDS, keys), {}
    verdicts: list[Verdict] = []
    for key, pending, request in zip(keys, pendings, requests, strict=True):
        about, record, payload_hash = pending.about, records.get(key), _payload_hash(request)
        # First, so that a retry gets the same answer whatever has changed since.
        verdict = record and _repeat(uow, record, about, payload_hash)
        verdict = verdict or _check(uow, pending, request, key)
        if isinstance(verdict, Notification):
            record = IdempotencyRecord(
                about.id, payload_hash, about.submitted_ms, about.campaign_id
            )
            records[key] = made[key] = record
        verdicts.append(verdict)
    if made:
        uow.batch.put_all(IDEMPOTENCY_RECORDS, made)
    return verdicts


def _record_key(uow: UnitOfWork, request: Request) -> bytes:
    scoped = _to_json((request.caller, request.user_id, request.idempotency_key))
    return uow.user_key(request.user_id)[:4] + blake2b(scoped, digest_size=14).digest()


def _payload_hash(request: Request) -> bytes:
    schedule_ms = request.schedule_at and epoch_ms(request.schedule_at)
    what = (request.template_id, request.variables, request.channels, request.to)
    return xxh3_64_digest(_canonical((what, schedule_ms, request.ttl_seconds)))


def _repeat(
    uow: UnitOfWork, record: IdempotencyRecord, about: NotificationMeta, payload_hash: bytes
) -> Verdict | None:
    """None if the key is free to be used again."""
    if about.submitted_ms - record.submitted_ms >= IDEMPOTENCY_MS:
        return None
    first = NotificationMeta(
        record.notification_id, "", record.submitted_ms, campaign_id=record.campaign_id
    )
    if uow.controls.cancels(first) and not uow.controls.cancels(about):
        key = id_key(record.notification_id)
        if uow.batch.keys(MARKS, reached_key(record.notification_id), 1):
            return record.notification_id
        if any(each.state != "waiting" for _, each in uow.batch.scan(DELIVERIES, key)):
            return Refusal("in_doubt", Unavailable("The cancelled message may be going out"))
        if uow.batch.has(FREQUENCY_COUNTERS):
            consent.refund(uow.counters(about.user_id), record.notification_id)
        return None
    if record.payload_hash == payload_hash:
        return record.notification_id
    problem = f"was used for {record.notification_id}, which had another payload"
    return Refusal("idempotency_conflict", Conflict(problem, "idempotencyKey"))


def _check(
    uow: UnitOfWork, pending: PendingNotification, request: Request, key: bytes
) -> Notification | Refusal:
    about, user, to = pending.about, uow.user(request.user_id), request.to
    # First, since any other reason would begin a history for them.
    if user and user.was_erased_since(about.submitted_ms):
        return Refusal("erased", NotFound("no such user", "userId"))
    try:
        template = uow.controls.template(request.template_id)
    except TemplateUnreadable as error:
        return Refusal("template_unreadable", error)
    if not template:
        return Refusal("unknown_template", Invalid("no such template", "templateId"))
    if refusal := _check_against(template, request, about.priority):
        return refusal
    if not user and not is_direct(to):
        return Refusal("unknown_user", NotFound("no such user", "userId"), template.template.ttl)
    start_ms = about.submitted_ms
    # Some languages write an unset time as the year 1 or as 1970.
    if request.schedule_at and (schedule_ms := epoch_ms(request.schedule_at)) > 0:
        start_ms = schedule_ms
        if start_ms > uow.now_ms + MAX_TTL_SECONDS * SECOND_MS:
            return Refusal("invalid_request", Invalid("is over a year away", "scheduleAt"))
    quotas, share = uow.dependencies.quotas, uow.dependencies.group.share
    if about.caller in quotas.rates and not quotas.allow(
        about.caller, key, about.submitted_ms, share
    ):
        rate = quotas.rates[about.caller]
        return Refusal("over_quota", OverQuota(f"{about.caller} may submit {rate:g} a second"))

    definition = template.template
    about.template_version, about.priority = template.version, definition.priority
    about.category = category_name(definition.category)
    pending.start_ms = max(pending.start_ms, start_ms, about.submitted_ms)
    if ttl_ms := request.ttl_seconds * SECOND_MS if request.ttl_seconds else definition.ttl:
        pending.expires_ms = start_ms + ttl_ms
    return Notification(pending, request, template)


def _check_against(
    template: CompiledTemplate, request: Request, topic_priority: Priority | None
) -> Refusal | None:
    priority = template.template.priority
    if priority == "social":
        return Refusal("wrong_priority", Invalid("is for engagement events", "templateId"))
    if (request.priority or priority) != priority or (topic_priority or priority) != priority:
        return Refusal("wrong_priority", Invalid(f"the template is {priority}", "priority"))
    for channel in request.channels or ():
        if channel not in template.channels_with_content:
            problem = f"the template has no {channel} content"
            return Refusal("invalid_request", Invalid(problem, "channels"))
    try:
        template.check_variables(request.variables)
    except Invalid as error:
        return Refusal("invalid_variables", error)
    return None
