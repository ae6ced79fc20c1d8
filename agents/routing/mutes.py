"""Decides what a user's mutes take out of a group's update."""

from collections.abc import Iterable

from agents.users import consent
from agents.users.erasure import erasure_marker, scrub
from schemas.engagement import Aggregated, Params
from tables.users import User


def silences(user: User, update: Aggregated) -> bool:
    """Whether it is about a muted entity, or all of its news comes from muted actors."""
    params, actors = update.params, update.news_by or update.actors
    if consent.is_muted_entity(user, params.entity_type, params.entity_id):
        return True
    return bool(actors) and all(consent.is_muted_actor(user, each) for each in actors)


def hide_actors(
    user: User,
    params: Params,
    actors: dict[str, str],
    data_by: str | None,
    unnamed: Iterable[str] = (),
) -> str | None:
    """Take the muted out of the names, the count and the data. Returns whose data is left."""
    for actor_id in unnamed:
        if consent.is_muted_actor(user, actor_id):
            actors.setdefault(actor_id, "")
    muted = (each for each in (*actors, data_by) if each and consent.is_muted_actor(user, each))
    return scrub(params, actors, data_by, set(map(erasure_marker, muted)))
