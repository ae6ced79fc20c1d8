"""Adds and removes the URLs that a user's webhooks and chat messages go to."""

from agents.users.ordering import note_removal
from schemas.endpoints import endpoint_id
from schemas.errors import Invalid, TooLarge
from tables.users import Endpoint, User

MAX_ENDPOINTS = 10
_REMOVALS_REMEMBERED = 20
_REMOVED = "endpoint-gone:"


def add(user: User, new: Endpoint) -> Invalid | None:
    """The same URL again replaces its secret and its provider."""
    old = next((each for each in user.endpoints if each.url == new.url), None)
    if new.at_ms < (old.at_ms if old else user.stamps.get(_REMOVED + endpoint_id(new.url), 0)):
        return None
    if old:
        user.endpoints[user.endpoints.index(old)] = new
    elif len(user.endpoints) < MAX_ENDPOINTS:
        user.endpoints.append(new)
    else:
        return TooLarge(f"a user can have at most {MAX_ENDPOINTS} endpoints", "url")
    return None


def remove(user: User, removed_id: str, at_ms: int) -> None:
    """Remove the one with this `endpoint_id`, unless it has been added again since `at_ms`."""
    user.endpoints = [
        each for each in user.endpoints if each.at_ms > at_ms or endpoint_id(each.url) != removed_id
    ]
    note_removal(user.stamps, _REMOVED, removed_id, at_ms, _REMOVALS_REMEMBERED)
