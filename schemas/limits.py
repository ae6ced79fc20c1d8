"""A template's `limit`: how often one recipient may get it, as in "5/1h"."""

import re
from functools import lru_cache
from typing import NamedTuple

from schemas.times import DAY_MS, Duration

MAX_COUNT = 1000
MAX_WINDOW_MS = 31 * DAY_MS

_LIMIT = re.compile(r"\s*([0-9]{1,9})\s*/\s*([0-9.]*)(.+)")


class Limit(NamedTuple):
    """At most `messages` in any span of `window_ms`."""

    messages: int
    window_ms: int


@lru_cache(1024)
def parse_limit(text: str) -> Limit:
    """Raises `ValueError`, with the rule that the text breaks."""
    try:
        match = _LIMIT.fullmatch(text)
        limit = match and Limit(int(match[1]), int(Duration.parse((match[2] or "1") + match[3])))
    except ValueError:
        limit = None
    if not limit:
        raise ValueError('must be a count and a duration, as in "5/1h"')
    if not (1 <= limit.messages <= MAX_COUNT and 0 < limit.window_ms <= MAX_WINDOW_MS):
        raise ValueError(f"must allow 1 to {MAX_COUNT:,} messages, in 31 days or less")
    return limit
