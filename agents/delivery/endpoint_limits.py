"""Shares one provider's calls among users' endpoints, so that a slow one delays no other.

A call holds a place from its intent until its outcome. Three rules bound the places:

- An endpoint has a window. Quick successes widen it, and a call with no answer narrows it to one.
- The last third of the places is for endpoints that hold none. Quick ones may use half of it.
- A host may hold at most twice what is still free, however many endpoints it has.

Times here are the monotonic clock's.
"""

from collections import Counter, OrderedDict
from typing import NamedTuple

from msgspec import Struct
from xxhash import xxh3_64_hexdigest

FIRST_WINDOW, WIDEST_WINDOW = 8, 128
QUICK_MS = 1000
_FLOWING_MS = 500
"""A host that answers this soon turns its places over about as fast as a worker can fill them."""
_IDLE_REMEMBERED = 10_000
_FOR_URGENT = 2
"""Places beyond the window, so that a campaign to an endpoint does not hold up its alerts."""


class Place(NamedTuple):
    """Keys that stand for an endpoint and for its host. They are stored, so neither is the URL."""

    endpoint: str
    host: str


def place_of(url: str) -> Place:
    host = url.partition("://")[2].partition("/")[0].partition("?")[0].lower()
    return Place(xxh3_64_hexdigest(url.encode()), xxh3_64_hexdigest(host.encode()))


class _Endpoint(Struct, gc=False):
    held: int = 0
    window: int = FIRST_WINDOW
    rests_until_ms: int = 0


_UNKNOWN = _Endpoint()


class EndpointLimits:
    def __init__(self, places: int) -> None:
        self._free = places
        self._kept_for_first_calls = places // 3
        self._busy: dict[str, _Endpoint] = {}
        self._idle = OrderedDict[str, _Endpoint]()
        self._hosts = Counter[str]()
        self._flowing_host, self._flowing_until_ms = "", 0

    def room(self, place: Place, now_ms: int, *, urgent: bool) -> int:
        """How many more calls it may have now. With no endpoint, how many first calls its host."""
        # Each call adds one to the host's and takes one from what is free.
        for_host = max(0, (2 * self._free - self._hosts[place.host] + 2) // 3)
        if not place.endpoint:
            return for_host
        known = self._busy.get(place.endpoint) or self._idle.get(place.endpoint, _UNKNOWN)
        if now_ms < known.rests_until_ms:
            return 0
        window = known.window + _FOR_URGENT * urgent
        kept = self._kept_for_first_calls // (2 if known.window > FIRST_WINDOW else 1)
        spare = max(self._free - kept, int(not known.held))
        return max(0, min(window - known.held, spare, for_host))

    def obstacle(self, place: Place, now_ms: int, *, urgent: bool) -> Place | None:
        """What a call must wait for: its endpoint, or else its host alone. None if it may go."""
        if self.room(place, now_ms, urgent=urgent):
            return None
        host = Place("", place.host)
        is_own = self.is_busy(place) or self.room(host, now_ms, urgent=urgent)
        return place if is_own else host

    def room_at_flowing_host(self, now_ms: int) -> int | None:
        """That of the host which last answered at once. None if no host has lately."""
        if now_ms >= self._flowing_until_ms:
            return None
        return self.room(Place("", self._flowing_host), now_ms, urgent=False)

    def is_busy(self, place: Place) -> bool:
        return place.endpoint in self._busy

    def take(self, place: Place) -> None:
        if not (known := self._busy.get(place.endpoint)):
            known = self._busy[place.endpoint] = self._idle.pop(place.endpoint, _Endpoint())
        known.held += 1
        self._hosts[place.host] += 1
        self._free -= 1

    def learn(
        self, place: Place, began_ms: int, now_ms: int, *, succeeded: bool, rest_ms: int
    ) -> None:
        """Note a call's outcome, before its place is released."""
        known, took_ms = self._busy[place.endpoint], now_ms - began_ms
        known.rests_until_ms = max(known.rests_until_ms, now_ms + rest_ms)
        if succeeded:
            if took_ms < _FLOWING_MS:
                self._flowing_host, self._flowing_until_ms = place.host, now_ms + _FLOWING_MS
            widest = WIDEST_WINDOW if took_ms < QUICK_MS else FIRST_WINDOW
            known.window = min(known.window + 1, widest)
        else:
            known.window = min(known.window, FIRST_WINDOW) if took_ms < QUICK_MS else 1

    def release(self, place: Place) -> None:
        self._free += 1
        self._hosts[place.host] -= 1
        if not self._hosts[place.host]:
            del self._hosts[place.host]
        known = self._busy[place.endpoint]
        known.held -= 1
        if not known.held:
            self._idle[place.endpoint] = self._busy.pop(place.endpoint)
            if len(self._idle) > _IDLE_REMEMBERED:
                self._idle.popitem(last=False)
