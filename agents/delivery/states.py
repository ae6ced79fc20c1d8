"""A delivery's states, and every transition between them. Only `advance` sets the state.

    queued    In a topic, and in no table.
    waiting   Deferred, or to be retried. Its sender looks again at `due_ms`, or at its turn.
    calling   The intent to call is committed, and `due_ms` ends its lease.
    doubt     The call has no outcome, but a webhook may bring one before `due_ms`.
    sent      Accepted, and kept until `due_ms` for the final receipt.
    unknown   Abandoned, and kept until `due_ms` in case a receipt comes late.

A delivery can end in any state. It then leaves the table, so there is no final state: see
`lifecycle.py`.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple, get_args

from schemas.deliveries import Delivery, State

Event = Literal["queue", "defer", "call", "accept", "doubt", "abandon", "retry", "replay"]


class Transition(NamedTuple):
    sources: tuple[State, ...]
    target: State


UNSETTLED: tuple[State, ...] = ("calling", "doubt", "unknown")
"""Its latest call has no outcome yet."""

TRANSITIONS: Mapping[Event, Transition] = {
    # It is new, or its address must be checked again.
    "queue": Transition(("queued", "waiting"), "queued"),
    # Its hours have not come, it is paused, no provider has room, or it skips the topic.
    "defer": Transition(("queued", "waiting"), "waiting"),
    "call": Transition(("queued", "waiting"), "calling"),
    # While it waits for a retry, an earlier call may prove to have been accepted.
    "accept": Transition((*UNSETTLED, "waiting"), "sent"),
    "doubt": Transition(("calling",), "doubt"),
    # The call may have been accepted, and must not be repeated.
    "abandon": Transition(("calling", "doubt"), "unknown"),
    # The call failed, was never made or may be repeated. A webhook can take back an acceptance.
    "retry": Transition((*UNSETTLED, "sent"), "waiting"),
    # A dead letter holds it in whatever state it ended in.
    "replay": Transition(get_args(State), "queued"),
}


def advance(delivery: Delivery, event: Event) -> None:
    """Raises `ValueError` if the table has no such transition, which is a bug in the caller."""
    transition = TRANSITIONS[event]
    if delivery.state not in transition.sources:
        raise ValueError(f"A delivery that is {delivery.state} has no transition for {event}")
    delivery.state = transition.target
