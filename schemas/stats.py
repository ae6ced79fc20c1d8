"""A worker's counts over time, in a form that adds up across workers."""

from msgspec import Struct, field

from schemas.stored import Stored

Series = dict[int, int]
"""Counts by slot: the epoch time divided by five seconds."""


class Flow(Struct):
    """What went through one provider, or ended on a channel before it reached any."""

    channel: str
    provider: str
    outcomes: dict[str, Series] = field(default_factory=dict)
    """`sent`, `delivered` and `failed`, which takes in bounced, expired and unknown."""
    latency: dict[int, Series] = field(default_factory=dict)
    """By the index of a bucket of `belfry_send_latency_seconds`."""


class Report(Stored):
    """The slots that have changed since a worker's last report. It names no user."""

    url: str
    started_ms: int
    """With `url`, it tells one run of a worker from the others."""
    at_ms: int
    traffic: dict[str, Series]
    flows: list[Flow]
    has_stopped: bool = False
    """Its last report, if it was stopped and did not crash."""
