"""Admits requests from Kafka and from HTTP: applies `admission_rules.py`, and records each key."""

from collections.abc import Sequence

from agents.controls import TemplateUnreadable
from agents.delivery import attachments
from agents.routing import admission_rules, branding, limits
from agents.routing.admission_rules import Refusal
from agents.routing.notification import Notification
from agents.unit_of_work import UnitOfWork
from agents.users import consent
from schemas.content import Priority
from schemas.deliveries import NotificationMeta
from schemas.errors import Forbidden, Invalid, NotFound, OverQuota, Unavailable
from schemas.ids import hash_in_key, id_key, key_for, new_id
from schemas.limits import parse_limit
from schemas.requests import Request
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

Verdict = Notification | str | Refusal
"""A new notification, the id of the one that the request repeats, or why not."""


def describe(
    uow: UnitOfWork, request: Request, submitted_ms: int, priority: Priority | None
) -> PendingNotification:
    """Give a request its id. `priority` is that of the topic that it came by, if any."""
    user_id = request.user_id
    user_key = uow.user_keys.get(user_id) or key_for(user_id)
    about = NotificationMeta(
        new_id(uow.now_ms, hash_in_key(user_key)),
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
    about.traceparent = request.traceparent
    return PendingNotification(about)


def admit(
    uow: UnitOfWork, pendings: Sequence[PendingNotification], requests: Sequence[Request]
) -> list[Verdict]:
    """A verdict for each request. A repeat within the batch is recognised too.

    Their users must have been fetched.
    """
    keys = admission_rules.record_keys(uow.user_keys, requests)
    records, made = uow.batch.load(IDEMPOTENCY_RECORDS, keys), {}
    verdicts: list[Verdict] = []
    for key, pending, request in zip(keys, pendings, requests, strict=True):
        about, record = pending.about, records.get(key)
        payload_hash = admission_rules.payload_hash(request)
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


def _repeat(
    uow: UnitOfWork, record: IdempotencyRecord, about: NotificationMeta, payload_hash: bytes
) -> Verdict | None:
    """The answer to a request whose key has been used. None if the key is free again.

    An operator's cancel frees a key, so that a campaign can be sent afresh, unless its message got
    out or still may.
    """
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
    return admission_rules.repeat(record, payload_hash)


def _check(
    uow: UnitOfWork, pending: PendingNotification, request: Request, key: bytes
) -> Notification | Refusal:
    about, user = pending.about, uow.user(request.user_id)
    # First, since any other reason would begin a history for them.
    if user and user.was_erased_since(about.submitted_ms):
        return Refusal("erased", NotFound("no such user", "userId"))
    guards = uow.dependencies.guards
    # A member of an audience has the version that the whole request was checked against.
    is_checked = about.template_version is not None
    if guards.templates and guards.forbids_template(about.caller, request.template_id):
        problem = f"{about.caller} may not send the template {request.template_id}"
        return Refusal("template_not_allowed", Forbidden(problem))
    try:
        template = uow.controls.template(request.template_id, about.template_version)
    except TemplateUnreadable as error:
        return Refusal("template_unreadable", error)
    if not template:
        return Refusal("unknown_template", Invalid("no such template", "templateId"))
    if not is_checked and (
        refusal := admission_rules.refusal(request, template, user, about.priority, uow.now_ms)
    ):
        return refusal
    if (request.brand or template.is_branded) and not is_checked:
        try:
            branding.pin(uow.controls, about, template, request.brand)
        except TemplateUnreadable as error:
            return Refusal("template_unreadable", error)
        except Invalid as error:
            return Refusal("unknown_brand", error, template.template.ttl)
    if request.attachments and (refusal := attachments.refusal(uow, request, template)):
        return refusal
    # Last, so that only what is accepted is charged.
    quotas = uow.dependencies.quotas
    if about.caller in quotas.rates and not (
        is_checked
        or quotas.allow(about.caller, key, about.submitted_ms, uow.dependencies.group.share)
    ):
        rate = quotas.rates[about.caller]
        return Refusal("over_quota", OverQuota(f"{about.caller} may submit {rate:g} a second"))
    if request.local_time:
        request = admission_rules.in_local_time(request, user, uow.settings.default_timezone)
    admission_rules.accept(pending, request, template)
    if request.audience:
        about.campaign_id = about.campaign_id or about.id
    elif (limit := template.template.limit) and (
        wait_ms := limits.charge(
            uow.batch, uow.user_key(about.user_id), about, parse_limit(limit), pending.start_ms
        )
    ):
        problem = f"The template's limit is {limit} for each recipient"
        return Refusal("recipient_limit", OverQuota(problem, -(-wait_ms // 1000)))
    if campaign_id := about.campaign_id:
        is_to_audience = request.audience is not None
        uow.campaign_counts.accept(campaign_id, about.submitted_ms, is_to_audience=is_to_audience)
    if request.attachments:
        attachments.store(uow, pending, request)
    return Notification(pending, request, template)
