from app.stats import added, flows_of, traffic_of
from tests.support.world import World


def test_an_alert_counts_once_however_many_devices_get_it():
    world = World()
    for token in ("phone", "tablet"):
        world.update("owner", "device", platform="ios", token=token)
    world.engage("ana", "ben", "cy")
    world.advance("15m")
    totals = {name: sum(s.values()) for name, s in traffic_of(world.agents.metrics).items()}
    assert totals == {"events": 3, "outputs": 2, "alerts": 1, "silent": 1}
    (push,) = (flow for flow in flows_of(world.agents.metrics) if flow.channel == "push")
    assert sum(added(push.outcomes.values()).values()) == 4
