"""Who counts in a group: each person once, by their latest events, in any order of arrival."""

from bisect import insort
from collections.abc import Iterable
from operator import itemgetter

from tables.groups import Deed, Group, Person

# A redelivery is recognised while it is among the actor's last few events in the group.
DEEDS_KEPT = 8


def record_deed(group: Group, person: Person, deed: Deed, repeats_are_news: bool) -> bool:
    """Apply an event to a person and to their group's totals. False if it was not new."""
    at_ms, mark = deed
    if any(mark == seen for _, seen in person.deeds):
        return False
    if len(person.deeds) == DEEDS_KEPT and at_ms < person.deeds[0][0]:
        return False  # Too old to tell from a redelivery, and later events overrule it.
    insort(person.deeds, deed, key=itemgetter(0))  # On a tie, the later arrival goes last.
    if len(person.deeds) > DEEDS_KEPT:
        person.folded = _standing(person.folded, [person.deeds.pop(0)], repeats_are_news)
    _set_live(
        group, person, _standing(person.folded, person.deeds, repeats_are_news), repeats_are_news
    )
    return True


def discount(group: Group, actor_id: str, person: Person) -> None:
    """Undo all that an erased person did to their group."""
    _set_live(group, person, 0, False)
    if actor_id in group.recent:
        group.recent.remove(actor_id)
    if group.data_by == actor_id:
        group.data = group.data_by = None


def _standing(live: int, deeds: Iterable[Deed], repeats_are_news: bool) -> int:
    for _, mark in deeds:
        adds = mark & 1
        live = max(0, live + (1 if adds else -1)) if repeats_are_news else adds
    return live


def _set_live(group: Group, person: Person, live: int, repeats_are_news: bool) -> None:
    was_counted, is_counted = person.live > 0, live > 0
    if person.round != group.round:
        person.round, person.told, person.news = group.round, was_counted, 0
    if is_counted and person.first_round is None:
        person.first_round = group.round
    if repeats_are_news:
        news = max(0, person.news + live - person.live)
    else:
        news = live if person.first_round == group.round else 0
    group.count += is_counted - was_counted
    group.drift += (is_counted != person.told) - (was_counted != person.told)
    group.news += news - person.news
    person.live, person.news = live, news
