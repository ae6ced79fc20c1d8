"""An iOS token is one device in either case, also where format 1 stored it as it came."""

import pytest

from agents.providers.base import DeadAddress, RetryLater
from agents.users import devices
from tests.support.scenes import Scene, template

LOWER, UPPER, MIXED = "ab12cd34" * 8, "AB12CD34" * 8, "Ab12cD34" * 8


@pytest.fixture
def world():
    world = Scene()
    world.template("ping", template("push"))
    return world


def register(world, user_id, token, platform="ios", **fields):
    world.advance("1s")
    world.update(user_id, "device", platform=platform, token=token, **fields)


def register_in_format_1(world, user_id, token):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "_ignores_case", lambda platform, token: False)
        register(world, user_id, token)


def pushed_to(world, user_id):
    sent = world.send("ping", user_id)
    return [each.address for each in world.push.accepted if each.notification_id == sent]


either_release = pytest.mark.parametrize("store", [register, register_in_format_1])


@either_release
@pytest.mark.parametrize(("first", "second"), [(LOWER, UPPER), (UPPER, LOWER), (MIXED, UPPER)])
def test_a_token_in_two_cases_is_one_device(world, store, first, second):
    store(world, "ben", first)
    register(world, "ben", second)
    assert pushed_to(world, "ben") == [LOWER]
    world.update("ben", "erase")
    assert "addresses" not in world.traces("ben")


@either_release
@pytest.mark.parametrize(("old", "new"), [(LOWER, UPPER), (UPPER, LOWER), (MIXED, MIXED)])
def test_a_new_owner_in_another_case_ends_the_old_owners_pushes(world, store, old, new):
    store(world, "ben", old)
    register(world, "cy", new)
    assert (pushed_to(world, "ben"), pushed_to(world, "cy")) == ([], [LOWER])


@either_release
def test_an_older_registration_does_not_take_the_token(world, store):
    store(world, "ben", UPPER)
    register(world, "cy", LOWER, updatedAt=world.now_ms() - 60_000)
    assert (len(pushed_to(world, "ben")), pushed_to(world, "cy")) == (1, [])


@either_release
@pytest.mark.parametrize(("stored", "removed"), [(LOWER, UPPER), (UPPER, LOWER), (UPPER, MIXED)])
def test_a_removal_in_another_case_holds_against_a_late_registration(world, store, stored, removed):
    store(world, "ben", stored)
    world.update("ben", "device_removed", token=removed)
    register(world, "ben", stored, updatedAt=world.now_ms() - 60_000)
    assert pushed_to(world, "ben") == []
    assert "addresses" not in world.traces("ben")


def test_a_token_that_format_1_stored_twice_gets_one_push_and_dies_once(world):
    for token in (LOWER, UPPER):
        register_in_format_1(world, "ben", token)
    assert pushed_to(world, "ben") == [UPPER]
    world.push.fail(DeadAddress("Unregistered"))
    world.send("ping", "ben")
    assert world.user("ben").devices == []


def test_a_waiting_push_survives_a_registration_in_another_case(world):
    register_in_format_1(world, "ben", UPPER)
    world.push.fail(RetryLater("503", 5000))
    sent = world.send("ping", "ben")
    register(world, "ben", UPPER)
    world.advance("1m")
    assert world.status(sent).status == "sent"


def test_android_tokens_depend_on_case(world):
    for user_id, token in (("ben", LOWER), ("ben", UPPER), ("cy", MIXED)):
        register(world, user_id, token, "android")
    assert (pushed_to(world, "ben"), pushed_to(world, "cy")) == ([LOWER, UPPER], [MIXED])
