"""What a user may choose about channels, categories and mutes, checked and in one spelling."""

from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct, field

from schemas.content import CHANNEL_NAMES
from schemas.errors import Invalid, TooLarge, is_plain_word
from schemas.times import DAY_MS, Duration

MAX_CATEGORIES = 500
"""In one update, not counting those that only opt out."""
MAX_DIGEST = Duration(30 * DAY_MS)

if TYPE_CHECKING:
    ChoiceKey = str
else:
    ChoiceKey = Literal[(*CHANNEL_NAMES, "enabled", "digest")]
CategoryName = Annotated[str, Meta(min_length=1, max_length=128)]
Choice = bool | dict[ChoiceKey, bool | str | None] | None
"""For one category: on or off, or by channel and with a `digest`. `null` returns to the default.

In an object, `enabled` says what the boolean would, and the channels are exceptions to it.
"""
# An entity's type and its id.
MutedName = Annotated[str, Meta(min_length=1, max_length=513)]

NO = ("false", "0", "no", "off")
_YES = ("true", "1", "yes", "on")


class Muted(Struct, omit_defaults=True):
    """`true` mutes, and `false` or `null` unmutes. An entity is written `TYPE:ID`."""

    actors: dict[MutedName, bool | None] = field(default_factory=dict)
    entities: dict[MutedName, bool | None] = field(default_factory=dict)


def category_name(written: str) -> str:
    """The name in lower case, so that an opt-out from `Offers` stops the category `offers`."""
    return written.strip().lower()


def clean_categories(written: dict[str, Choice]) -> dict[str, Choice]:
    cleaned: dict[str, Choice] = {}
    for spelling, choice in written.items():
        name = category_name(spelling)
        if isinstance(choice, dict):
            choice = {key: _clean_entry(name, key, value) for key, value in choice.items()}
        # Of two spellings of one name, the opt-out stands.
        if not (name in cleaned and opt_outs_in(cleaned[name]) is not None and choice is not False):
            cleaned[name] = choice
    if len(cleaned) > MAX_CATEGORIES:
        others = sum(each is None or opt_outs_in(each) != each for each in cleaned.values())
        if others > MAX_CATEGORIES:
            raise TooLarge(f"an update can set at most {MAX_CATEGORIES}", "categories")
    return cleaned


def opt_outs_in(choice: Choice) -> Choice:
    """The part of a choice that turns something off, or None."""
    if isinstance(choice, dict):
        return {key: value for key, value in choice.items() if value is False} or None
    return False if choice is False else None


def check_muted(muted: Muted) -> None:
    if not all(all(name.partition(":")) for name in muted.entities):
        raise Invalid("each must be written TYPE:ID, as in post:post_9", "muted.entities")


def _clean_entry(category: str, key: str, value: bool | str | None) -> bool | str | None:
    if value is None:
        return None
    word = str(value).strip().lower()
    path = f"categories.{category if is_plain_word(category) else '[...]'}.{key}"
    if key == "digest":
        return _clean_digest(word, path)
    if word not in (*_YES, *NO):
        raise Invalid("must be true, false or null", path)
    return word in _YES


def _clean_digest(word: str, path: str) -> str:
    if word in ("daily", "weekly"):
        return word
    if word in NO:
        return "off"
    try:
        length = Duration.parse(word)
    except ValueError:
        raise Invalid("must be daily, weekly, off or a duration such as 2h", path) from None
    if length > MAX_DIGEST:
        raise TooLarge(f"is over the limit of {MAX_DIGEST}", path)
    return str(length)
