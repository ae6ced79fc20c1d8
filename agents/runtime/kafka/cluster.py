"""The interface to Kafka. `client.py` implements it, and so does the tests' in-memory broker.

No call retries after a broken connection: it raises one of `BROKER_ERRORS`, and its caller
connects afresh. Topics are given by their names in this deployment.
"""

from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from agents.runtime.batch import Outgoing
from agents.runtime.topic_holds import Access
from schemas.errors import Unavailable
from tables.store import Record

REQUEST_TIMEOUT_MS = 10_000
BATCH_BYTES = 500_000
"""The most in one record batch. A record that is larger goes in a batch of its own."""
EARLIEST, LATEST = -2, -1


class TopicPartition(NamedTuple):
    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}[{self.partition}]"


type Records = Mapping[TopicPartition, Iterable[Outgoing]]


class TopicInfo(NamedTuple):
    id: str
    """Tells a topic from an earlier one of the same name."""
    partitions: int


class TopicPlan(NamedTuple):
    name: str
    partitions: int
    replication_factor: int
    config: dict[str, str]


class TopicConfig(NamedTuple):
    values: dict[str, str]
    """Every setting, the broker's defaults included. Empty if we may not see them."""
    overrides: dict[str, str]
    """Those that are set on the topic itself."""
    replicas: int
    """The fewest that any of its partitions has."""


class Member(NamedTuple):
    """Who we were in the group when our partitions were given to us."""

    group: str
    generation: int
    id: str


class BatchFormats(NamedTuple):
    """The topics whose record batches are not the usual: compressed, and up to `BATCH_BYTES`."""

    uncompressed: Collection[str]
    max_bytes: Mapping[str, int]


class RecordBatch(Protocol):
    base_offset: int
    next_offset: int

    def __iter__(self) -> Iterator[Record]: ...


class Fetched(NamedTuple):
    """What one fetch brought from one partition."""

    tp: TopicPartition
    batches: list[RecordBatch]
    """Committed records only. The first batch may begin before the offset that was asked for."""
    size: int
    next_offset: int
    end: int
    """The high-water mark, which counts open transactions too."""
    leader_epoch: int


class FetchSession(Protocol):
    async def fetch(self, offsets: Mapping[TopicPartition, int], wait_ms: int) -> list[Fetched]:
        """Wait up to `wait_ms` for records. A partition with no news may be left out."""


class Transactions(Protocol):
    """Any error leaves it unusable. Opening it again ends whatever transaction was in doubt."""

    async def commit(
        self,
        member: Member,
        records: Records,
        offsets: Mapping[TopicPartition, tuple[int, str]],
        formats: BatchFormats,
    ) -> dict[TopicPartition, int]:
        """Commit all or nothing, and return the offset after each partition's last record.

        Each offset comes with its metadata. `offsets` must name an input of every partition
        number that was worked on, moved or not. That is what fences a deposed worker, and what
        makes the next owner wait for this commit.
        """


class GroupListener(Protocol):
    """A member's side of an eager rebalance, in the order of its calls."""

    protocol: str
    """A broker admits only members that agree on it."""
    topics: Collection[str]

    async def on_revoked(self) -> None:
        """The group waits until this returns."""

    def metadata(self) -> bytes: ...

    def assign(
        self, members: Mapping[str, bytes]
    ) -> dict[str, tuple[bytes, Callable[[int], bool]]]:
        """Called on the leader, with each member's metadata.

        Returns each one's assignment, and a test of which partitions Kafka's tools should show
        as its own.
        """

    def on_assigned(self, member: Member, assignment: bytes) -> None: ...


class GroupClient(Protocol):
    async def run(self) -> None:
        """Stay in the group until an error, or until cancelled. Then call `leave`."""

    def rejoin(self) -> None:
        """Join again, which starts a rebalance if the member's metadata has changed."""

    async def leave(self) -> None: ...


class Cluster(Protocol):
    """One set of connections. Describe a topic before using it."""

    id: str
    brokers: int
    """With `id`, known after the first `describe`."""

    async def describe(
        self, topics: Iterable[str], *, skip_denied: bool = False
    ) -> dict[str, TopicInfo]:
        """Those that exist. Raises `TopicRefused` for one that we may not describe."""

    async def rights(self, topics: Iterable[str]) -> dict[str, set[Access]]:
        """What the ACLs let us do with each topic, where the broker says."""

    async def create_topics(
        self, plans: list[TopicPlan], *, dry_run: bool = False
    ) -> dict[str, tuple[int, str | None]]:
        """Each topic's error code and message."""

    async def grow(self, topic: str, partitions: int, *, dry_run: bool = False) -> None:
        """Give a topic at least this many partitions. Raises `BelfryError` if Kafka refuses."""

    async def configs(self, topics: Collection[str]) -> dict[str, TopicConfig]: ...

    async def configure(self, topic: str, overrides: Mapping[str, str]) -> str | None:
        """Replace all that is set on a topic. Returns why Kafka refused, if it did."""

    async def offsets(
        self, tps: Iterable[TopicPartition], which: int, *, committed: bool = False
    ) -> dict[TopicPartition, int]:
        """The earliest or latest offsets. Unless `committed`, open transactions count too."""

    async def epoch_ends(self, epochs: Mapping[TopicPartition, int]) -> dict[TopicPartition, int]:
        """Where what was written up to each leader epoch ends in today's log, or -1."""

    async def committed(
        self, group: str, tps: list[TopicPartition], *, stable: bool
    ) -> dict[TopicPartition, tuple[int, str]]:
        """The group's offsets, or -1, each with its metadata.

        If `stable`, it answers once no transaction could still move them.
        """

    async def publish(self, records: Records) -> int:
        """Write outside any transaction, at least once. Returns the broker's time, or -1.

        Only a topic with `message.timestamp.type=LogAppendTime` gives the time.
        """

    def read(
        self, spans: Mapping[TopicPartition, range]
    ) -> AsyncGenerator[tuple[TopicPartition, list[Record], int]]:
        """Runs of committed records, each with the offset after it. Use it inside `aclosing`."""

    def by_leader[V](self, rows: Mapping[TopicPartition, V]) -> dict[int, dict[TopicPartition, V]]:
        """Split rows by the id of the broker that leads each partition."""

    def fetch_session(self, broker: int, connection: str) -> FetchSession:
        """Sessions on connections of different names never wait for each other."""

    async def transactions(self, name: str, group: str, timeout_ms: int) -> Transactions:
        """Take over a transactional id, which fences its last user and aborts what that left."""

    def group_client(self, listener: GroupListener) -> GroupClient: ...


type Connect = Callable[[], AbstractAsyncContextManager[Cluster]]


async def extent(cluster: Cluster, topic: str) -> dict[TopicPartition, range]:
    """The offsets that each partition holds now, up to its first open transaction."""
    if not (info := (await cluster.describe([topic])).get(topic)):
        raise Unavailable(f"The topic {topic} does not exist. A worker creates it.")
    tps = [TopicPartition(topic, number) for number in range(info.partitions)]
    starts = await cluster.offsets(tps, EARLIEST)
    ends = await cluster.offsets(tps, LATEST, committed=True)
    return {tp: range(starts[tp], ends[tp]) for tp in tps}
