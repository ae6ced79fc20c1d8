"""How a key chooses its partition, and ids that remember which it chose."""

import re
from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b
from itertools import repeat
from random import getrandbits

from murmurhash2 import murmurhash2

_KAFKA_SEED = 0x9747B28C
_POSITIVE = 0x7FFFFFFF

ID_LENGTH = 26
ID_ALPHABET = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
_PAIRS = [high + low for high in ID_ALPHABET for low in ID_ALPHABET]
_TO_BASE_32 = bytes.maketrans(ID_ALPHABET.encode(), b"0123456789ABCDEFGHIJKLMNOPQRSTUV")
_ID = re.compile(f"[{ID_ALPHABET}]{{{ID_LENGTH}}}(-[a-z][0-9]{{1,3}})?")


def partition_hash(key: bytes) -> int:
    """The hash of Kafka's Java client, so that its records arrive where they belong."""
    hashed: int = murmurhash2(key, _KAFKA_SEED)
    return hashed & _POSITIVE


def partitions_of(keys: Iterable[str], partitions: int) -> list[int]:
    """The same as `partition_of` on each, for a third of the cost."""
    hashes = map(murmurhash2, map(str.encode, keys), repeat(_KAFKA_SEED))
    return [(hashed & _POSITIVE) % partitions for hashed in hashes]


def hash_of(key: str) -> int:
    return partition_hash(key.encode())


def partition_of(key: str, partitions: int) -> int:
    return hash_of(key) % partitions


def key_for(name: str) -> bytes:
    """A table key that starts with the partition hash, and does not give the name away."""
    encoded = name.encode()
    return partition_hash(encoded).to_bytes(4) + blake2b(encoded, digest_size=12).digest()


def keys_for(names: Iterable[str]) -> list[bytes]:
    """The same as `key_for` on each, for less."""
    return [
        (murmurhash2(each, _KAFKA_SEED) & _POSITIVE).to_bytes(4)
        + blake2b(each, digest_size=12).digest()
        for each in map(str.encode, names)
    ]


def hash_in_key(key: bytes) -> int:
    return int.from_bytes(key[:4])


def new_id(at_ms: int, hashed: int) -> str:
    """A ULID whose random part begins with a partition hash, so any worker can find its owner."""
    n, pairs = hashed << 48 | getrandbits(48), _PAIRS
    return (
        f"{_time_part(at_ms)}{pairs[n >> 70]}{pairs[n >> 60 & 1023]}{pairs[n >> 50 & 1023]}"
        f"{pairs[n >> 40 & 1023]}{pairs[n >> 30 & 1023]}{pairs[n >> 20 & 1023]}"
        f"{pairs[n >> 10 & 1023]}{pairs[n & 1023]}"
    )


def is_id(text: str) -> bool:
    """Whether this is the id of a notification, or of one of its deliveries."""
    return bool(_ID.fullmatch(text))


def hash_in_id(an_id: str) -> int:
    return int(an_id[10:17].encode().translate(_TO_BASE_32), 32) >> 3


def id_key(an_id: str) -> bytes:
    """The table key of a notification or a delivery. One user's lie side by side."""
    return hash_in_id(an_id).to_bytes(4) + an_id.encode()


@lru_cache(16)
def _time_part(at_ms: int) -> str:
    return "".join(_PAIRS[at_ms >> shift & 1023] for shift in (40, 30, 20, 10, 0))
