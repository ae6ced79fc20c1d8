"""A valid message of each input type, decoded with some of its fields changed."""

import json

from schemas.engagement import EngagementDecoder
from schemas.requests import decode_request
from schemas.users import decode_update

EVENT = {
    "event_id": "evt_001",
    "event_type": "like",
    "actor_id": "u_actor_456",
    "target_user_id": "u_owner_123",
    "entity_type": "post",
    "entity_id": "post_789",
    "timestamp": "2024-03-15T10:30:00Z",
}
REQUEST = {"idempotencyKey": "k", "templateId": "t", "userId": "u"}


def event(**fields):
    return EngagementDecoder(["like"]).decode(json.dumps(EVENT | fields).encode())


def request(**fields):
    return decode_request(json.dumps(REQUEST | fields).encode())


def update(**fields):
    return decode_update(json.dumps({"type": "profile", "userId": "u"} | fields).encode())
