"""Opens and clicks, which providers report long after a delivery has ended."""

import pytest

from tests.agents.audiences.test_audiences import totals
from tests.support.scenes import Scene
from tests.support.world import Scripted


@pytest.fixture
def scene():
    scene = Scene(providers={"email": Scripted("email", sends_receipts=True)})
    scene.sent = scene.send("offer", campaignId="spring")
    return scene


def report(scene, *outcomes):
    for outcome in outcomes:
        scene.webhook(scene.email.accepted[0], outcome, "email")
    scene.advance("1s")
    return [status for status, _ in scene.steps(scene.sent)][2:]


def test_each_is_reported_once_even_weeks_later(scene):
    report(scene, "delivered")
    assert scene.unfinished() == []
    scene.advance("20d")
    report(scene, "opened", "opened")
    assert scene.outcome(scene.sent) == ("opened", "receipt")
    scene.expire("marks")
    assert report(scene, "clicked", "opened", "delivered") == ["delivered", "opened", "clicked"]
    events = scene.statuses(notificationId=scene.sent)
    assert len({each["eventId"] for each in events}) == len(events)
    assert (events[-1]["campaignId"], events[-1]["channel"]) == ("spring", "email")
    counted = {status: n for status, n in totals(scene, "spring")["email"].items() if n}
    assert counted == {"delivered": 1, "opened": 1, "clicked": 1}


def test_in_any_order_the_furthest_step_stands(scene):
    report(scene, "clicked")
    assert report(scene, "opened", "delivered") == ["delivered", "clicked", "opened"]
    assert scene.outcome(scene.sent) == ("clicked", "receipt")


def test_an_open_brings_back_nothing_of_someone_who_was_erased(scene):
    report(scene, "delivered")
    scene.update("ana", "erase")
    assert report(scene, "opened") == ["delivered"]
    scene.advance("3h")
    assert scene.steps(scene.sent)[-1] == ("delivered", "receipt")
    assert not scene.traces(" tracked")
