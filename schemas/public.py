"""The type of each public topic's values, for teams that have only a Kafka client."""

import msgspec

from schemas import topics
from schemas.consent import ConsentEvent
from schemas.dead_letters import DeadLetter
from schemas.engagement import Aggregated, Engagement
from schemas.requests import Request
from schemas.status import StatusEvent
from schemas.users import UserUpdate

VALUE_TYPES: dict[topics.Topic, type] = {
    topics.ENGAGEMENT_EVENTS: Engagement,
    topics.NOTIFICATIONS_TRANSACTIONAL: Request,
    topics.NOTIFICATIONS_MARKETING: Request,
    topics.USER_UPDATES: UserUpdate,
    topics.AGGREGATED_NOTIFICATIONS: Aggregated,
    topics.NOTIFICATION_STATUS: StatusEvent,
    topics.DEAD_LETTERS: DeadLetter,
    topics.CONSENT_EVENTS: ConsentEvent,
}


def json_schemas() -> dict[str, bytes]:
    """By the topic's default name."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        topic.name: msgspec.json.format(msgspec.json.encode(dialect | msgspec.json.schema(kind)))
        + b"\n"
        for topic, kind in VALUE_TYPES.items()
    }
