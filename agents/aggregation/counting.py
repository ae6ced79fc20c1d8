"""Who counts in a group: each person once, by their latest events, in any order of arrival."""

from bisect import insort
from collections.abc import Iterable
from operator import itemgetter

from tables.groups import ActorEvent, Group, Person

# A redelivery is recognised while it is among the actor's last few events in the group.
ACTOR_EVENTS_KEPT = 8


def record_event(
    group: Group, person: Person, actor_event: ActorEvent, repeats_are_news: bool
) -> bool:
    """Apply an event to a person and to their group's totals. False if it was not new."""
    at_ms, mark = actor_event
    if any(mark == seen for _, seen in person.actor_events):
        return False
    if len(person.actor_events) == ACTOR_EVENTS_KEPT and at_ms < person.actor_events[0][0]:
        return False  # Too old to tell from a redelivery, and later events overrule it.
    # On a tie, the later arrival goes last.
    insort(person.actor_events, actor_event, key=itemgetter(0))
    if len(person.actor_events) > ACTOR_EVENTS_KEPT:
        person.folded = _live_events(person.folded, [person.actor_events.pop(0)], repeats_are_news)
    _set_live(
        group,
        person,
        _live_events(person.folded, person.actor_events, repeats_are_news),
        repeats_are_news,
    )
    return True


def discount(group: Group, actor_id: str, person: Person) -> None:
    """Undo all that an erased person did to their group."""
    _set_live(group, person, 0, False)
    if actor_id in group.recent:
        group.recent.remove(actor_id)
    if group.data_by == actor_id:
        group.data = group.data_by = None


def _live_events(live: int, actor_events: Iterable[ActorEvent], repeats_are_news: bool) -> int:
    for _, mark in actor_events:
        adds = mark & 1
        live = max(0, live + (1 if adds else -1)) if repeats_are_news else adds
    return live


def _set_live(group: Group, person: Person, live: int, repeats_are_news: bool) -> None:
    """Set how many of the person's events stand, and keep the group's totals true.

    A round is the time between two of the group's updates. Over all of its people:

    - `group.count` is how many have `live` above zero.
    - `group.changed_actors` is how many are counted now and were not as the round began
      (`counted_at_last_emit`), or the reverse.
    - `group.news` is the sum of their `news`: this round's standing events that are worth an alert.

    A person's `news` and `counted_at_last_emit` hold only for their `round`. They are reset here
    when that is over, so that a new round need not touch everyone.
    """
    was_counted, is_counted = person.live > 0, live > 0
    if person.round != group.round:
        person.round, person.counted_at_last_emit, person.news = group.round, was_counted, 0
    if is_counted and person.first_round is None:
        person.first_round = group.round
    if repeats_are_news:
        news = max(0, person.news + live - person.live)
    else:
        news = live if person.first_round == group.round else 0
    group.count += is_counted - was_counted
    group.changed_actors += (is_counted != person.counted_at_last_emit) - (
        was_counted != person.counted_at_last_emit
    )
    group.news += news - person.news
    person.live, person.news = live, news
