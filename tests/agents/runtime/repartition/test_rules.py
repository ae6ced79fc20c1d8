"""The rules that move state, on the simulator."""

from agents.runtime.repartition.rules import Rules
from tests.support.world import World


def test_every_table_timer_queue_and_internal_topic_has_a_rule():
    """Give it `moves`: see `tables/moves.py` and `schemas/moves.py`."""
    assert Rules(World().agents.agents).missing() == []
