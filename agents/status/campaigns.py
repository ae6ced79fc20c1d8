"""Keeps campaigns' totals, in the commit that changes their messages' statuses."""

from collections import defaultdict
from collections.abc import Mapping

from agents.runtime.batch import Batch
from schemas.ids import key_for
from schemas.status import IN_PROGRESS, Status
from tables.campaigns import CAMPAIGNS, REACTIONS, WHOLE, Totals, total_of


class CampaignCounts(defaultdict[tuple[str, str, str], int]):
    """One batch's changes, by campaign, channel and status."""

    def move(
        self, campaign_id: str, channel: str, old: Status | None, new: Status
    ) -> Status | None:
        """Count a change of status, and return the status to pass as `old` the next time."""
        self[campaign_id, channel, new] += 1
        if new in REACTIONS:
            return old
        # A notification as a whole can have several outcomes: one for each step that is skipped.
        if old and (channel != WHOLE or old in IN_PROGRESS or new == "queued"):
            self[campaign_id, channel, old] -= 1
        return new

    def save(self, batch: Batch, submissions: Mapping[str, int]) -> None:
        """`submissions` has, by campaign, when the last request that it admitted was made."""
        changes: dict[bytes, Totals] = {}
        for (campaign_id, channel, status), count in self.items():
            submitted_ms = submissions.get(campaign_id, 0)
            new = Totals(campaign_id, batch.now_ms, batch.now_ms, {}, submitted_ms)
            own = changes.setdefault(key_for(campaign_id), new)
            own.counts.setdefault(channel, {})[status] = count
        stored = batch.load(CAMPAIGNS, changes)
        for key, own in changes.items():
            batch.put(CAMPAIGNS, key, total_of([own, stored[key]] if key in stored else [own]))
