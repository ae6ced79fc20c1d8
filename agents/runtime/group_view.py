"""What agents know of the whole consumer group: its global table, progress and faults."""

from collections.abc import Callable, Sequence
from typing import Protocol

from agents.runtime.batch import NEVER_MS
from agents.runtime.faults import Faults
from schemas.topics import Topic


class GlobalTable(Protocol):
    """The whole of a small compacted topic, which every worker keeps in memory."""

    topic: Topic

    def apply(self, key: bytes, value: bytes | None) -> None: ...

    def missing(self) -> list[tuple[bytes, bytes]]:
        """Records that a new deployment needs. No agent starts until there are none."""


class GroupView:
    """The runtime keeps this current. On the simulator, nothing is ever behind."""

    def __init__(
        self, global_table: GlobalTable, faults: Faults, watched: Sequence[Topic] = ()
    ) -> None:
        self.global_table = global_table
        self.has_global_table = False
        """Whether the global table has been read to its end at least once."""
        self.faults = faults
        self.watched = watched
        """Inputs that `has_settled` vouches for, in the order that a record passes through them."""
        self.watched_external: Sequence[str] = ()
        """The names of external topics that feed those."""
        self.share = 1.0
        """The fraction of all partitions that this worker owns, and so of any shared rate limit."""
        self.commit_ms = 0
        """About how long a commit takes, at worst."""
        self.settled_ms = NEVER_MS
        self.fresh_until_ms = NEVER_MS
        self.ask: Callable[[int], None] = lambda at_ms: None

    def has_settled(self, at_ms: int) -> bool:
        """Whether all that had reached the global and watched topics by then has taken effect.

        That holds across the group, and counts what is behind an open transaction. If it is not
        known yet, the runtime starts to find out.
        """
        if at_ms > self.settled_ms:
            self.ask(at_ms)
        return at_ms <= self.settled_ms

    def horizon_ms(self, now_ms: int) -> int:
        """Work that came before this time may run now, knowing all that came before it.

        Each check lets work run only for a moment, so a long backlog sees later changes too.
        """
        self.has_settled(now_ms + 1)
        return self.settled_ms if now_ms < self.fresh_until_ms else 0
