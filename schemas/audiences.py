"""What passes between partitions while a request or an event is given to an audience."""

from collections.abc import Iterable

from msgspec.structs import replace

from schemas.deliveries import NotificationMeta
from schemas.moves import Hop, by_posted_hash
from schemas.stored import Stored, pack, unpacker
from schemas.topics import internal

EVERYONE = "everyone"
"""The built-in audience of all users."""


class FanOut(Stored):
    """One partition's part of the work, on its way there or under way."""

    audience: str
    message: bytes
    """JSON."""
    started_ms: int
    """Those who joined later are left out."""
    parts: int
    """It is one in this many of the whole."""
    about: NotificationMeta | None = None
    """The request's. None for an engagement event."""
    cursor: bytes = b""
    """Members are taken in the order of their keys, from this one."""
    members: int = 0
    """How many it has reached."""
    origins: tuple[tuple[int, int], ...] = ()
    """After repartitioning, it is only for those who were on these: each a number and a count."""

    def moved(self, hop: Hop, to: int) -> FanOut:
        """Its copy for one of the new partitions, since its members are now spread over all."""
        return replace(
            self,
            parts=self.parts * hop.new_count,
            members=0 if to else self.members,
            origins=(*self.origins, (hop.partition, hop.old_count)),
        )


class FanOutDone(Stored, tag=2):
    """Back to the partition that admitted the request."""

    notification_id: str
    parts: int
    members: int


read_fan_outs = unpacker(FanOut, FanOutDone)


def _move(key: bytes, value: bytes, hop: Hop) -> Iterable[tuple[int, bytes]]:
    (record,) = read_fan_outs([value])
    if isinstance(record, FanOutDone):
        return by_posted_hash(key, value, hop)
    return ((to, pack(record.moved(hop, to))) for to in range(hop.new_count))


FAN_OUT = internal("fan-out", _move)
