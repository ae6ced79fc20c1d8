"""Which of a template's locales a user gets, and whose conventions format the values."""

from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from babel import Locale, UnknownLocaleError, localedata
from babel.core import parse_locale

# The length that BCP 47 asks every implementation to allow.
_MAX_TAG_LENGTH = 35


class Audience(NamedTuple):
    """Babel identifiers: text, unlike a `Locale`, is a quick cache key."""

    text: str
    """The locale that the chosen text is written in. It decides plural forms."""
    user: str
    """Formats numbers, money and dates."""
    counts: str
    """Formats a plural's `#`, which is part of a sentence: "1.000 others" would be misread."""


def normalise(tag: str) -> str:
    return tag.strip().replace("_", "-").lower()


def is_known(tag: str) -> bool:
    """Whether CLDR knows each part of the tag, though it may have no data for the whole."""
    try:
        language, territory, script, *_ = parse_locale(normalise(tag), sep="-")
    except ValueError:
        return False
    names = babel_locale("en")
    return (
        localedata.exists(language)
        and (not territory or territory in names.territories)
        and (not script or script in names.scripts)
    )


@lru_cache(maxsize=1024)
def babel_locale(identifier: str) -> Locale:
    return Locale.parse(identifier)


def choose(available: Collection[str], *wanted: str) -> str:
    """The first of the wanted locales, or of their parents, that is among the normalised tags."""
    matches = (tag for each in wanted for tag in _lineage(each) if tag in available)
    # Any language is better than no message. `min` makes the choice the same on every worker.
    return next(matches, None) or min(available)


def audience(text_tag: str, user_tag: str) -> Audience:
    text = _nearest(text_tag)
    assert text, "a template's locales are checked before its text"
    user = _nearest(user_tag) or text
    return Audience(str(text), str(user), str(user if user.language == text.language else text))


def _prefixes(tag: str) -> list[str]:
    parts = normalise(tag[:_MAX_TAG_LENGTH]).split("-")
    return ["-".join(parts[:length]) for length in range(len(parts), 0, -1)]


def _lineage(tag: str) -> list[str]:
    """Most specific first. CLDR supplies what a tag implies, such as zh-Hant for zh-TW."""
    locale = _nearest(tag)
    implied = _prefixes(str(locale)) if locale else []
    return sorted(_prefixes(tag) + implied, key=lambda each: -each.count("-"))


@lru_cache(maxsize=1024)
def _nearest(tag: str) -> Locale | None:
    for prefix in _prefixes(tag):
        try:
            return Locale.parse(prefix, sep="-")
        except ValueError, UnknownLocaleError:
            continue
    return None
