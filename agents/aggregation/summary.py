"""Builds a group's update: its count, and the names of people who are still counted."""

from collections.abc import Container, Iterator
from itertools import chain, islice
from typing import Protocol

from msgspec import UNSET, Raw, UnsetType

from agents.aggregation.windows import RECENT_ACTORS
from agents.templates.characters import display_name
from agents.users.erasure import erasure_marker
from schemas.engagement import NOT_NEWS, Aggregated, Params, Reason, Window, aggregation_key
from schemas.times import rfc3339
from tables.groups import INLINE_PEOPLE, Group, Person, decode_person

_NULL = Raw(b"null")
_SEARCHED_FOR_DATA = 200


class Members(Protocol):
    def find(self, group: Group, actor_id: str) -> Person | None: ...
    def latest(self, group: Group) -> dict[str, Person]: ...
    def everyone(self, group: Group) -> Iterator[tuple[str, Person]]: ...


def notification(
    group: Group, reason: Reason, template: str, members: Members, erased: Container[int]
) -> Aggregated:
    """`erased` are the markers of people who may still be in the group, until it is swept."""
    data, data_by = group.data, group.data_by
    actor_data: dict[str, Raw] | UnsetType = UNSET
    is_alone = group.count == len(group.people) == len(group.recent) == 1 and not group.overflow
    if is_alone and not (group.people_have_data or erased):  # Most outputs, and the same for less.
        (actor_id,) = news_by = group.recent.copy()
        first = display_name(decode_person(group.people[actor_id]).name)
        recent, actors = ([first], {actor_id: first}) if first else ([], {})
    else:
        latest = members.latest(group)
        first, recent, actors = _names(group, latest, members)
        news_by = _news_by(group, latest, members, erased)
        if group.people_have_data:
            actor_data = _actor_data(group, actors, members, erased)
            if not data_by or (erased and erasure_marker(data_by) in erased):
                data, data_by = _other_data(group, latest, members, erased)
    params = Params(
        group.count,
        group.count - 1 if group.count else 0,
        first,
        recent,
        group.event_type,
        group.entity_type,
        group.entity_id,
        group.preview,
        Raw(data) if data else _NULL,
    )
    return Aggregated(
        template,
        group.target_user_id,
        aggregation_key(group),
        group.version,
        reason,
        params,
        actors,
        data_by,
        actor_data=actor_data,
        news_by=[] if reason in NOT_NEWS else news_by,
    )


def window(group: Group, members: Members) -> Window:
    first, recent, _ = _names(group, members.latest(group), members)
    return Window(
        aggregation_key=aggregation_key(group),
        count=group.count,
        first_actor=first,
        recent_actors=recent,
        window_opened_at=rfc3339(group.opened_ms) if group.closes_ms else None,
        window_expires_at=rfc3339(group.closes_ms) if group.closes_ms else None,
        first_event_delivered=group.highest_emitted > 0,
        last_batch_sent_at=rfc3339(group.last_batch_ms) if group.last_batch_ms else None,
    )


def _actor_data(
    group: Group, actors: dict[str, str], members: Members, erased: Container[int]
) -> dict[str, Raw]:
    people = (
        (actor_id, members.find(group, actor_id))
        for actor_id in actors
        if erasure_marker(actor_id) not in erased
    )
    return {actor_id: Raw(person.data) for actor_id, person in people if person and person.data}


def _news_by(
    group: Group, latest: dict[str, Person], members: Members, erased: Container[int]
) -> list[str]:
    """Called once the round that the update reports has ended."""
    found = [
        actor_id
        for actor_id, person in latest.items()
        if group.count == 1 or (person.news and person.round == group.round - 1)
        if not (erased and erasure_marker(actor_id) in erased)
    ]
    if len(found) < RECENT_ACTORS or not RECENT_ACTORS < group.count <= INLINE_PEOPLE:
        return found
    # These may all be muted. A small group's other people are cheap to read.
    earlier = [
        each
        for each, p in islice(members.everyone(group), INLINE_PEOPLE)
        if p.news and p.round == group.round - 1 and each not in found
    ]
    return [each for each in earlier if erasure_marker(each) not in erased] + found


def _other_data(
    group: Group, latest: dict[str, Person], members: Members, erased: Container[int]
) -> tuple[bytes | None, str | None]:
    """The data of someone who is still counted, the latest if possible, and their id."""
    people = chain(reversed(latest.items()), islice(members.everyone(group), _SEARCHED_FOR_DATA))
    for actor_id, person in people if group.count else ():
        if person.live and person.data and erasure_marker(actor_id) not in erased:
            return person.data, actor_id
    return None, None


def _names(
    group: Group, latest: dict[str, Person], members: Members
) -> tuple[str | None, list[str], dict[str, str]]:
    """The earliest name, the latest ones, newest first, and whose they all are.

    Others stand in for those who have left.
    """
    if not group.count:
        return None, [], {}
    if group.count == len(group.people) == len(group.recent) and not group.overflow:
        # So few people that all are shown.
        shown, recent = {}, []
        for actor_id in reversed(latest):
            if name := display_name(latest[actor_id].name):
                shown[actor_id] = name
                recent.append(name)
        return shown.get(next(iter(group.people))), recent, shown
    names = {key: display_name(each.name) for key, each in reversed(latest.items()) if each.live}
    wanted = group.count if group.count < RECENT_ACTORS else RECENT_ACTORS
    counted = (
        (actor_id, display_name(each.name))
        for actor_id, each in members.everyone(group)
        if each.live
    )
    earliest = list(islice(counted, 1 if len(names) == wanted else 2 * RECENT_ACTORS))
    stand_ins = [each for each in reversed(earliest) if each[0] not in names]
    names.update(stand_ins[: wanted - len(names)])
    shown = {actor_id: name for actor_id, name in (*names.items(), *earliest[:1]) if name}
    first = earliest[0][1] if earliest else None
    return first or None, list(filter(None, names.values())), shown
