"""Lays a notification's deliveries out along its template's steps."""

from collections.abc import Sequence

from agents.routing.step_rules import DELIVERIES_PER_STEP, uses_of
from schemas.ids import ID_LENGTH
from schemas.status import ChannelStatus
from schemas.steps import Step


def by_step(
    steps: Sequence[Step], deliveries: Sequence[ChannelStatus]
) -> list[tuple[Step, list[ChannelStatus]]]:
    """Each step with its deliveries. Empty for a lone step with no wait or condition."""

    def belongs(delivery: ChannelStatus, index: int) -> bool:
        earlier_uses = int(delivery.delivery_id[ID_LENGTH + 2 :]) // DELIVERIES_PER_STEP
        channel = delivery.channel
        return channel in steps[index].channels and uses_of(channel, steps[:index]) == earlier_uses

    if len(steps) == 1 and not (steps[0].after or steps[0].condition or steps[0].digest):
        return []
    return [(step, [d for d in deliveries if belongs(d, n)]) for n, step in enumerate(steps)]
