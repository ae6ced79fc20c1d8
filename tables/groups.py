"""Groups, the people in them, and the entities that were deleted."""

from collections.abc import Callable, Iterable, Iterator

import msgspec
from xxhash import xxh3_64_digest

from schemas.engagement import Engagement, Subject, id_prefix, key_parts, record_key
from schemas.ids import hash_of, partition_hash
from schemas.moves import Hop
from schemas.stored import Stored
from schemas.times import DAY_MS
from tables.moves import copy_to_all
from tables.placement import Unhashed
from tables.table import State, Table
from tables.timers import Timers, timer_table

# Most groups never pass this size, and so cost one read and one write however many people come.
INLINE_PEOPLE = 24
# A group that has overflowed, or whose people have data, is cheaper to write with fewer.
_FEW_PEOPLE = 8
PREFIX_BYTES = 12
# Lets a window that was open during an outage still be flushed afterwards.
_RETENTION_SLACK_MS = 3 * DAY_MS

DELETING = b"\0"
"""The key of a deletion that says that some entity's groups are still being withdrawn.

No group's key starts so, so it also starts the timer that goes on with that work.
"""

ActorEvent = tuple[int, int]
"""An event's time, and a hash of its id whose lowest bit is 1 for `add`."""


class Person(Stored):
    """One actor in one group. The defaults describe someone who has just been counted."""

    name: str | None
    actor_events: list[ActorEvent]
    """Their last few events, oldest first."""
    round: int = 0
    """The group's round that `news` and `counted_at_last_emit` refer to."""
    first_round: int | None = 0
    """The round in which they were first counted, if ever."""
    live: int = 1
    """Their events that still stand. They are counted while there is one."""
    news: int = 1
    counted_at_last_emit: bool = False
    """Whether they were counted when the round began."""
    folded: int = 0
    """Events that still stood among those too old to be in `actor_events`."""
    data: bytes | None = None
    """The JSON of their latest event, for the group to show if its own is taken back."""


class Group(Stored):
    event_type: str
    entity_type: str
    entity_id: str
    target_user_id: str
    born_ms: int
    ends_ms: int
    version: int
    people: dict[str, bytes]
    """The first few people, encoded, in order of arrival. An `ActorStore` fetches the others."""
    recent: list[str]
    """The ids of the last few people to add something, oldest first."""
    preview: str | None = None
    latest_ms: int = 0
    """The time of the event that `preview` and `data` were last taken from."""
    count: int = 0
    round: int = 0
    """Rises at every output and at the end of every window."""
    opened_ms: int = 0
    closes_ms: int = 0
    """Zero while the group is idle."""
    highest_emitted: int = 0
    """The highest count in any output of this life."""
    news: int = 0
    """Events in this round that are worth an alert."""
    changed_actors: int = 0
    """People who came or left in this round."""
    last_batch_ms: int = 0
    overflow: bytes = b""
    """Once `people` has overflowed, the prefix of everyone else's key in the people table."""
    data: bytes | None = None
    """JSON."""
    data_by: str | None = None
    late: bool = False
    """All of its latest news reached Kafka too long ago to be worth an alert."""
    people_have_data: bool = False
    """Whether it is worth looking among its people when it has no `data` of its own."""
    brand: str | None = None


class Deletion(Stored):
    until_ms: int


def _place_group(key: bytes, group: Group) -> int:
    return hash_of(record_key(group))


def _place_deletion(key: bytes, deletion: Deletion) -> Unhashed:
    """An entity's groups are spread by type and by user, so every partition knows of its end."""
    return Unhashed.OWN_PARTITION if key == DELETING else Unhashed.EVERY_PARTITION


class GroupTables:
    def __init__(self, life_ms: int) -> None:
        retention_ms = life_ms + _RETENTION_SLACK_MS
        self.groups = Table("groups", Group, retention_ms, _place_group, compressed=False)
        self.people = Table("group-people", Person, retention_ms, compressed=False)
        self.deletions = Table(
            "deleted-entities", Deletion, retention_ms, _place_deletion, moves=copy_to_all
        )


def _move_window(key: bytes, hop: Hop) -> Iterable[int]:
    if key[:1] == DELETING:  # The groups that are left may go to any partition.
        return range(hop.new_count)
    entity_id, _, event_type, user_id = _decode_key(key)
    subject = Group(event_type, "", entity_id, user_id, 0, 0, 0, {}, [])
    return (_place_group(key, subject) % hop.new_count,)


WINDOWS = Timers(timer_table("windows", compressed=False), "", _move_window)


_encode = msgspec.msgpack.Encoder().encode
encode_person: Callable[[Person], bytes] = _encode
decode_person = msgspec.msgpack.Decoder(Person).decode
_decode_key = msgspec.msgpack.Decoder(tuple[str, ...]).decode


def group_keys(subjects: Iterable[Subject]) -> list[bytes]:
    """The aggregation key's parts, entity first, so that an entity's groups lie side by side."""
    return [
        _encode(
            (
                s.entity_id,
                "" if s.entity_id.startswith(id_prefix(s.entity_type)) else s.entity_type,
                s.event_type,
                s.target_user_id,
            )
        )
        for s in subjects
    ]


def group_key(aggregation_key: str) -> bytes:
    event_type, entity_id, user_id, *entity_type = key_parts(aggregation_key)
    return _encode((entity_id, "".join(entity_type), event_type, user_id))


def entity_prefix(key: bytes) -> bytes:
    """What the keys of all the groups of one entity start with."""
    return key[:1] + _encode(_decode_key(key)[:2])[1:]


def split_person_key(key: bytes) -> tuple[bytes, str]:
    """Their group's `overflow`, and their id."""
    return key[:PREFIX_BYTES], key[PREFIX_BYTES:].decode()


class ActorStore:
    """Moves people between their groups and the people table, within one batch."""

    def __init__(self, state: State, table: Table[Person]) -> None:
        self._state = state
        self._table = table

    def gather(self, wanted: list[tuple[Group, Iterable[Engagement]]]) -> None:
        """Bring into each group's `people` whoever it knows among these events' actors."""
        keys = [g.overflow + e.actor_id.encode() for g, events in wanted for e in events]
        if found := self._state.load_encoded(self._table, keys):
            groups = {group.overflow: group for group, _ in wanted}
            for key, person in found.items():
                prefix, actor_id = split_person_key(key)
                groups[prefix].people.setdefault(actor_id, person)

    def spill(self, groups: Iterable[Group]) -> None:
        """Move all but the first few people out of large groups. Call it before storing them."""
        moved = []
        for group in groups:
            people = group.people
            if len(people) > _FEW_PEOPLE and (
                group.overflow or group.people_have_data or len(people) > INLINE_PEOPLE
            ):
                prefix = group.overflow = group.overflow or _overflow_prefix(group)
                for _ in range(len(people) - _FEW_PEOPLE):
                    actor_id, person = people.popitem()
                    moved.append((prefix + actor_id.encode(), person))
        if moved:
            self._state.put_encoded(self._table, moved)

    def find(self, group: Group, actor_id: str) -> Person | None:
        if actor_id in group.people:
            return decode_person(group.people[actor_id])
        if not group.overflow:
            return None
        return self._state.get(self._table, group.overflow + actor_id.encode())

    def latest(self, group: Group) -> dict[str, Person]:
        """The people in `group.recent`, in that order."""
        people = group.people
        if group.overflow:
            keys = [group.overflow + each.encode() for each in group.recent if each not in people]
            found = self._state.load_encoded(self._table, keys)
            people = people | {split_person_key(key)[1]: each for key, each in found.items()}
        return {each: decode_person(people[each]) for each in group.recent if each in people}

    def everyone(self, group: Group) -> Iterator[tuple[str, Person]]:
        for actor_id, person in group.people.items():
            yield actor_id, decode_person(person)
        if group.overflow:
            for key, stored in self._state.scan(self._table, group.overflow):
                if (actor_id := split_person_key(key)[1]) not in group.people:
                    yield actor_id, stored


def _overflow_prefix(group: Group) -> bytes:
    key = record_key(group).encode()
    this_life = xxh3_64_digest(key + group.entity_type.encode(), seed=group.born_ms)
    return partition_hash(key).to_bytes(4) + this_life
