"""Who is in which audience, and the fan-outs that are under way."""

from collections.abc import Mapping

from xxhash import xxh3_128_digest

from schemas.audiences import FanOut
from schemas.ids import hash_in_key, key_for
from schemas.moves import Hop
from schemas.stored import Stored, pack
from tables.moves import Entries, Move
from tables.placement import on_own_partition
from tables.table import Table

# A partition hash never has its top bit set, so the entries by audience lie apart.
BY_AUDIENCE = b"\x80"
_USER_KEY_BYTES = 16


class Membership(Stored):
    """Stored under its user's key, and while they are a member, under its audience's too."""

    user_id: str
    audience: str
    updated_ms: int
    """The latest update wins, so a user who has left keeps an entry."""
    since_ms: int = 0
    """When their joining reached Belfry. Zero once they have left."""


def audience_prefix(audience: str) -> bytes:
    """With a user's key after it, a member's entry. With one before it, the user's own."""
    return BY_AUDIENCE + key_for(audience)[4:]


def _place(key: bytes, membership: Membership) -> int:
    return hash_in_key(key[-_USER_KEY_BYTES:] if key.startswith(BY_AUDIENCE) else key)


def fan_out_key(fan_out: FanOut) -> bytes:
    """Evenly spread, so that the first after a random key is a fair choice."""
    return xxh3_128_digest(pack(fan_out))


def _move_fan_out(key: bytes, copies: Mapping[int, FanOut], move: Move) -> Entries[FanOut]:
    for partition, fan_out in copies.items():
        for to in range(move.new_count):
            copy = fan_out.moved(Hop(partition, move.old_count, move.new_count), to)
            yield to, fan_out_key(copy), copy


MEMBERSHIPS = Table("memberships", Membership, placement=_place)
FAN_OUTS = Table("fan-outs", FanOut, placement=on_own_partition, moves=_move_fan_out)
