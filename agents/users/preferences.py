"""How updates change a user's choices of channels and categories, and their mutes.

A category's boolean replaces the older choices for its channels, and newer ones are exceptions to
it. Each has its own stamp, so the same updates give the same result in any order.
"""

from collections.abc import Callable, Container, Iterator
from functools import cache

from msgspec import UNSET

from agents.users.ordering import ChangeTime, forget_oldest, named
from schemas.addresses import fingerprint
from schemas.content import ChannelName
from schemas.errors import Invalid, TooLarge
from schemas.preferences import Choice, Muted, opt_outs_in
from schemas.users import Preferences, QuietHours
from tables.users import CategoryChoice, User

MAX_USER_CATEGORIES = MAX_MUTES = 1000
# With the counts, this keeps a user within one Kafka record, however long the names are.
MAX_CATEGORY_BYTES, MAX_MUTE_BYTES = 24 * 1024, 48 * 1024
_REMOVALS_REMEMBERED = 100


def set_channels(user: User, channels: dict[ChannelName, bool], when: ChangeTime) -> None:
    for channel, allowed in channels.items():
        name, undoes = f"channel:{channel}", allowed and user.channels.get(channel) is False
        if when.overrules(user.stamps.get(name, 0), undoes_opt_out=undoes):
            user.channels[channel], user.stamps[name] = allowed, when.at_ms


def set_categories(
    user: User,
    categories: dict[str, Choice],
    when: ChangeTime,
    in_use: Callable[[], Container[str]],
) -> Invalid | None:
    """Apply each choice that there is room for, and return an error if any had none.

    Opt-outs have twice the room. One from a category that is `in_use` is never refused.
    """
    names = user.categories.keys() | user.choices.keys()
    size, refusal = sum(len(name.encode()) for name in names), None
    used = cache(in_use)
    for name, choice in categories.items():
        if name not in names and choice is not None:
            grown = size + len(name.encode())
            fullness = max((len(names) + 1) / MAX_USER_CATEGORIES, grown / MAX_CATEGORY_BYTES)
            if fullness > 1:
                wanted, choice = choice, opt_outs_in(choice)
                if fullness > 2 and name not in used():
                    choice = None
                if choice != wanted:
                    refusal = _too_many(MAX_USER_CATEGORIES, MAX_CATEGORY_BYTES, "categories")
                if choice is None:
                    continue
            names.add(name)
            size = grown
        _set_category(user, name, choice, when)
    _forget_resets(user)
    return refusal


def set_mutes(user: User, muted: Muted, when: ChangeTime) -> Invalid | None:
    """Unmutes go first, so that they make room."""
    refusal = None
    for kind, held, wanted in (
        ("actors", user.muted_actors, muted.actors),
        ("entities", user.muted_entities, muted.entities),
    ):
        for name in (name for name, is_muted in wanted.items() if not is_muted):
            if when.overrules(held.get(name, 0), undoes_opt_out=True):
                held.pop(name, None)
                stamp = _unmuted(kind, name)
                user.stamps[stamp] = max(when.at_ms, user.stamps.get(stamp, 0))
        size = sum(len(name.encode()) for name in held)
        for name in (name for name, is_muted in wanted.items() if is_muted):
            if not when.overrules(held.get(name) or user.stamps.get(_unmuted(kind, name), 0)):
                continue
            if name not in held:
                if len(held) >= MAX_MUTES or size + len(name.encode()) > MAX_MUTE_BYTES:
                    refusal = _too_many(MAX_MUTES, MAX_MUTE_BYTES, f"muted.{kind}")
                    continue
                size += len(name.encode())
            held[name] = when.at_ms
    forget_oldest(user.stamps, named(user.stamps, "unmuted:"), _REMOVALS_REMEMBERED)
    return refusal


def preferences_of(user: User) -> Preferences:
    """As an update would give them, so that they can be put back."""
    hours = QuietHours(user.quiet.start, user.quiet.end, user.quiet.zone) if user.quiet else None
    chosen = ((name, choice_of(user, name)) for name in user.categories | user.choices)
    muted = Muted(dict.fromkeys(user.muted_actors, True), dict.fromkeys(user.muted_entities, True))
    return Preferences(
        user.channels,
        {name: choice for name, choice in chosen if choice is not None},
        hours,
        muted if muted.actors or muted.entities else UNSET,
    )


def choice_of(user: User, category: str) -> Choice:
    whole, own = user.categories.get(category), user.choices.get(category)
    if not (own and (own.channels or own.digest)):
        return whole
    entries = {"enabled": whole, **own.channels, "digest": own.digest}
    return {key: value for key, value in entries.items() if value is not None}


def _set_category(user: User, name: str, choice: Choice, when: ChangeTime) -> None:
    entries = dict(_entries(choice))
    own, stamp = user.choices.get(name) or CategoryChoice(), f"category:{name}"
    whole_ms, is_off = user.stamps.get(stamp, 0), user.categories.get(name) is False
    if "enabled" in entries:
        whole = entries.pop("enabled")
        if when.overrules(whole_ms, undoes_opt_out=is_off and whole is not False):
            user.categories.pop(name, None)
            if whole is not None:
                user.categories[name] = bool(whole)
            whole_ms = user.stamps[stamp] = when.at_ms
            is_off = False  # Whatever else this choice holds is an exception to it.
            for channel in [key for key in own.stamps if key != "digest"]:
                undoes = own.channels.get(channel) is False and whole is not False
                if when.overrules(own.stamps[channel], undoes_opt_out=undoes):
                    own.channels.pop(channel, None)
                    del own.stamps[channel]
    for key, value in entries.items():
        own_ms = own.stamps.get(key, 0)
        if key == "digest":
            if when.overrules(own_ms):
                own.digest, own.stamps[key] = str(value) if value else None, when.at_ms
        elif when.overrules(whole_ms, undoes_opt_out=is_off and value is True) and when.overrules(
            own_ms, undoes_opt_out=own.channels.get(key) is False
        ):
            own.channels.pop(key, None)
            own.stamps[key] = when.at_ms
            if value is not None:
                own.channels[key] = bool(value)
    if own.stamps:
        user.choices[name] = own
    else:
        user.choices.pop(name, None)


def _entries(choice: Choice) -> Iterator[tuple[str, bool | str | None]]:
    if isinstance(choice, dict):
        yield from choice.items()
    else:
        yield "enabled", choice
        if choice is None:
            yield "digest", None


def _forget_resets(user: User) -> None:
    """Bound what is kept of the categories that are back at their defaults."""
    reset = {
        name: max(own.stamps.values())
        for name, own in user.choices.items()
        if not (own.channels or own.digest or name in user.categories)
    }
    for stamp in named(user.stamps, "category:"):
        name = stamp.removeprefix("category:")
        if name not in user.categories and name not in user.choices:
            reset[name] = user.stamps[stamp]
    for name in sorted(reset, key=reset.__getitem__)[:-_REMOVALS_REMEMBERED]:
        user.choices.pop(name, None)
        user.stamps.pop(f"category:{name}", None)


def _unmuted(kind: str, name: str) -> str:
    return f"unmuted:{fingerprint(f'{kind} {name}')[:8].hex()}"


def _too_many(most: int, most_bytes: int, field: str) -> Invalid:
    return TooLarge(
        f"a user can have at most {most:,}, with {most_bytes >> 10} KiB of names", field
    )
