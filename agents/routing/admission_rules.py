"""Decides whether a request is accepted, repeats an earlier one, or is refused."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta, timezone
from hashlib import blake2b
from operator import attrgetter
from typing import NamedTuple
from zoneinfo import ZoneInfo

import msgspec
from xxhash import xxh3_64_digest

from agents.routing.recipients import is_direct
from agents.templates import CompiledTemplate
from agents.users import profiles
from schemas.content import Priority
from schemas.errors import BelfryError, Conflict, Invalid, NotFound
from schemas.requests import MAX_TTL_SECONDS, Request
from schemas.status import Why
from schemas.times import SECOND_MS, epoch_ms
from tables.notifications import IdempotencyRecord, PendingNotification
from tables.users import User

_EARLIEST_ZONE = timezone(timedelta(hours=14))
_canonical = msgspec.json.Encoder(order="sorted").encode
_to_json = msgspec.json.Encoder().encode
_scope = attrgetter("caller", "user_id", "idempotency_key")


class Refusal(NamedTuple):
    why: Why
    error: BelfryError
    ttl_ms: int | None = None
    """The template's, where that is known."""

    @property
    def may_be_early(self) -> bool:
        """Whether the template or user that it lacks might be on its way, by another topic."""
        return self.why in ("unknown_template", "unknown_user", "unknown_brand")


def record_keys(user_keys: Mapping[str, bytes], requests: Sequence[Request]) -> list[bytes]:
    """An idempotency key belongs to one caller and one user."""
    return [
        user_keys[request.user_id][:4] + blake2b(scoped, digest_size=14).digest()
        for request, scoped in zip(requests, map(_to_json, map(_scope, requests)), strict=True)
    ]


def payload_hash(request: Request) -> bytes:
    schedule_ms = request.schedule_at and epoch_ms(request.schedule_at)
    what: tuple[object, ...] = (
        request.template_id,
        request.variables,
        request.channels,
        request.to,
    )
    if request.except_ or request.local_time:
        what = (*what, request.except_, request.local_time)
    if request.audience:  # Its reply names its campaign.
        what = (*what, request.campaign_id)
    if request.brand or request.attachments:
        what = (*what, request.brand, request.attachments or None)
    return xxh3_64_digest(_canonical((what, schedule_ms, request.ttl_seconds)))


def repeat(record: IdempotencyRecord, hashed_payload: bytes) -> str | Refusal:
    """The answer to a request whose key is in use: the first one's id, if it asks the same."""
    if record.payload_hash == hashed_payload:
        return record.notification_id
    problem = f"was used for {record.notification_id}, which had another payload"
    return Refusal("idempotency_conflict", Conflict(problem, "idempotencyKey"))


def refusal(
    request: Request,
    template: CompiledTemplate,
    user: User | None,
    topic_priority: Priority | None,
    now_ms: int,
) -> Refusal | None:
    """Why this template cannot be sent to this user as the request asks."""
    priority = template.template.priority
    if priority == "social":
        return Refusal("wrong_priority", Invalid("is for engagement events", "templateId"))
    if (request.priority or priority) != priority or (topic_priority or priority) != priority:
        return Refusal("wrong_priority", Invalid(f"the template is {priority}", "priority"))
    for channel in request.channels or ():
        if channel not in template.channels_with_content:
            problem = f"the template has no {channel} content"
            return Refusal("invalid_request", Invalid(problem, "channels"))
        if template.template.steps and channel not in template.channels:
            return Refusal("invalid_request", Invalid(f"no step has {channel}", "channels"))
    try:
        template.variables.check(request.variables)
    except Invalid as error:
        return Refusal("invalid_variables", error)
    if not (user or request.audience or is_direct(request.to)):
        return Refusal("unknown_user", NotFound("no such user", "userId"), template.template.ttl)
    if request.schedule_at and epoch_ms(request.schedule_at) > now_ms + MAX_TTL_SECONDS * SECOND_MS:
        return Refusal("invalid_request", Invalid("is over a year away", "scheduleAt"))
    return None


def in_local_time(request: Request, user: User | None, default_zone: str) -> Request:
    """Give its `scheduleAt` the recipient's zone. An audience's is the first to reach that time."""
    assert isinstance(request.schedule_at, datetime)
    name = (request.to and request.to.timezone) or (user and profiles.zone_of(user)) or default_zone
    zone = _EARLIEST_ZONE if request.audience else ZoneInfo(name)
    return msgspec.structs.replace(request, schedule_at=request.schedule_at.replace(tzinfo=zone))


def accept(pending: PendingNotification, request: Request, template: CompiledTemplate) -> None:
    """Fix the notification's template version, and the times that it runs from and expires at."""
    about, definition = pending.about, template.template
    about.template_version, about.priority = template.version, definition.priority
    about.category = template.category
    start_ms = about.submitted_ms
    # Some languages write an unset time as the year 1 or as 1970.
    if request.schedule_at and (schedule_ms := epoch_ms(request.schedule_at)) > 0:
        start_ms = schedule_ms
    pending.start_ms = max(pending.start_ms, start_ms, about.submitted_ms)
    if ttl_ms := request.ttl_seconds * SECOND_MS if request.ttl_seconds else definition.ttl:
        # Each member's runs from their own time.
        pending.expires_ms = 0 if request.audience and request.local_time else start_ms + ttl_ms
