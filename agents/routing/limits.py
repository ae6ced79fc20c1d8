"""Enforces a template's `limit`, in a sliding window.

It is charged twice. The router charges the user, whatever addresses the request names. The
addresses agent charges the address, whatever user id it comes under.
"""

from bisect import bisect_left, bisect_right

from xxhash import xxh3_64_digest, xxh3_64_intdigest

from schemas.deliveries import NotificationMeta
from schemas.limits import Limit
from tables.limits import RECENT_SENDS, RecentSends
from tables.notifications import IDEMPOTENCY_MS
from tables.table import State


def charge(
    state: State, recipient: bytes, about: NotificationMeta, limit: Limit, at_ms: int
) -> int:
    """Count a message that goes at `at_ms`, and return 0. If it does not fit, the time to wait.

    `recipient` is a user's key or an address's fingerprint. A request counts once, however often
    it is retried, or cancelled and sent again.
    """
    template_id = about.template_id or ""
    key = recipient + xxh3_64_digest(template_id.encode())
    request = xxh3_64_intdigest(repr((about.caller, about.user_id, about.idempotency_key)).encode())
    stored, oldest_ms = state.get(RECENT_SENDS, key), min(at_ms, state.now_ms) - limit.window_ms
    sends = [each for each in stored.sends if each[0] > oldest_ms] if stored else []
    # A key is free again after a day, but a later step of one notification may come after that.
    if any(known == request and about.submitted_ms - ms < IDEMPOTENCY_MS for ms, known in sends):
        return 0
    if wait_ms := _wait_ms([ms for ms, _ in sends], limit, at_ms):
        return wait_ms
    state.put(RECENT_SENDS, key, RecentSends(template_id, sorted([*sends, (at_ms, request)])))
    return 0


def forget(state: State, user_key: bytes) -> None:
    for key, _ in list(state.scan(RECENT_SENDS, user_key)):
        state.delete(RECENT_SENDS, key)


def _wait_ms(times: list[int], limit: Limit, at_ms: int) -> int:
    """0 if no window would hold too many. Scheduled messages make some of `times` later."""
    count, window_ms = limit
    near = times[bisect_right(times, at_ms - window_ms) : bisect_left(times, at_ms + window_ms)]
    for first_ms, last_ms in zip(near, near[count - 1 :], strict=False):
        if max(last_ms, at_ms) - min(first_ms, at_ms) < window_ms:
            return first_ms + window_ms - at_ms
    return 0
