"""Where the unread records of an internal topic go when the partition count changes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from schemas.deliveries import Receipt, StartMark
from schemas.ids import hash_in_id, hash_in_key
from schemas.messages import AddressNews, ConsentCheck
from schemas.stored import pack, unpacker

_read_receipts, _read_news = unpacker(Receipt, StartMark), unpacker(AddressNews, ConsentCheck)


class Hop(NamedTuple):
    """From one old partition to the new layout."""

    partition: int
    old_count: int
    new_count: int


type RecordRule = Callable[[bytes, bytes, Hop], Iterable[tuple[int, bytes]]]
"""For a record's key and value, each new partition that gets it, with the value that it gets."""


def by_posted_hash(key: bytes, value: bytes, hop: Hop) -> Iterator[tuple[int, bytes]]:
    """For records that `Batch.post` wrote with the partition hash of a user, address or id."""
    yield hash_in_key(key) % hop.new_count, value


def to_any_partition(key: bytes, value: bytes, hop: Hop) -> Iterator[tuple[int, bytes]]:
    yield hop.partition % hop.new_count, value


def to_every_partition(key: bytes, value: bytes, hop: Hop) -> Iterator[tuple[int, bytes]]:
    """For a broadcast. It comes once from each old partition that had yet to read it."""
    return ((number, value) for number in range(hop.new_count))


def discard_record(key: bytes, value: bytes, hop: Hop) -> tuple[()]:
    return ()


def move_receipt(key: bytes, value: bytes, hop: Hop) -> Iterable[tuple[int, bytes]]:
    (mark,) = _read_receipts([value])
    if type(mark) is Receipt:
        return by_posted_hash(key, value, hop)
    return ((number, pack(part)) for number, part in split_mark(mark, hop.new_count).items())


def split_mark(mark: StartMark, count: int) -> dict[int, StartMark]:
    """By partition, a mark of the deliveries that are there."""
    ids = defaultdict[int, list[str]](list)
    for delivery_id in mark.delivery_ids:
        ids[hash_in_id(delivery_id) % count].append(delivery_id)
    return {number: StartMark(mark.lease_ms, own) for number, own in ids.items()}


def move_address_news(key: bytes, value: bytes, hop: Hop) -> Iterable[tuple[int, bytes]]:
    """Whichever old partition's unread broadcasts come last, they end with the latest one."""
    (news,) = _read_news([value])
    is_broadcast = isinstance(news, AddressNews) and not news.user_id
    return (to_every_partition if is_broadcast else by_posted_hash)(key, value, hop)
