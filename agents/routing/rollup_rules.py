"""Decides when a user has had enough alerts of one type, and what their rollup then says."""

from collections.abc import Iterable

import msgspec
from xxhash import xxh32_intdigest

from agents.aggregation.windows import Policy
from schemas.engagement import Params
from schemas.times import MINUTE_MS, SECOND_MS
from tables.notifications import AlertWindow

# Past this many, a group that alerts twice in one window is counted twice.
MAX_GROUPS_REMEMBERED = 1000
# A rollup says only whether there was one person or more. One spare allows for an erasure.
_PEOPLE_REMEMBERED = 3
# The first lets a burst finish, so that one push has its total. Phones allow few silent pushes,
# so after the second the count is corrected only at the window's end.
_PUSH_DELAYS_MS = (3 * SECOND_MS, MINUTE_MS)


def count_alert(
    windows: dict[str, AlertWindow],
    name: str,
    params: Params,
    actors: Iterable[str],
    policy: Policy,
    now_ms: int,
) -> AlertWindow:
    """Add an alert to the user's window of this name, which it opens if none is open."""
    window = windows.get(name)
    if not window or window.ends_ms <= now_ms:
        for ended in [each for each in windows if windows[each].ends_ms <= now_ms]:
            del windows[ended]
        window = windows[name] = AlertWindow(now_ms + policy.window_ms, params.entity_type)
    window.alerts += 1
    if window.entity_type != params.entity_type:
        window.entity_type = ""
    group = xxh32_intdigest(f"{params.entity_type}:{params.entity_id}".encode())
    if group not in window.groups:
        window.entities += 1
        if len(window.groups) < MAX_GROUPS_REMEMBERED:
            window.groups.append(group)
    if len(window.people) < _PEOPLE_REMEMBERED:
        people = [xxh32_intdigest(each.encode()) for each in actors] or [group]
        window.people = list(dict.fromkeys((*window.people, *people)))[:_PEOPLE_REMEMBERED]
    return window


def next_push_ms(window: AlertWindow, now_ms: int) -> int | None:
    """Book the push that will show the new total. None if one is on its way already."""
    if window.push_ms > now_ms:
        return None
    delays_ms = _PUSH_DELAYS_MS[window.pushes :]
    window.push_ms = min(now_ms + delays_ms[0], window.ends_ms) if delays_ms else window.ends_ms
    window.pushes += 1
    return window.push_ms


def summary(window: AlertWindow, latest: Params) -> Params:
    """The rollup's variables. It names the latest actor, and `data.entities` is its total."""
    count, names = max(len(window.people), min(latest.count, 2)), latest.recent_actors[:1]
    data = msgspec.Raw(msgspec.json.encode({"entities": window.entities}))
    first = names[0] if names else None
    return Params(
        count, count - 1, first, names, latest.event_type, window.entity_type, "", None, data
    )
