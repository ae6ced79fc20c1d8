"""Several providers for one platform, each of which refuses the others' tokens."""

import pytest

from agents.providers.base import DeadAddress, RetryLater, Undeliverable
from tests.support.scenes import Scene, template
from tests.support.world import Scripted

NOT_OURS = DeadAddress("DeviceTokenNotForTopic", suspect=True)
APPS = ("shop", "driver", "dev")


def scene(toml="", refusal=NOT_OURS):
    """Each app's user has that app's name, as does their token."""
    world = Scene(toml, providers={app: Scripted("push", "ios") for app in APPS})
    world.template("ping", template("push"))
    for app, provider in world.providers.items():
        provider.behaviour = lambda m, app=app: None if m.address.startswith(app) else refusal
        world.update(app, "device", platform="ios", token=app)
    return world


def warm(world):
    for app in APPS:
        assert world.outcome(world.send("ping", app))[0] == "sent"
    return world


def calls(world):
    return [len(provider.calls) for provider in world.providers.values()]


@pytest.mark.parametrize(
    "refusal", [NOT_OURS, DeadAddress("Unregistered"), Undeliverable("SENDER_ID_MISMATCH")]
)
def test_each_apps_tokens_reach_their_own_provider_at_once(refusal):
    world = warm(warm(scene("delivery.max_attempts = 1", refusal)))
    assert [len(world.user(app).devices) for app in APPS] == [1, 1, 1]
    assert [len(provider.accepted) for provider in world.providers.values()] == [2, 2, 2]
    assert (world.letters(), world.unfinished()) == ([], [])


def test_the_owner_is_remembered_even_when_the_device_registers_again():
    world = scene()
    world.send("ping", "dev")
    world.update("dev", "device", platform="ios", token="dev")
    world.send("ping", "dev")
    assert calls(world) == [1, 1, 2]


def test_the_other_apps_tokens_do_not_rest_the_first_provider():
    world = scene()
    for name in world.crowd(30):
        world.update(name, "device", platform="ios", token=f"driver-{name}")
        assert world.outcome(world.send("ping", name))[0] == "sent"
    assert world.outcome(world.send("ping", "shop"))[0] == "sent"


def test_a_token_that_every_provider_refuses_is_dropped():
    world = warm(scene())
    assert world.outcome(world.send("ping", "ana")) == ("failed", "dead_address")
    assert world.user("ana").devices == []


def test_its_owners_word_is_enough_though_the_others_are_unproven():
    world = scene()
    world.providers["shop"].fail(DeadAddress("Unregistered"))
    assert world.outcome(world.send("ping", "shop")) == ("failed", "dead_address")
    assert (world.user("shop").devices, calls(world)) == ([], [1, 1, 1])


def test_a_token_that_registered_again_after_it_died_is_kept():
    world = warm(scene())
    world.providers["shop"].fail(DeadAddress("Unregistered", since_ms=world.now_ms() - 1000))
    world.send("ping", "shop")
    assert len(world.user("shop").devices) == 1


def test_a_message_that_its_owner_refuses_costs_no_token():
    world = warm(scene())
    world.providers["shop"].fail(Undeliverable("PayloadTooLarge"))
    sent = world.send("ping", "shop")
    assert world.outcome(sent) == ("failed", "refused_by_provider")
    world.replay(*world.letters())
    assert (world.outcome(sent)[0], len(world.user("shop").devices)) == ("sent", 1)


@pytest.mark.parametrize("fault", [RetryLater("503"), NOT_OURS], ids=["down", "set up wrongly"])
@pytest.mark.parametrize("app", APPS)
def test_a_token_waits_for_its_owner(app, fault):
    world = scene()
    for other in set(APPS) - {app}:
        world.send("ping", other)
    owner, healthy = world.providers[app], world.providers[app].behaviour
    owner.behaviour = lambda message: fault
    sent = world.send("ping", app)
    world.advance("2m")
    assert (world.status(sent).status, len(world.user(app).devices)) == ("deferred", 1)
    owner.behaviour = healthy
    world.advance("15m")
    assert world.status(sent).status == "sent"


def test_a_token_waits_for_a_provider_that_is_paused():
    world = warm(scene())
    world.order("pause", "provider", "driver")
    sent = world.send("ping", "driver")
    world.advance("1m")
    world.order("resume", "provider", "driver")
    world.advance("5s")
    assert world.status(sent).status == "sent"
