"""A new user's updates and their first message may come in any order."""

import pytest

from schemas.topics import NOTIFICATIONS_TRANSACTIONAL
from tests.support.scenes import Scene, bodies, template

PHONE = "+442079460999"
DEVICE = {"type": "device", "platform": "android", "token": "new-phone"}


@pytest.fixture
def scene():
    return Scene()


@pytest.mark.parametrize("code_first", [False, True])
@pytest.mark.parametrize(
    "update",
    [{"type": "subscribe", "audience": "fans"}, {"type": "preferences", "locale": "fr"}, DEVICE],
)
def test_a_code_waits_for_a_profile_that_another_update_overtook(scene, update, code_first):
    code = scene.request(userId="new", templateId="order", variables={"text": "123"})
    steps = [
        lambda: scene.update("new", **update),
        lambda: scene.publish(NOTIFICATIONS_TRANSACTIONAL, code),
    ]
    for step in steps[::-1] if code_first else steps:
        step()
        scene.advance("10s")
    scene.update("new", phone=PHONE)
    scene.advance("10s")
    assert bodies(scene.sms) == ["sms 123"]


def test_the_wait_ends_if_no_profile_comes_or_one_with_no_address(scene):
    sent = {}
    for name in ("new", "bare"):
        scene.update(name, "subscribe", audience="fans")
        sent[name] = scene.send("order", name)
    scene.update("bare")
    scene.advance("10s")
    assert scene.outcome(sent["bare"]) == ("suppressed", "no_address")
    assert scene.outcome(sent["new"]) == ("deferred", "unknown_user")
    scene.advance("1m")
    assert scene.outcome(sent["new"]) == ("suppressed", "no_address")
    assert scene.outcome(scene.send("order", "new")) == ("suppressed", "no_address")


def test_nothing_waits_that_a_profile_would_not_help(scene):
    scene.template("code", template("sms push", fallback=True))
    scene.template("row", template("inbox"))
    scene.update("new", **DEVICE)
    scene.prefer("quiet", channels={"sms": False})
    scene.send("code", "new")
    scene.send("order", "new", to={"phone": PHONE})
    assert (bodies(scene.push), bodies(scene.sms)) == (["push hello"], ["sms hello"])
    assert scene.outcome(scene.send("row", "quiet")) == ("delivered", "in_inbox")
    assert scene.outcome(scene.send("order", "quiet")) == ("suppressed", "channel_opt_out")
