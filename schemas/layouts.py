"""The record that says which topics hold the state, once `belfry repartition` has been run."""

from msgspec import field

from schemas.stored import Stored

KEY = b"layout"


class LayoutRecord(Stored):
    generation: int = 0
    """Part of the names of the internal topics. Those of the first, 0, have none."""
    partitions: int = 0
    """Zero in generation 0, whose count is in its checkpoints."""
    resumes_at: dict[str, list[int]] = field(default_factory=dict)
    """By a derived table's topic, each partition's first offset that is of this generation."""
    last_generation: int = 0
    """Each run takes a new one, so it never meets what a killed run wrote."""
    leftovers: list[int] = field(default_factory=list)
    """The other generations that may still have topics."""
    previous: int | None = None
    """The one before this, until its topics have been searched for late records."""
    moved_until: dict[str, list[int]] = field(default_factory=dict)
    """By input of `previous`, the offset on each partition from which records are late."""
