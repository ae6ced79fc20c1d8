"""Merges a profile's `data` by key. For each key the latest update wins, and `null` removes it."""

from typing import Any

import msgspec

from agents.users.ordering import ChangeTime, forget_oldest, named
from schemas.errors import Invalid, TooLarge
from schemas.users import MAX_DATA_BYTES, MAX_DATA_KEYS
from tables.users import User

_KEY = "data:"


def merge(user: User, given: dict[str, Any], when: ChangeTime, *, clears: bool) -> Invalid | None:
    """If the result would be too large, only its removals are applied."""
    stamps, cleared_ms = user.stamps, user.stamps.get("data", 0)
    if not when.overrules(cleared_ms):
        return None
    if clears:
        stamps["data"] = when.at_ms
        for name in named(stamps, _KEY):
            if when.overrules(stamps[name]):
                user.data.pop(name.removeprefix(_KEY), None)
                del stamps[name]
    latest = {k: v for k, v in given.items() if when.overrules(stamps.get(_KEY + k, 0))}
    removed = [key for key, value in latest.items() if value is None]
    for key in removed:
        del latest[key]
        user.data.pop(key, None)
        stamps[_KEY + key] = when.at_ms
    if removed:
        gone = [name for name in named(stamps, _KEY) if name.removeprefix(_KEY) not in user.data]
        forget_oldest(stamps, gone, MAX_DATA_KEYS)
    merged = user.data | latest
    if len(merged) > MAX_DATA_KEYS or len(msgspec.json.encode(merged)) > MAX_DATA_BYTES:
        limits = f"{MAX_DATA_KEYS} keys and {MAX_DATA_BYTES:,} bytes"
        return TooLarge(f"a user can have at most {limits}", "data")
    user.data = merged
    stamps |= {_KEY + key: when.at_ms for key in latest}
    return None
