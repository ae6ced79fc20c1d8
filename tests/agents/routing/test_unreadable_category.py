"""A category that a later release wrote may be opt-in or not, so its messages wait."""

import pytest

from agents.providers.base import RetryLater
from tests.support.scenes import Scene, bodies, offer, template


def spoil(scene, category):
    scene.agents.controls.apply(f"category-version/{category}/abc".encode(), b'{"default": "?"}')
    scene.agents.controls.apply(f"category/{category}".encode(), b"abc")


@pytest.mark.parametrize("category", ["offers", "marketing"])
@pytest.mark.parametrize(("default", "sent"), [("true", 1), ("false", 0)])
def test_a_request_waits_and_then_follows_the_default(category, default, sent):
    scene = Scene()
    spoil(scene, category)
    waiting = scene.send("offer")
    scene.advance("1h")
    assert scene.outcome(waiting) == ("deferred", "template_unreadable")
    scene.document("categories", category, f"default = {default}")
    scene.advance("1h")
    assert (len(scene.email.accepted), scene.unfinished()) == (sent, [])


def test_a_retry_and_a_digest_wait_too():
    scene = Scene()
    scene.template("news", offer(digest="10m", body="{{ digest.count }}"))
    scene.email.fail(RetryLater("busy", 60_000))
    for template_id in ("offer", "news", "news"):
        scene.send(template_id)
    scene.advance("1s")
    spoil(scene, "offers")
    scene.advance("1h")
    assert not scene.email.accepted
    scene.document("categories", "offers")
    scene.advance("1h")
    assert sorted(bodies(scene.email)) == ["email 2", "email hello"]


def test_a_required_message_does_not_wait():
    scene = Scene()
    scene.template("code", template(required=True))
    spoil(scene, "orders")
    assert scene.outcome(scene.send("code"))[0] == "sent"


def test_a_groups_update_becomes_a_dead_letter_that_can_be_replayed():
    scene = Scene()
    spoil(scene, "like")
    scene.engage("ben", target_user_id="ana")
    scene.document("categories", "like")
    scene.replay(*scene.letters())
    assert bodies(scene.push) == ["Ben liked your post"]
