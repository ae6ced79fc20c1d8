"""Assigns partition numbers to workers: evenly, moving few, and never to a cold disk if avoidable.

Every partition has exactly one active worker, and no worker is also its standby. Each partition
has a target, and the targets differ by at most one partition between workers. A partition stays
with a warm worker while its target warms up as a standby, and the target then asks for a rebalance.
"""

from collections import Counter
from collections.abc import Collection, Mapping

from msgspec import Struct, field

# About a tenth of a second of restoring.
WARM_LAG = 30_000


class MemberInfo(Struct):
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


class Tasks(Struct):
    active: list[int] = field(default_factory=list)
    standby: list[int] = field(default_factory=list)
    warming: list[int] = field(default_factory=list)
    """Standbys that it is to take over. It asks for a rebalance when they have caught up."""


def assign_tasks(
    partitions: int, infos: Mapping[str, MemberInfo], standby_replicas: int
) -> dict[str, Tasks]:
    members = sorted(infos)
    # A worker that was frozen still claims what it has lost, so the latest claim wins.
    by_age = sorted(members, key=lambda member: infos[member].generation)
    owners = {p: member for member in by_age for p in infos[member].owned if p < partitions}
    # All warm disks are equally good, or small differences would move partitions for nothing.
    cold_lags = {m: [lag if lag > WARM_LAG else 0 for lag in infos[m].lags] for m in members}
    targets = _balance(partitions, members, owners, cold_lags)

    tasks_of = {member: Tasks() for member in members}
    for p, target in sorted(targets.items()):
        active = min(
            members,
            key=lambda m: (
                cold_lags[m][p],
                m != target,
                m != owners.get(p),
                len(tasks_of[m].active),
            ),
        )
        tasks_of[active].active.append(p)
        if active != target:
            tasks_of[target].warming.append(p)
            tasks_of[target].standby.append(p)
    _add_standbys(partitions, tasks_of, infos, min(standby_replicas, len(members) - 1))
    return tasks_of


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
    partitions: int, tasks_of: dict[str, Tasks], infos: Mapping[str, MemberInfo], replicas: int
) -> None:
    fair_share = -(-partitions * replicas // len(tasks_of))
    holders = {
        p: {m for m, h in tasks_of.items() if p in h.active + h.standby} for p in range(partitions)
    }

    def add(p: int, member: str) -> None:
        tasks_of[member].standby.append(p)
        holders[p].add(member)

    # Existing copies stay, as far as that is fair. Then the gaps go to the least loaded.
    warmest = sorted((info.lags[p], p, m) for m, info in infos.items() for p in range(partitions))
    coldest = {p: lag for lag, p, _ in warmest}
    for lag, p, member in warmest:
        is_needed = len(holders[p]) <= replicas and member not in holders[p]
        if is_needed and lag < coldest[p] and len(tasks_of[member].standby) < fair_share:
            add(p, member)
    for p in range(partitions):
        while len(holders[p]) <= replicas:
            add(p, min(tasks_of.keys() - holders[p], key=lambda m: (len(tasks_of[m].standby), m)))


def differing_settings(infos: Collection[MemberInfo]) -> list[str]:
    names = {name for info in infos for name in info.settings}
    return sorted(name for name in names if len({info.settings.get(name) for info in infos}) > 1)
