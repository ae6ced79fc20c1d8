"""A template of three steps, and a checker that each request took each step once."""

from collections import Counter

from tests.support.traffic import template

STEPS = template(
    "marketing",
    channels=[],
    steps=[
        {"channels": ["sms"]},
        {"channels": ["sms"], "after": "1s"},
        {"channels": ["sms"], "unless": "sent"},
    ],
)
# By the end of each delivery's id, the reason of its first status.
_EXPECTED = [("s0", "routed"), ("s100", "routed"), ("s200", "already_sent")]


def step_faults(keys, events, accepted):
    """`keys` are pairs of an idempotency key and a user, since an audience shares one key."""
    calls, faults = Counter(call.delivery_id for call in accepted), []
    for key in keys:
        own = [e for e in events if (e["idempotencyKey"], e["userId"]) == key and e["deliveryId"]]
        firsts = [each for each in own if each["reason"] in ("routed", "already_sent")]
        taken = sorted((each["deliveryId"].partition("-")[2], each["reason"]) for each in firsts)
        if taken != _EXPECTED:
            faults.append(f"{key}: its steps were {taken}")
        elif (firsts[1]["at"][:19], firsts[1]["reason"]) == (firsts[0]["at"][:19], "routed"):
            faults.append(f"{key}: its second step did not wait")
        for delivery_id, last in {each["deliveryId"]: each for each in own}.items():
            allowed = {"sent": (1,), "unknown": (0, 1), "suppressed": (0,)}.get(last["status"], ())
            if calls[delivery_id] not in allowed:
                faults.append(f"{key}: {last['status']} after {calls[delivery_id]} calls")
    return faults
