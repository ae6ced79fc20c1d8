"""Topics that cannot be used for a reason that retrying will not cure, such as a missing ACL.

Only the work that needs such a topic waits. A hold lapses after a while, and is renewed if the
broker refuses again, so that an operator's repair needs no restart.
"""

from collections.abc import Collection
from time import monotonic
from typing import Literal, NamedTuple

from agents.runtime.faults import EVENT_S, Faults

Access = Literal["read", "write"]

# Each renewal costs every agent its uncommitted work, so they become rare.
_FIRST_HOLD_S, _LONGEST_HOLD_S = 2.0, 60.0
_RENEWAL_S = 15


class _Hold(NamedTuple):
    cause: str
    from_bytes: int
    """Smaller records still pass."""
    length_s: float
    ends_at: float


class TopicHolds:
    def __init__(self, faults: Faults) -> None:
        self.batch_bytes: dict[str, int] = {}
        """For topics that have refused a batch as too large, a size to keep under."""
        self._faults = faults
        self._holds: dict[tuple[Access, str], _Hold] = {}
        self._missing: Collection[str] = ()

    def __bool__(self) -> bool:
        """Whether anything is held now. If not, batches need no checking."""
        return bool(self._missing) or any(monotonic() < h.ends_at for h in self._holds.values())

    def hold(self, access: Access, topic: str, cause: str, from_bytes: int = 0) -> None:
        now, length_s = monotonic(), _FIRST_HOLD_S
        if (last := self._holds.get((access, topic))) and now < last.ends_at + _LONGEST_HOLD_S:
            length_s = min(last.length_s * 2, _LONGEST_HOLD_S)
        self._holds[access, topic] = _Hold(cause, from_bytes, length_s, now + length_s)
        self._faults.report("topic_refused", topic, cause, for_s=length_s + _RENEWAL_S)

    def too_large(self, topic: str, batch_bytes: int, records: int) -> None:
        """Split the next batches. A single record cannot be split, so it has to wait."""
        advice = "Raise its max.message.bytes to 1048588."
        if records > 1 or topic not in self.batch_bytes:  # The first may have been compressed.
            self.batch_bytes[topic] = batch_bytes // 2
            cause = f"{topic} refuses large batches, so they are being split. {advice}"
            self._faults.report("topic_refused", topic, cause, for_s=EVENT_S)
        else:
            cause = f"{topic} refuses a record of {batch_bytes:,} bytes as too large. {advice}"
            self.hold("write", topic, cause, batch_bytes)

    def set_missing(self, topics: Collection[str]) -> None:
        for topic in set(self._missing) - set(topics):
            self._faults.clear("topic_refused", topic)
        for topic in topics:
            self._faults.report("topic_refused", topic, _missing(topic))
        self._missing = topics

    def cause(self, access: Access, topic: str, size: int = 0) -> str | None:
        """Why the topic cannot be read, or be written a record of this size, just now."""
        if topic in self._missing:
            return _missing(topic)
        hold = self._holds.get((access, topic))
        is_held = hold and monotonic() < hold.ends_at and size >= hold.from_bytes
        return hold.cause if hold and is_held else None


def _missing(topic: str) -> str:
    return f"The topic {topic} does not exist, or we may not describe it. A restart creates it."
