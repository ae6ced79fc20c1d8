"""The topics that a set of agents needs, with their names and sizes in one deployment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from schemas.layouts import LayoutRecord
from schemas.topics import Topic


class _Sized(Protocol):
    @property
    def partitions(self) -> int: ...


@dataclass(frozen=True)
class Layout:
    partitions: int
    """The count that all of Belfry's own topics share."""
    names: Mapping[Topic, str]
    counts: Mapping[Topic, int]
    """How many partitions each is written to. Any that were added to our own stay empty."""
    record: LayoutRecord = field(default_factory=LayoutRecord)

    @classmethod
    def of(
        cls,
        partitions: int,
        names: Mapping[Topic, str],
        existing: Mapping[str, _Sized],
        record: LayoutRecord,
    ) -> Layout:
        counts = {
            topic: existing[name].partitions
            if topic.any_size and name in existing
            else topic.size or partitions
            for topic, name in names.items()
        }
        return cls(partitions, names, counts, record)

    def resumes_at(self, topic: Topic, partition: int) -> int:
        """A derived table's topic holds records of other partition counts before this offset."""
        offsets = self.record.resumes_at.get(topic.name)
        return offsets[partition] if offsets else 0
