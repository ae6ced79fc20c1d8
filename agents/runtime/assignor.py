"""Deals partition numbers to workers: evenly, moving few, and never to a cold disk if avoidable."""

from collections import Counter
from collections.abc import Collection, Mapping

from msgspec import Struct, field

# About a tenth of a second of restoring.
WARM_LAG = 30_000


class Bid(Struct):
    """What a worker says of itself when it joins."""

    url: str
    transactional_id: str
    lags: list[int]
    """For each partition number, the changelog records that its disk lacks."""
    owned: list[int] = field(default_factory=list)
    generation: int = -1
    """When it was given `owned`."""
    settings: dict[str, str] = field(default_factory=dict)
    """By name, a hash of each setting that all workers should share."""


class Hand(Struct):
    active: list[int] = field(default_factory=list)
    standby: list[int] = field(default_factory=list)
    warming: list[int] = field(default_factory=list)
    """Standbys that it is to take over. It asks for a new deal when they have caught up."""


def deal(partitions: int, bids: Mapping[str, Bid], standby_replicas: int) -> dict[str, Hand]:
    members = sorted(bids)
    # A worker that was frozen still claims what it has lost, so the latest claim wins.
    by_age = sorted(members, key=lambda member: bids[member].generation)
    owners = {p: member for member in by_age for p in bids[member].owned if p < partitions}
    # All warm disks are equally good, or small differences would move partitions for nothing.
    cold_lags = {m: [lag if lag > WARM_LAG else 0 for lag in bids[m].lags] for m in members}
    targets = _balance(partitions, members, owners, cold_lags)

    hands = {member: Hand() for member in members}
    for p, target in sorted(targets.items()):
        active = min(
            members,
            key=lambda m: (cold_lags[m][p], m != target, m != owners.get(p), len(hands[m].active)),
        )
        hands[active].active.append(p)
        if active != target:
            hands[target].warming.append(p)
            hands[target].standby.append(p)
    _add_standbys(partitions, hands, bids, min(standby_replicas, len(members) - 1))
    return hands


def _balance(
    partitions: int, members: list[str], owners: dict[int, str], cold_lags: dict[str, list[int]]
) -> dict[int, str]:
    """Where each partition should end up, with as few moves as an even spread allows."""
    held = Counter(owners.values())
    share, extra = divmod(partitions, len(members))
    fullest_first = sorted(members, key=lambda member: -held[member])
    room = {m: share + (rank < extra) - held[m] for rank, m in enumerate(fullest_first)}
    targets = dict(owners)
    offers = sorted(
        (cold_lags[m][p], p in owners, p, m)
        for m in members
        if room[m] > 0
        for p in range(partitions)
    )
    for _, _, p, member in offers:
        giver = targets.get(p)
        if room[member] > 0 and (giver is None or room[giver] < 0):
            targets[p] = member
            room[member] -= 1
            if giver:
                room[giver] += 1
    return targets


def _add_standbys(
    partitions: int, hands: dict[str, Hand], bids: Mapping[str, Bid], replicas: int
) -> None:
    fair_share = -(-partitions * replicas // len(hands))
    holders = {
        p: {m for m, h in hands.items() if p in h.active + h.standby} for p in range(partitions)
    }

    def add(p: int, member: str) -> None:
        hands[member].standby.append(p)
        holders[p].add(member)

    # Existing copies stay, as far as that is fair. Then the gaps go to the least loaded.
    warmest = sorted((bid.lags[p], p, m) for m, bid in bids.items() for p in range(partitions))
    coldest = {p: lag for lag, p, _ in warmest}
    for lag, p, member in warmest:
        is_needed = len(holders[p]) <= replicas and member not in holders[p]
        if is_needed and lag < coldest[p] and len(hands[member].standby) < fair_share:
            add(p, member)
    for p in range(partitions):
        while len(holders[p]) <= replicas:
            add(p, min(hands.keys() - holders[p], key=lambda m: (len(hands[m].standby), m)))


def differing_settings(bids: Collection[Bid]) -> list[str]:
    names = {name for bid in bids for name in bid.settings}
    return sorted(name for name in names if len({bid.settings.get(name) for bid in bids}) > 1)
