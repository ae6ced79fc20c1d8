"""A campaign's totals and state, where its messages are replayed, withdrawn or cancelled."""

import pytest

from agents.channels import queue_of
from agents.delivery.sender import Sender
from app.http import campaigns
from schemas import topics
from schemas.errors import Conflict, NotFound
from schemas.ids import hash_in_id, key_for
from tables.campaigns import CAMPAIGNS, total_of
from tests.agents.audiences.test_audiences import join, tell, totals
from tests.support.scenes import Scene, offer, per_user


def state(scene, campaign_id):
    read = lambda batch: batch.get(CAMPAIGNS, key_for(campaign_id))  # noqa: E731
    parts = [scene.simulator.call(n, read) for n in range(len(scene.simulator.partitions))]
    return campaigns._view(scene, total_of(filter(None, parts))).status


def test_a_replay_takes_the_place_of_the_failures_that_it_mends():
    scene = Scene()
    scene.update("ana", "device", platform="ios", token="ana-tablet")
    scene.template("offer", offer("push email", body="{{ 1 // (text | length - 5) }}"))
    scene.send("offer", campaignId="sale")
    scene.advance("1s")
    scene.replay(scene.letters()[0])
    assert totals(scene, "sale") == {
        "": {"accepted": 1},
        "push": {"failed": 2},
        "email": {"failed": 1},
    }

    scene.template("offer", offer("push email"))
    scene.replay(scene.letters()[1])
    assert totals(scene, "sale") == {"": {"accepted": 1}, "push": {"sent": 2}, "email": {"sent": 1}}


def test_a_delivery_that_is_withdrawn_while_in_its_topic_no_longer_counts_as_queued():
    scene = Scene()
    scene.template("offer", offer("push email", fallback=True, fallback_after="10s"))
    held = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Sender, "on_records", lambda self, batch, items: held.extend(items))
        scene.send("offer", campaignId="sale")
        scene.advance("11s")
    for delivery in held:
        scene.post(queue_of(delivery), hash_in_id(delivery.id), delivery)
    assert not scene.push.calls
    assert totals(scene, "sale") == {
        "": {"accepted": 1},
        "push": {"cancelled": 1},
        "email": {"sent": 1},
    }


def test_a_campaign_is_cancelled_from_the_order_until_it_is_sent_again():
    scene = Scene()
    join(scene, "ana")
    tell(scene, campaignId="sale", scheduleAt="2027-01-14T09:00:00Z")
    scene.order("cancel", "campaign", "sale")
    assert state(scene, "sale") == "cancelled"
    scene.advance("1h")
    tell(scene, campaignId="sale", scheduleAt="2027-01-14T10:00:00Z")
    assert state(scene, "sale") == "sending"
    scene.advance("1d")
    assert (state(scene, "sale"), len(scene.email.accepted)) == ("done", 1)


@pytest.mark.parametrize("brand_comes_after", ["20s", "5m"])
def test_a_request_that_waits_or_is_replayed_fans_out_once(brand_comes_after):
    scene = Scene()
    join(scene, *(crowd := scene.crowd(5)))
    request = scene.request(templateId="offer", audience="fans", brand="acme", campaignId="sale")
    scene.publish(topics.NOTIFICATIONS_MARKETING, request, request)
    scene.advance(brand_comes_after)
    scene.document("brands", "acme")
    scene.order("pause", "campaign", "sale")
    for letter in scene.letters() * 2:
        scene.replay(letter)
    scene.advance("3d")
    scene.order("resume", "campaign", "sale")
    scene.advance("1h")
    assert per_user(scene.email) == dict.fromkeys(crowd, 1)
    assert len(scene.statuses(reason="fanning_out")) == 1
    assert totals(scene, "sale") == {"": {"accepted": 5, "suppressed": 1}, "email": {"sent": 5}}
    assert not scene.unfinished()


def test_leaving_an_audience_creates_no_user_but_still_overrules_an_earlier_joining():
    scene = Scene()
    scene.update("zed", "unsubscribe", audience="fans")
    with pytest.raises(NotFound):
        scene.user("zed")
    join(scene, "zed", updatedAt="2027-01-13T11:00:00Z")
    assert scene.outcome(tell(scene)) == ("suppressed", "empty_audience")


def test_a_repeat_cannot_name_another_campaign():
    scene = Scene()
    tell(scene, idempotencyKey="k", campaignId="sale")
    with pytest.raises(Conflict):
        tell(scene, idempotencyKey="k", campaignId="other")
