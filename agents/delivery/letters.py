"""Dead letters for messages that were understood, but could not be delivered."""

import msgspec

from agents.unit_of_work import Desk
from schemas.content import Channel
from schemas.dead_letters import MAX_PAYLOAD_BYTES, DeadLetter, Failure
from schemas.deliveries import About, Delivery
from schemas.requests import Request, request_topic
from schemas.status import Why
from schemas.times import rfc3339
from schemas.topics import CHANNEL_TOPICS, DEAD_LETTERS, Topic
from tables.notifications import Pending


def for_delivery(desk: Desk, delivery: Delivery, why: Why) -> None:
    """Its replay goes to the sender."""
    about, topic = delivery.about, CHANNEL_TOPICS[delivery.channel, delivery.about.priority]
    letter = build(desk, about, topic, why, None if delivery.sensitive else delivery)
    letter.errors = [Failure(rfc3339(at_ms), error) for at_ms, error in delivery.errors]
    letter.channel, letter.provider = delivery.channel, delivery.provider
    send(desk, letter)


def for_request(
    desk: Desk, pending: Pending, request: Request, why: Why, channels: list[Channel] | None = None
) -> None:
    """Its replay goes to the router, for these channels or for all."""
    about, payload = pending.about, None
    if desk.controls.may_keep_variables(request.template_id, about.template_version):
        again = msgspec.structs.replace(request, channels=channels or request.channels)
        payload = msgspec.structs.replace(pending, request=msgspec.json.encode(again))
    letter = build(desk, about, request_topic(about.priority or "transactional"), why, payload)
    letter.channel = channels[0] if channels and len(channels) == 1 else None
    send(desk, letter)


def build(desk: Desk, about: About, topic: Topic, why: str, payload: object) -> DeadLetter:
    """With no `payload`, it cannot be replayed."""
    encoded = msgspec.json.encode(payload) if payload else b""
    # As JSON inside JSON it can at most double, so it may be longer than a raw payload.
    if len(encoded) > 3 * MAX_PAYLOAD_BYTES:
        encoded = b""
    return DeadLetter(
        code="undelivered",
        reason=why,
        topic=desk.batch.layout.names[topic],
        partition=desk.batch.partition,
        offset=None,
        at=rfc3339(desk.now_ms),
        payload=encoded.decode(),
        encoding="utf-8",
        truncated=not encoded,
        errors=[],
        notification_id=about.id or None,
        user_id=about.user_id,
        template_id=about.template_id,
        campaign_id=about.campaign_id,
    )


def send(desk: Desk, letter: DeadLetter) -> None:
    desk.batch.send(DEAD_LETTERS, letter.user_id or "", letter)
