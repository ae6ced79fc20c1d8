"""Takes erased people out of what others are shown."""

from collections.abc import Container, Iterable

from msgspec import Raw

from schemas.engagement import Params
from schemas.times import DAY_MS
from tables.erasures import erasure_marker as erasure_marker

# Longer than any topic keeps an event, so that none can bring the person back.
MARKER_LIFE_MS = 30 * DAY_MS


def names_any(actors: Iterable[str], data_by: str | None, erased: Container[int]) -> bool:
    return any(each and erasure_marker(each) in erased for each in (*actors, data_by))


def scrub(
    params: Params, actors: dict[str, str], data_by: str | None, erased: Container[int]
) -> str | None:
    """Remove the erased among the named `actors`, and any `data` of theirs.

    Returns whose data is left.
    """
    gone = [actor_id for actor_id in actors if erasure_marker(actor_id) in erased]
    for actor_id in gone:
        name = actors.pop(actor_id)
        if name in params.recent_actors:
            params.recent_actors.remove(name)
        if params.first_actor == name and name not in actors.values():
            params.first_actor = params.recent_actors[-1] if params.recent_actors else None
        params.count = max(0, params.count - 1)
        params.others_count = max(0, params.count - 1)
    if data_by and erasure_marker(data_by) in erased:
        params.data = Raw(b"null")
        return None
    return data_by
