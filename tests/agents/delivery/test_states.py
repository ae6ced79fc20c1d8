import ast
from typing import get_args

import pytest

from agents.delivery.states import TRANSITIONS, Event, advance
from schemas.deliveries import Delivery, NotificationMeta, State
from tests.support.local import ROOT


def delivery_after(*events):
    delivery = Delivery("id-s0", NotificationMeta("id", "ana", 0), "sms", "+1", None, 0)
    for event in events:
        advance(delivery, event)
    return delivery


def test_the_table_has_every_event_and_reaches_every_state():
    assert set(TRANSITIONS) == set(get_args(Event))
    assert {each.target for each in TRANSITIONS.values()} == set(get_args(State))


def test_a_late_acceptance_stops_a_retry():
    assert delivery_after("call", "doubt", "retry", "accept").state == "sent"


@pytest.mark.parametrize("events", [(), ("accept",), ("doubt",), ("abandon",)])
def test_a_second_call_needs_a_retry_first(events):
    with pytest.raises(ValueError, match="no transition for call"):
        delivery_after("call", *events, "call")
    assert delivery_after("call", *events, "retry", "call").state == "calling"


def test_nothing_else_sets_the_state():
    setters = {
        path.name
        for package in ("routing", "delivery", "users", "inbox", "status", "channels")
        for path in (ROOT / "agents" / package).glob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Attribute) and node.attr == "state" and type(node.ctx) is ast.Store
    }
    assert setters == {"states.py"}
