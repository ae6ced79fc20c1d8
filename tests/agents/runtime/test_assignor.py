from hypothesis import given, settings
from hypothesis import strategies as st

from agents.runtime.assignor import WARM_LAG, MemberInfo, assign_tasks

COLD = 100 * WARM_LAG


class Fleet:
    """Workers whose disks warm to whatever they were last given."""

    def __init__(self, partitions, standbys=1):
        self.partitions, self.standbys = partitions, standbys
        self.infos, self.tasks_of, self.generation, self.moves = {}, {}, 0, 0

    def join(self, name):
        self.infos[name] = MemberInfo(name, name, [COLD] * self.partitions)

    def owners(self):
        return {p: name for name, tasks in self.tasks_of.items() for p in tasks.active}

    def assign_tasks(self):
        before, self.tasks_of = (
            self.owners(),
            assign_tasks(self.partitions, self.infos, self.standbys),
        )
        self.generation += 1
        given_out = sorted(p for tasks in self.tasks_of.values() for p in tasks.active)
        assert given_out == list(range(self.partitions))
        for p, name in self.owners().items():
            someone_is_warm = any(info.lags[p] == 0 for info in self.infos.values())
            assert self.infos[name].lags[p] == 0 or not someone_is_warm
            self.moves += before.get(p, name) != name
        for name, tasks in self.tasks_of.items():
            assert len({*tasks.active, *tasks.standby}) == len(tasks.active) + len(tasks.standby)
            info = self.infos[name]
            info.owned, info.generation = tasks.active, self.generation
            info.lags = [
                0 if p in tasks.active + tasks.standby else COLD for p in range(self.partitions)
            ]

    def settle(self):
        for _ in range(4):
            self.assign_tasks()
            if not any(tasks.warming for tasks in self.tasks_of.values()):
                return
        raise AssertionError("Partitions are still moving")

    def sizes(self):
        return [len(tasks.active) for tasks in self.tasks_of.values()]


def fleet_of(workers, partitions=64, standbys=1):
    fleet = Fleet(partitions, standbys)
    for number in range(workers):
        fleet.join(f"w{number:02}")
    fleet.settle()
    return fleet


def test_every_number_of_workers_up_to_64_shares_evenly_and_moves_the_least():
    fleet = fleet_of(1)
    for workers in range(2, 65):
        fleet.join(f"w{workers:02}")
        fleet.moves = 0
        fleet.settle()
        assert max(fleet.sizes()) - min(fleet.sizes()) <= 1
        assert fleet.moves == 64 // workers


@settings(max_examples=40)
@given(
    st.sampled_from([1, 4, 7, 64]),
    st.integers(1, 64),
    st.integers(0, 2),
    st.lists(st.integers(-1, 63), max_size=6),
)
def test_any_comings_and_goings_end_even_and_covered(partitions, workers, standbys, changes):
    fleet = fleet_of(workers, partitions, standbys)
    for step, change in enumerate(changes):
        if change < 0 or len(fleet.infos) == 1:
            fleet.join(f"new{step}")
        else:
            del fleet.infos[sorted(fleet.infos)[change % len(fleet.infos)]]
        fleet.assign_tasks()
    fleet.settle()
    assert max(fleet.sizes()) - min(fleet.sizes()) <= 1
    for p in range(partitions):
        replicas = sum(p in tasks.standby for tasks in fleet.tasks_of.values())
        assert replicas == min(standbys, len(fleet.infos) - 1)
    settled = fleet.owners()
    fleet.assign_tasks()
    assert fleet.owners() == settled


def test_a_newcomer_gets_nothing_until_its_copies_have_caught_up():
    fleet = fleet_of(2, 8)
    fleet.join("new")
    fleet.assign_tasks()
    assert (fleet.tasks_of["new"].active, len(fleet.tasks_of["new"].warming)) == ([], 2)


def test_a_dead_workers_partitions_go_to_their_standbys():
    fleet = fleet_of(4, 16)
    heirs = {p: name for name, tasks in fleet.tasks_of.items() for p in tasks.standby}
    orphans = fleet.tasks_of["w00"].active
    del fleet.infos["w00"]
    fleet.assign_tasks()
    assert {p: fleet.owners()[p] for p in orphans} == {p: heirs[p] for p in orphans}


def test_a_worker_that_was_frozen_does_not_win_back_what_it_lost():
    infos = {
        "woken": MemberInfo("", "", [0, 0], [0, 1], 3),
        "heir": MemberInfo("", "", [0, 0], [0], 9),
    }
    assert assign_tasks(2, infos, 0)["heir"].active == [0]
