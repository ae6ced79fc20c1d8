"""Compares column names whatever their case and punctuation, and quotes them in errors."""

import re
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice

from schemas.addresses import masked

_NOT_A_LETTER = re.compile(r"[\W_]+")
_ADDRESS = re.compile(r"[^\s@]+@[^\s@]+|\+\d[\d ()-]{6,}")
_MAX_LISTED = 30
_MAX_SHOWN_CHARS = 60


def fold(name: str) -> str:
    """`Actor ID`, `actorId` and `actor_id` are one name."""
    return _NOT_A_LETTER.sub("", unicodedata.normalize("NFKC", name)).casefold()


def shown(value: str) -> str:
    """Quote a user's text for an error: shortened, escaped, and with any address masked."""
    start = _ADDRESS.sub(lambda address: masked(address[0]), value[:_MAX_SHOWN_CHARS])
    return repr(start + "..." * (len(value) > _MAX_SHOWN_CHARS))


def listed(names: Iterable[str]) -> str:
    first = [shown(name) for name in islice(names, _MAX_LISTED + 1)]
    return ", ".join(first[:_MAX_LISTED]) + (" and more" if len(first) > _MAX_LISTED else "")


def closest(name: str, names: Iterable[str]) -> str | None:
    by_fold = {fold(other): other for other in names if len(other) <= _MAX_SHOWN_CHARS}
    close = get_close_matches(fold(name), by_fold, n=1, cutoff=0.75)
    return by_fold[close[0]] if close else None


def did_you_mean(name: str, names: Iterable[str]) -> str:
    close = closest(name, names)
    return f" Did you mean {shown(close)}?" if close else ""
