"""What an unsubscribe link may turn back on: only what a link turned off, and only as it was.

A link never expires, and mail is forwarded. So it must not be able to give consent.
"""

from collections.abc import Iterable

from schemas.preferences import Choice
from tables.users import Replaced, Undo, User

_UNDOS_KEPT = 10


def has_opt_in(user: User, category: str) -> bool:
    own = user.choices.get(category)
    return bool(user.categories.get(category) or (own and any(own.channels.values())))


def replaced(user: User, scope: str, categories: Iterable[str]) -> dict[str, Replaced]:
    """What turning these off replaces. A second click keeps what the first one replaced."""
    found = _standing(user, scope)
    for name in categories:
        if user.categories.get(name) is not False or has_opt_in(user, name):
            own = user.choices.get(name)
            found[name] = Replaced(user.categories.get(name), dict(own.channels) if own else {})
    return found


def remember(user: User, scope: str, before: dict[str, Replaced], now_ms: int) -> None:
    """Call it once the link has turned `scope` off. With nothing in `before`, it forgets."""
    undos = [each for each in (user.undos or {}).items() if each[0] != scope]
    if before:
        undos.append((scope, Undo(now_ms, before)))
    user.undos = dict(undos[-_UNDOS_KEPT:]) or None


def restoration(user: User, scope: str) -> dict[str, Choice]:
    """The choices that undo the link's opt-out from `scope`. Empty if it cannot be undone."""
    return {
        name: {"enabled": was.enabled, **was.channels}
        for name, was in _standing(user, scope).items()
    }


def _standing(user: User, scope: str) -> dict[str, Replaced]:
    if not (undo := user.undos and user.undos.get(scope)):
        return {}

    def is_untouched(name: str) -> bool:
        own = user.choices.get(name)
        is_off = user.categories.get(name) is False and not (own and own.channels)
        return is_off and user.stamps.get(f"category:{name}", 0) <= undo.at_ms

    found = {name: was for name, was in undo.before.items() if is_untouched(name)}
    return found if scope in found else {}
