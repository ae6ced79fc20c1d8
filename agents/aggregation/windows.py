"""When a group emits an update: at its first event, at a threshold and at each window's end."""

from collections.abc import Callable

import msgspec
from xxhash import xxh32_intdigest

from agents.aggregation.counting import record_event
from schemas.engagement import Engagement, Reason
from schemas.settings import BUILT_IN_TYPES, AggregationSettings, EventTypeSettings
from schemas.times import epoch_ms
from tables.groups import ActorEvent, Group, Person, decode_person, encode_person

RECENT_ACTORS = 3
# Enough for an avatar's URL and a snippet. More would make every person costly to store.
MAX_PERSON_DATA_BYTES = 4096


class Policy(msgspec.Struct, frozen=True):
    """The settings of one event type, with every default filled in."""

    window_ms: int
    life_ms: int
    thresholds: frozenset[int]
    template: str
    repeats_are_news: bool
    alerts_per_window: int

    @classmethod
    def of(cls, settings: AggregationSettings, event_type: str) -> Policy:
        own = settings.types.get(event_type, EventTypeSettings())
        return cls(
            window_ms=int(own.window or settings.window),
            life_ms=int(settings.life),
            thresholds=settings.thresholds if own.thresholds is None else own.thresholds,
            template=own.template,
            repeats_are_news=(own.repeat or BUILT_IN_TYPES.get(event_type)) == "notify",
            alerts_per_window=own.alerts_per_window or settings.alerts_per_window,
        )


def new_group(event: Engagement, version: int, policy: Policy, now_ms: int) -> Group:
    return Group(
        event.event_type,
        event.entity_type,
        event.entity_id,
        event.target_user_id,
        now_ms,
        now_ms + policy.life_ms,
        version,
        {},
        [],
        brand=event.brand,
    )


def has_ended(group: Group, policy: Policy, now_ms: int) -> bool:
    # If the life setting has changed, the group's people were kept only for the shorter of the two.
    return now_ms >= group.ends_ms or now_ms >= group.born_ms + policy.life_ms


def fold(
    group: Group,
    events: list[Engagement],
    policy: Policy,
    now_ms: int,
    emit: Callable[[Group, Reason], object],
) -> None:
    """Apply the events, calling `emit` wherever the group is to be shown as it then stands.

    `group.people` must hold each of the events' actors that the group has seen before.
    """
    people, recent = group.people, group.recent
    for event in events:
        actor_id, adds = event.actor_id, event.action == "add"
        at_ms = epoch_ms(event.timestamp)
        if at_ms > now_ms:
            at_ms = now_ms
        actor_event = (at_ms, xxh32_intdigest(event.event_id.encode()) & ~1 | adds)
        if adds and actor_id not in people:  # Nearly every event; `_revisit` would give the same.
            newcomer = Person(event.actor_name, [actor_event], group.round, group.round)
            if event.data:
                _keep_data(group, newcomer, event)
            people[actor_id] = encode_person(newcomer)
            group.count += 1
            group.news += 1
            group.changed_actors += 1
        elif person := _revisit(group, event, actor_event, policy):
            adds = adds and person.live > 0
        else:
            continue

        if adds:
            recent.append(actor_id)
            if len(recent) > RECENT_ACTORS:
                del recent[0]
            if at_ms >= group.latest_ms:
                group.latest_ms = at_ms
                group.preview = event.entity_preview or group.preview
                if event.data:
                    group.data, group.data_by = msgspec.json.encode(event.data), actor_id

        if not group.closes_ms:
            if reason := flush(group, Reason.RESUMED, now_ms):
                _next_window(group, policy, now_ms)
                emit(group, reason)
        elif (
            group.count in policy.thresholds
            and group.count > group.highest_emitted
            and (reason := flush(group, Reason.THRESHOLD_REACHED, now_ms))
        ):
            emit(group, reason)


def _revisit(
    group: Group, event: Engagement, actor_event: ActorEvent, policy: Policy
) -> Person | None:
    """Apply a removal, or an event of someone already known. None if it was a redelivery."""
    actor_id, adds = event.actor_id, event.action == "add"
    known = group.people.get(actor_id)
    person = decode_person(known) if known else Person(None, [], group.round, None, live=0, news=0)
    if not record_event(group, person, actor_event, policy.repeats_are_news):
        return None
    is_latest = person.actor_events[-1] == actor_event
    if event.actor_name and (is_latest or not person.name):
        person.name = event.actor_name
    if actor_id in group.recent and (adds or not person.live):
        group.recent.remove(actor_id)
    if is_latest and not adds:  # It may be the very event whose data was kept.
        person.data = None
        if group.data_by == actor_id:
            group.data = group.data_by = None
    elif is_latest and event.data:
        _keep_data(group, person, event)
    group.people[actor_id] = encode_person(person)
    return person


def _keep_data(group: Group, person: Person, event: Engagement) -> None:
    data = msgspec.json.encode(event.data)
    person.data = data if len(data) <= MAX_PERSON_DATA_BYTES else None
    group.people_have_data = True


def close_window(group: Group, policy: Policy, now_ms: int) -> Reason | None:
    """Emit what the window holds and open the next. If it holds nothing, the group goes idle."""
    reason = flush(group, Reason.WINDOW_EXPIRED, now_ms)
    if reason:
        _next_window(group, policy, now_ms)
    else:
        group.round += 1
        group.opened_ms = group.closes_ms = 0
    return reason


def flush(group: Group, occasion: Reason, now_ms: int) -> Reason | None:
    """If the group has changed since its last output, start a new round and say why."""
    if not (group.news or group.changed_actors):
        return None
    if not group.highest_emitted:
        reason = Reason.FIRST
    else:
        reason = occasion if group.news else Reason.CORRECTED if group.count else Reason.WITHDRAWN
        group.last_batch_ms = now_ms
    group.round += 1
    group.news = group.changed_actors = 0
    if group.count > group.highest_emitted:
        group.highest_emitted = group.count
    _next_version(group, now_ms)
    return reason


def correct(group: Group, now_ms: int) -> Reason | None:
    """Emit a correction at once for an erasure. Any news still waits for its window."""
    if not group.highest_emitted:
        return None
    if group.news:
        # This update names the newcomers, so it matters if they leave again.
        group.changed_actors += 1
    if group.news or not (reason := flush(group, Reason.CORRECTED, now_ms)):
        _next_version(group, now_ms)
        reason = Reason.CORRECTED if group.count else Reason.WITHDRAWN
    if not group.count:
        group.opened_ms = group.closes_ms = 0
    return reason


def withdraw(group: Group, now_ms: int) -> Reason | None:
    """Empty the group of a deleted entity."""
    group.count = 0
    group.preview = group.data = group.data_by = None
    _next_version(group, now_ms)
    return Reason.WITHDRAWN if group.highest_emitted else None


def _next_window(group: Group, policy: Policy, now_ms: int) -> None:
    if group.count and not has_ended(group, policy, now_ms):
        closes_ms = now_ms + policy.window_ms
        group.opened_ms = now_ms
        group.closes_ms = closes_ms if closes_ms < group.ends_ms else group.ends_ms
    else:  # Nothing is on show, so whoever comes next should not have to wait.
        group.opened_ms = group.closes_ms = 0


def _next_version(group: Group, now_ms: int) -> None:
    # Following the clock keeps versions rising after a group's state has expired.
    group.version = now_ms if now_ms > group.version else group.version + 1
