"""Dead letters for messages that were understood, but could not be delivered."""

import msgspec

from agents.channels import queue_of
from agents.delivery import attachments
from agents.unit_of_work import UnitOfWork
from schemas.content import ChannelName
from schemas.dead_letters import MAX_PAYLOAD_BYTES, DeadLetter, Failure
from schemas.deliveries import Delivery, NotificationMeta
from schemas.endpoints import endpoint_id
from schemas.requests import Request, request_topic
from schemas.status import Why
from schemas.times import rfc3339
from schemas.topics import DEAD_LETTERS, Topic
from tables.attachments import ATTACHMENTS
from tables.notifications import PendingNotification


def for_delivery(uow: UnitOfWork, delivery: Delivery, why: Why) -> None:
    """Write a delivery's dead letter. Its replay goes to the sender."""
    payload = None if delivery.sensitive else delivery
    if payload and delivery.platform == "web":  # Its token is a URL, and `recheck` finds it again.
        payload = msgspec.structs.replace(delivery, address=endpoint_id(delivery.address))
    letter = build(uow, delivery.about, queue_of(delivery), why, payload)
    letter.errors = [Failure(rfc3339(at_ms), error) for at_ms, error in delivery.errors]
    letter.channel, letter.provider = delivery.channel, delivery.provider
    send(uow, letter)


def for_request(
    uow: UnitOfWork,
    pending: PendingNotification,
    request: Request,
    why: Why,
    channels: list[ChannelName] | None = None,
) -> None:
    """Write a request's dead letter. Its replay is routed to these channels, or to all."""
    about, payload = pending.about, None
    if request.attachments and uow.batch.has(ATTACHMENTS):  # It was never admitted.
        attachments.store(uow, pending, request)
    may_keep = uow.controls.may_keep_variables(request.template_id, about.template_version)
    if may_keep and not request.attachments:
        again = msgspec.structs.replace(request, channels=channels or request.channels)
        payload = msgspec.structs.replace(pending, request=msgspec.json.encode(again))
    letter = build(uow, about, request_topic(about.priority or "transactional"), why, payload)
    letter.channel = channels[0] if channels and len(channels) == 1 else None
    send(uow, letter)


def build(
    uow: UnitOfWork, about: NotificationMeta, topic: Topic, why: str, payload: object
) -> DeadLetter:
    """With no `payload`, it cannot be replayed."""
    encoded = msgspec.json.encode(payload) if payload else b""
    # As JSON inside JSON it can at most double, so it may be longer than a raw payload.
    if len(encoded) > 3 * MAX_PAYLOAD_BYTES:
        encoded = b""
    return DeadLetter(
        code="undelivered",
        reason=why,
        topic=topic.name_in(uow.dependencies.settings),
        partition=uow.batch.partition,
        offset=None,
        at=rfc3339(uow.now_ms),
        payload=encoded.decode(),
        encoding="utf-8",
        truncated=not encoded,
        errors=[],
        notification_id=about.id or None,
        user_id=about.user_id,
        template_id=about.template_id,
        campaign_id=about.campaign_id,
    )


def send(uow: UnitOfWork, letter: DeadLetter) -> None:
    uow.batch.send(DEAD_LETTERS, letter.user_id or "", letter)
