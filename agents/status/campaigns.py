"""Keeps campaigns' totals, in the commit that changes their messages' statuses."""

from collections import defaultdict

from agents.runtime.batch import Batch
from schemas.ids import key_for
from schemas.status import IN_PROGRESS, Status
from tables.campaigns import ACCEPTED, CAMPAIGNS, EMPTY, REACTIONS, WHOLE, Totals, total_of


class CampaignCounts:
    """One batch's changes to the totals."""

    def __init__(self) -> None:
        self._changes = defaultdict[tuple[str, str, str], int](int)
        """By campaign, channel and status."""
        self._submitted_ms: dict[str, int] = {}

    def accept(self, campaign_id: str, submitted_ms: int, *, is_to_audience: bool) -> None:
        """Count a request that is admitted. An audience's members are each counted for it."""
        self._changes[campaign_id, WHOLE, ACCEPTED] += not is_to_audience
        self._submitted_ms[campaign_id] = submitted_ms

    def note_empty_audience(self, campaign_id: str) -> None:
        self._changes[campaign_id, WHOLE, EMPTY] += 1

    def remove(self, campaign_id: str | None, channel: str, status: Status | None) -> None:
        """Stop counting a message under this status, since others stand for it now."""
        if campaign_id and status:
            self._changes[campaign_id, channel, status] -= 1

    def move(
        self, campaign_id: str, channel: str, old: Status | None, new: Status
    ) -> Status | None:
        """Count a change of status, and return the status to pass as `old` the next time."""
        self._changes[campaign_id, channel, new] += 1
        if new in REACTIONS:
            return old
        # A notification as a whole can have several outcomes: one for each step that is skipped.
        if old and (channel != WHOLE or old in IN_PROGRESS or new == "queued"):
            self._changes[campaign_id, channel, old] -= 1
        return new

    def save(self, batch: Batch) -> None:
        if not self._changes:
            return
        changes: dict[bytes, Totals] = {}
        for (campaign_id, channel, status), count in self._changes.items():
            submitted_ms = self._submitted_ms.get(campaign_id, 0)
            new = Totals(campaign_id, batch.now_ms, batch.now_ms, {}, submitted_ms)
            own = changes.setdefault(key_for(campaign_id), new)
            own.counts.setdefault(channel, {})[status] = count
        stored = batch.load(CAMPAIGNS, changes)
        for key, own in changes.items():
            batch.put(CAMPAIGNS, key, total_of([own, stored[key]] if key in stored else [own]))
