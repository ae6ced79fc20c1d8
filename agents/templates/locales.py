"""Chooses which of a template's locales a user gets, and the locale that formats values."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from babel import Locale, UnknownLocaleError, localedata
from babel.core import get_global, parse_locale

from schemas.templates import TemplateFault

UNKNOWN_LOCALE = "is not a known locale, such as en, pt-BR or zh-Hant"
# The length that BCP 47 asks every implementation to allow.
_MAX_TAG_LENGTH = 35
# CLDR gives no likely country for these groups of countries.
_USUAL_MEMBER = {"en_001": "en_GB", "es_419": "es_MX"}


class Audience(NamedTuple):
    """The locales of one rendering, as Babel identifiers, which are quick cache keys."""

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


def tag_faults(tags: Iterable[str], default: str | None) -> dict[str, TemplateFault]:
    """By field, what is wrong with a document's locales and its `default_locale`."""
    problems, seen = {}, dict[str, str]()
    for tag in tags:
        if (earlier := seen.setdefault(normalise(tag), tag)) != tag:
            problems[f"locales.{tag}"] = f"is the same locale as {earlier}"
        elif not is_known(tag):
            problems[f"locales.{tag}"] = UNKNOWN_LOCALE
    if default and normalise(default) not in seen:
        problems["default_locale"] = "is not one of its locales"
    return {field: TemplateFault(problem, field) for field, problem in problems.items()}


@lru_cache(maxsize=1024)
def babel_locale(identifier: str) -> Locale:
    return Locale.parse(identifier)


def choose(available: Collection[str], *wanted: str) -> str:
    """Of the normalised tags, the best for the first wanted locale that has one."""
    matches = (tag for each in wanted if (tag := _best_match(available, each)))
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


def _best_match(available: Collection[str], wanted: str) -> str | None:
    """The tag itself, or the nearest in its language and script, or else its bare language."""
    prefixes = [tag for tag in _prefixes(wanted) if tag in available]
    ancestors = _ancestors(wanted)
    related = [tag for tag in available if not set(ancestors).isdisjoint(_ancestors(tag))]

    def distance(tag: str) -> tuple[object, ...]:
        own = _ancestors(tag)
        shared = next(each for each in ancestors if each in own)
        is_ancestor, is_usual = own[0] == shared, own[0] == _usual_member(shared)
        # Among texts for one locale, such as ca-ES and ca-ES-valencia, the variant decides.
        spelling = prefixes.index(tag) if tag in prefixes else len(prefixes)
        return not is_ancestor, ancestors.index(shared), not is_usual, len(own), spelling, tag

    return min(related, key=distance, default=prefixes[0] if prefixes else None)


@lru_cache(maxsize=1024)
def _ancestors(tag: str) -> tuple[str, ...]:
    """The locale and its CLDR parents, such as (en_AU, en_001, en) or (zh_Hant_TW, zh_Hant).

    A script is named only if it is not the language's usual one, and is never dropped. So two
    locales share an ancestor just when they share a language and a script.
    """
    if not (parts := _subtags(tag)):
        return ()
    language, script, territory = parts
    usual_script = _likely(language)[1]
    script = script or _likely(f"{language}_{territory}")[1] or usual_script
    base = language if script == usual_script else f"{language}_{script}"
    parents = get_global("parent_exceptions")
    chain = [f"{base}_{territory}"] if territory else []
    while chain and (parent := parents.get(chain[-1], "")).startswith(f"{base}_"):
        chain.append(parent)
    # Bokmål and Nynorsk are both Norwegian, `no`.
    return (*chain, base, *([parents[base]] if base == language and base in parents else []))


def _subtags(tag: str) -> tuple[str, str | None, str | None] | None:
    """The language, script and territory, with an old code such as `iw` replaced."""
    for prefix in _prefixes(tag):
        with suppress(ValueError):
            language, territory, script, *_ = parse_locale(prefix, sep="-")
            current = parse_locale(get_global("language_aliases").get(language, language))
            return current[0], script or current[2], territory or current[1]
    return None


def _likely(identifier: str) -> tuple[str | None, str | None]:
    """The territory and the script that CLDR assumes for it: TW and Hant for zh_Hant."""
    likely = get_global("likely_subtags").get(identifier)
    return parse_locale(likely)[1:3] if likely else (None, None)


def _usual_member(ancestor: str) -> str:
    return _USUAL_MEMBER.get(ancestor) or f"{ancestor}_{_likely(ancestor)[0]}"


@lru_cache(maxsize=1024)
def _nearest(tag: str) -> Locale | None:
    """The most specific prefix of the tag that Babel has data for."""
    for prefix in _prefixes(tag):
        try:
            return Locale.parse(prefix, sep="-")
        except ValueError, UnknownLocaleError:
            continue
    return None
