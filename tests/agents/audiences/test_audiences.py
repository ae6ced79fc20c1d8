from collections import Counter
from functools import partial

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.audiences import agent, members
from agents.providers.base import RetryLater, Undeliverable
from schemas import topics
from schemas.errors import Conflict, Invalid
from schemas.ids import hash_of, key_for
from tables.campaigns import CAMPAIGNS, total_of
from tables.users import USERS
from tests.support.scenes import Scene, bodies, offer, per_user, template
from tests.support.world import at


@pytest.fixture
def scene(monkeypatch):
    monkeypatch.setattr(agent, "PAGE_SIZE", 3)
    monkeypatch.setattr(agent, "_FIRST_PAGE_SIZE", 2)
    return Scene()


def join(scene, *names, audience="fans", **fields):
    for name in names:
        scene.update(name, "subscribe", audience=audience, **fields)


def tell(scene, template_id="offer", audience="fans", **fields):
    return scene.submit(
        templateId=template_id, audience=audience, **{"variables": {"text": "hi"}} | fields
    )


def audiences(scene, user_id):
    return scene.simulator.call(hash_of(user_id), partial(members.audiences_of, user_id=user_id))


def totals(scene, campaign_id):
    read = lambda batch: batch.get(CAMPAIGNS, key_for(campaign_id))  # noqa: E731
    parts = [scene.simulator.call(n, read) for n in range(len(scene.simulator.partitions))]
    return {channel: own for channel, own in total_of(filter(None, parts)).counts.items() if own}


def test_each_member_gets_one_message_and_the_request_says_how_many(scene):
    crowd = scene.crowd(40)
    join(scene, *crowd[:30])
    sent = tell(scene, **{"except": ["user0", "ana"]})
    assert per_user(scene.email) == Counter(crowd[1:30])
    assert scene.steps(sent) == [("queued", "fanning_out"), ("sent", "fanned_out")]
    assert scene.status(sent).detail == "members: 29"
    assert totals(scene, sent) == {"": {"accepted": 29}, "email": {"sent": 29}}
    assert not scene.unfinished() and not scene.stored("fan-outs")


def test_a_repeat_by_kafka_or_http_sends_nothing_more(scene):
    join(scene, *scene.crowd(5))
    request = {"idempotencyKey": "k", "templateId": "offer", "audience": "fans"}
    scene.publish(topics.NOTIFICATIONS_MARKETING, request, request)
    scene.submit(**request)
    assert len(scene.email.accepted) == 5
    with pytest.raises(Conflict):
        scene.submit(**request, **{"except": ["user1"]})


def test_someone_in_two_audiences_gets_one_message_for_one_key(scene):
    scene.crowd(3)
    join(scene, "user0", "user1")
    join(scene, "user1", "user2", audience="staff")
    tell(scene, idempotencyKey="k")
    tell(scene, audience="staff", idempotencyKey="k")
    assert per_user(scene.email) == Counter(["user0", "user1", "user2"])


def test_an_unknown_audience_is_empty_and_says_so(scene):
    assert scene.outcome(tell(scene, audience="fnas")) == ("suppressed", "empty_audience")


def test_everyone_is_every_user_who_is_not_erased(scene):
    crowd = scene.crowd(20)
    scene.update("user3", "erase")
    scene.prefer("user4", categories={"offers": False})
    tell(scene, audience="everyone")
    assert per_user(scene.email) == Counter({"ana", *crowd} - {"user3", "user4"})


def test_everyone_includes_users_whose_ids_were_not_stored(scene):
    crowd = scene.crowd(10)
    for name in crowd:
        user = msgspec.structs.replace(scene.user(name), id="", created_ms=0)
        put = partial(lambda b, k, u: b.put(USERS, k, u), k=key_for(name), u=user)
        scene.simulator.call(hash_of(name), put)
    scene.expire("migrations")
    tell(scene, audience="everyone")
    scene.advance("10s")
    assert per_user(scene.email) == Counter(["ana", *crowd])


def test_those_who_join_after_it_starts_or_leave_before_their_turn_are_left_out(scene):
    crowd = scene.crowd(12)
    join(scene, *crowd[:10])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(agent.Audiences, "_is_paused", lambda self, fan_out: True)
        tell(scene)
        scene.advance("1s")
        join(scene, "user10", "user1")  # Joining again changes nothing.
        scene.update("user2", "unsubscribe", audience="fans")
    scene.advance("2s")
    assert per_user(scene.email) == Counter(set(crowd[:10]) - {"user2"})


def test_a_scheduled_request_goes_to_those_who_are_members_then_with_its_own_template(scene):
    scene.crowd(2)
    join(scene, "user0")
    tell(scene, scheduleAt="2027-01-14T09:00:00Z")
    scene.template("offer", offer(body="changed"))
    scene.advance("1h")
    join(scene, "user1")
    assert not scene.email.calls
    scene.advance("1d")
    assert bodies(scene.email) == ["email hi"] * 2


def test_local_time_follows_each_zone_across_a_change_of_clocks():
    scene = Scene(start="2027-03-13T00:00:00Z")
    zones = {"user0": "Pacific/Kiritimati", "user1": "America/New_York", "user2": "UTC"}
    for name in scene.crowd(3):
        scene.update(name, timezone=zones[name])
    join(scene, *zones)
    tell(scene, scheduleAt="2027-03-14T09:00:00", localTime=True, ttlSeconds=600)
    scene.send("order", "user1", scheduleAt="2027-03-13T09:00:00", localTime=True)
    scene.advance("3d")
    assert [(e["userId"], at(e["at"])) for e in scene.statuses(reason="accepted_by_provider")] == [
        ("user1", at("2027-03-13T14:00:00Z")),
        ("user0", at("2027-03-13T19:00:00Z")),
        ("user2", at("2027-03-14T09:00:00Z")),
        ("user1", at("2027-03-14T13:00:00Z")),
    ]


def test_a_cancelled_campaign_that_is_sent_again_skips_those_it_reached(scene):
    join(scene, *(crowd := scene.crowd(12)))
    scene.order("throttle", "campaign", "sale", 1)
    tell(scene, campaignId="sale", idempotencyKey="k")
    scene.advance("5s")
    scene.order("cancel", "campaign", "sale")
    assert 0 < len(scene.email.accepted) < 12
    scene.advance("1s")
    tell(scene, campaignId="sale", idempotencyKey="k")
    scene.advance("10m")
    assert per_user(scene.email) == Counter(crowd)


def test_an_event_goes_to_each_followers_own_group_but_not_to_its_actor(scene):
    join(scene, "ana", "ben", "cy", audience="thread")
    for actor in ("ben", "dee"):
        scene.engage(actor, event_type="comment", target_user_id=None, target_audience="thread")
    scene.advance("16m")
    counts = {name: scene.inbox(name)["items"][0]["params"]["count"] for name in ("ana", "ben")}
    assert counts == {"ana": 2, "ben": 1}
    assert not scene.inbox("dee")["items"]


def test_the_latest_of_joining_and_leaving_wins_and_erasure_removes_both(scene):
    scene.update("ana", "unsubscribe", audience="fans", updatedAt="2027-01-13T11:00:00Z")
    join(scene, "ana", updatedAt="2027-01-13T10:00:00Z")
    join(scene, "ana", audience="staff")
    assert audiences(scene, "ana") == ["staff"]
    scene.update("ana", "erase")
    assert not scene.stored("memberships")


def test_leaving_applies_even_if_the_rest_of_the_update_is_invalid(scene):
    join(scene, "ana")
    scene.update("ana", "unsubscribe", audience="fans", email="nonsense")
    assert audiences(scene, "ana") == [] and len(scene.letters()) == 1


def test_a_user_has_a_limit_of_audiences(scene, monkeypatch):
    monkeypatch.setattr(members, "MAX_AUDIENCES_PER_USER", 1)
    join(scene, "ana")
    join(scene, "ana", audience="staff")
    assert audiences(scene, "ana") == ["fans"]
    assert "at most 1" in scene.letters()[0]["reason"]


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"audience": "fans", "userId": "ana"}, "audience"),
        ({"audience": "fans", "to": {"email": "a@example.com"}}, "audience"),
        ({"userId": "ana", "except": ["ben"]}, "except"),
        ({"userId": "ana", "localTime": True}, "localTime"),
        ({"userId": "ana", "localTime": True, "scheduleAt": "2027-01-20T09:00:00Z"}, "localTime"),
    ],
)
def test_a_request_that_contradicts_itself_is_refused(scene, fields, field):
    with pytest.raises(Invalid) as refusal:
        scene.submit(templateId="offer", **fields)
    assert refusal.value.field == field


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([None, RetryLater("busy"), Undeliverable("no")])), st.booleans())
def test_totals_agree_with_the_status_topic(answers, falls_back):
    scene = Scene()
    scene.template("news", template("sms email inbox", fallback=falls_back))
    join(scene, *scene.crowd(5), "nobody")
    scene.prefer("user1", channels={"sms": False})
    scene.prefer("user2", categories={"orders": False})
    scene.sms.fail(*answers)
    sent = tell(scene, "news")
    for wait in ("1s", "1m", "2d"):
        scene.advance(wait)
        events = [e for e in scene.statuses(campaignId=sent) if e["deliveryId"]]
        latest = {e["deliveryId"]: (e["channel"], e["status"]) for e in events}
        counts = totals(scene, sent)
        whole = counts.pop("")
        assert {(c, s): n for c in counts for s, n in counts[c].items()} == Counter(latest.values())
    assert whole == {"accepted": 6, "suppressed": 1}


def test_a_sent_sms_has_its_country_segments_and_price():
    scene = Scene()
    scene.agents.provider_router.dispatchers["sms"].prices = {"GB": 0.04}
    scene.send("order", text="x" * 200)
    queued, sent = scene.statuses(channel="sms")
    assert (queued["country"], queued["price"]) == ("GB", None)
    assert (sent["country"], sent["segments"], sent["price"]) == ("GB", 2, 0.08)
