"""Engagement events, the key that groups them, and the notifications that groups emit."""

from collections.abc import Collection, Sequence
from enum import StrEnum
from functools import lru_cache
from typing import Annotated, Any, Literal, Protocol

from msgspec import UNSET, Meta, Raw, Struct, UnsetType, field

from schemas.errors import Invalid
from schemas.inputs import InputDecoder
from schemas.times import Time
from schemas.wire import Id, check_nesting, quoted

MAX_EVENT_BYTES = 64 * 1024


class Engagement(Struct, gc=False, omit_defaults=True):
    """Someone did something to an entity, and a user or an audience should hear of it."""

    event_id: Id
    event_type: Id
    actor_id: Id
    entity_type: Id
    entity_id: Id
    timestamp: Time
    target_user_id: Id = ""
    """Required, unless it has `target_audience`."""
    actor_name: Annotated[str, Meta(max_length=1024)] | None = None
    entity_preview: str | None = None
    action: Literal["add", "remove", "delete_entity"] = "add"
    data: dict[str, Any] | None = None
    target_audience: Id | None = None
    """Each member gets the event as their own. The actor is left out."""
    brand: Id | None = None
    """A group has the brand of the event that began it."""


class EngagementDecoder:
    """The one check that an event passes, whether it comes by Kafka, by HTTP or in a file."""

    def __init__(self, event_types: Collection[str]) -> None:
        self._event_types = frozenset(event_types)
        self._decoder = InputDecoder(Engagement, MAX_EVENT_BYTES)

    def decode(self, raw: bytes) -> Engagement:
        return self.plain(self.decode_all([raw])[0])

    def plain(self, event: Engagement) -> Engagement:
        """Without the producer's own fields."""
        return self._decoder.plain([event])[0]

    def decode_all(self, raws: list[bytes]) -> list[Engagement]:
        events, known = self._decoder.decode_all(raws), self._event_types
        for event in events:
            if event.event_type not in known:
                choices = ", ".join(sorted(known))
                raise Invalid(f"{quoted(event.event_type)} is not one of {choices}", "event_type")
            if event.target_audience:
                if event.target_user_id:
                    raise Invalid("takes the place of target_user_id; give one", "target_audience")
            elif not event.target_user_id:
                raise Invalid("is required", "target_user_id")
            if event.data:
                check_nesting(event.data, "data")
        return events


def _join(*parts: str) -> str:
    return ":".join(part.replace("%", "%25").replace(":", "%3A") for part in parts)


class Subject(Protocol):
    """The fields that identify a group, which both an event and a stored group have."""

    event_type: str
    entity_type: str
    entity_id: str
    target_user_id: str


def record_key(subject: Subject) -> str:
    """The Kafka key, `event_type:entity_id:target_user_id`, which chooses the partition."""
    key = f"{subject.event_type}:{subject.entity_id}:{subject.target_user_id}"
    if "%" in key or key.count(":") != 2:
        return _join(subject.event_type, subject.entity_id, subject.target_user_id)
    return key


def record_keys(subjects: Sequence[Subject]) -> list[str]:
    """The same as `record_key` on each, with one search for characters that need escaping."""
    keys = [f"{s.event_type}:{s.entity_id}:{s.target_user_id}" for s in subjects]
    together = "".join(keys)
    if "%" in together or together.count(":") != 2 * len(keys):
        return list(map(record_key, subjects))
    return keys


@lru_cache(1024)
def id_prefix(entity_type: str) -> str:
    """The prefix, such as `post_`, with which an entity id needs no entity type in its key."""
    return entity_type + "_"


def aggregation_key(subject: Subject) -> str:
    """Names the group, and is the collapse key of its notifications."""
    key = record_key(subject)
    if subject.entity_id.startswith(id_prefix(subject.entity_type)):
        return key
    return f"{key}:{_join(subject.entity_type)}"


def key_parts(key: str) -> list[str]:
    """An aggregation key's event type, entity id, user id and, if it names one, entity type."""
    return [part.replace("%3A", ":").replace("%25", "%") for part in key.split(":")]


def record_key_in(key: str) -> str:
    """The `record_key` of the group that has this aggregation key."""
    parts = key.split(":")
    if len(parts) not in (3, 4) or not all(parts):
        expected = "expected event_type:entity_id:target_user_id, and perhaps :entity_type"
        raise Invalid(expected, "aggregation_key")
    return ":".join(parts[:3])


class Reason(StrEnum):
    FIRST = "first"
    RESUMED = "resumed"
    THRESHOLD_REACHED = "threshold_reached"
    WINDOW_EXPIRED = "window_expired"
    MANUAL = "manual"
    CORRECTED = "corrected"
    WITHDRAWN = "withdrawn"


NOT_NEWS = (Reason.CORRECTED, Reason.WITHDRAWN)


class Params(Struct, gc=False):
    count: int
    others_count: int
    first_actor: str | None
    recent_actors: list[str]
    event_type: str
    entity_type: str
    entity_id: str
    entity_preview: str | None
    data: Raw


class Aggregated(Struct, gc=False):
    """A group's state at one moment. A higher `version` replaces a lower one."""

    template_id: str
    target_user_id: Id
    collapse_key: str
    version: int
    reason: Reason
    params: Params
    actors: dict[str, str] = field(default_factory=dict)
    """By id, the names in `params`, so that a copy can be cleaned when someone is erased."""
    data_by: str | None = None
    """The actor whose event gave `params.data`."""
    late: bool | UnsetType = UNSET
    """Present if its events reached Kafka longer ago than the deadline. It then alerts nobody."""
    actor_data: dict[str, Raw] | UnsetType = UNSET
    """By id, the `data` of the latest event of each of `actors` who has any."""
    news_by: list[str] = field(default_factory=list)
    """The latest few of the people who have added something since the group's last output."""
    brand: Id | UnsetType = UNSET


class Window(Struct):
    """A group's current state. The window's times are null while the group is idle."""

    aggregation_key: str
    count: int
    first_actor: str | None
    recent_actors: list[str]
    window_opened_at: str | None
    window_expires_at: str | None
    first_event_delivered: bool
    last_batch_sent_at: str | None
