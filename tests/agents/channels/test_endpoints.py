"""Webhooks, chat and web push on the simulator: topics, removal, secrecy and isolation."""

import json

import pytest
from hypothesis import given, settings, strategies

from agents.delivery.endpoint_limits import EndpointLimits, place_of
from agents.inbox.badge import update_badge
from agents.providers.base import AddressBusy, DeadAddress, InDoubt, RetryLater, Undeliverable
from app.topics import needed_topics
from schemas.topics import NOTIFICATIONS_MARKETING, NOTIFICATIONS_TRANSACTIONAL
from tests.support import scenes
from tests.support.fakes.endpoints import SECRET, FakeWebPush
from tests.support.world import Scripted, _pass

URL = "https://hooks.example/T0/hunter2"
TEMPLATE = """
category = "alerts"
priority = "%s"
channels = ["%s"]
variables = { text = "string" }
[locales.en]
%s.body = "{{ text }}"
"""


class Endpoints(Scripted):
    """Any URL with `dead` in it takes `takes_ms`, and then fails with `error`."""

    def __init__(self, error, takes_ms):
        super().__init__("webhook")
        self.error, self.dead_ms, self.stuck, self.most_stuck = error, takes_ms, 0, 0

    async def send(self, message):
        if "dead" not in message.address:
            return await super().send(message)
        self.calls.append(message)
        self.stuck += 1
        self.most_stuck = max(self.most_stuck, self.stuck)
        await _pass(self.dead_ms)
        self.stuck -= 1
        if self.error:
            raise self.error
        return "late"


def scene_with(toml="", channel="webhook", priority="transactional", **providers):
    scene = scenes.Scene(toml, providers=providers)
    scene.template("alert", TEMPLATE % (priority, channel, channel))
    return scene


def add_endpoint(scene, user_id="ana", url=URL):
    scene.update(user_id, "endpoint", channel="webhook", url=url, secret=SECRET)


def flood(scene, user_ids, topic=NOTIFICATIONS_TRANSACTIONAL):
    requests = [
        scene.request(userId=each, templateId="alert", variables={"text": "x"}) for each in user_ids
    ]
    scene.publish(topic, *requests)


def test_a_channel_has_topics_only_when_it_is_configured():
    def names(toml):
        return {topic.name for topic in needed_topics(scenes.settings(toml))}

    usual = names("")
    assert {"sms-marketing", "push-social", "email-transactional"} <= usual
    assert not [name for name in usual if name.startswith(("webhook", "chat"))]
    for toml, channel in [
        ("[providers.a]\nkind = 'slack'", "chat"),
        ("[channels.webhook]", "webhook"),
    ]:
        assert names(toml) - usual == {
            f"{channel}-{p}" for p in ("transactional", "social", "marketing")
        }


def test_a_message_for_a_channel_that_is_not_configured_fails_with_a_letter():
    scene = scene_with()
    add_endpoint(scene)
    assert scene.outcome(scene.send("alert")) == ("failed", "no_provider")
    assert [letter["reason"] for letter in scene.letters()] == ["no_provider"]


def test_each_endpoint_gets_a_delivery_and_consent_applies():
    scene = scene_with(hooks=(hooks := Scripted("webhook")))
    assert scene.outcome(scene.send("alert")) == ("suppressed", "no_address")
    add_endpoint(scene)
    add_endpoint(scene, url=f"{URL}-2")
    assert scene.outcome(scene.send("alert")) == ("sent", "accepted_by_provider")
    assert [(m.address, m.secret.reveal()) for m in hooks.accepted] == [
        (URL, SECRET),
        (f"{URL}-2", SECRET),
    ]
    scene.prefer(channels={"webhook": False})
    assert scene.outcome(scene.send("alert")) == ("suppressed", "channel_opt_out")


@pytest.mark.parametrize("named", ["office", "teams"])
def test_a_chat_endpoint_goes_to_the_provider_of_its_name_or_kind(named):
    slack, teams = Scripted("chat"), Scripted("chat")
    toml = "providers.slack.kind = 'slack'\nproviders.office.kind = 'teams'"
    scene = scene_with(toml, "chat", slack=slack, office=teams)
    scene.update("ana", "endpoint", channel="chat", provider=named, url=URL)
    scene.send("alert", text="x" * 4000)
    assert (slack.calls, [len(m.content.body) for m in teams.calls]) == ([], [3000])


def test_a_gone_endpoint_is_removed_and_the_others_stay():
    scene = scene_with(hooks=(hooks := Scripted("webhook")))
    add_endpoint(scene)
    add_endpoint(scene, url=f"{URL}-2")
    scene.advance("1s")
    hooks.fail(DeadAddress("http_410"))
    first, second = scene.status(scene.send("alert")).per_channel
    assert (first.status, first.reason, second.status) == ("failed", "dead_address", "sent")
    assert [each.url for each in scene.user("ana").endpoints] == [f"{URL}-2"]


def test_a_browser_gets_alerts_with_its_keys_and_no_silent_updates():
    web, keys = Scripted("push", "web"), FakeWebPush().keys
    scene = scenes.Scene(providers={"web": web})
    scene.update("owner", "device", platform="web", token=URL, keys=keys)
    scene.engage("ben", "cy")
    scene.advance("20m")
    scene.with_inbox("owner", lambda inbox: update_badge(inbox._uow, "owner"))
    assert [(m.address, m.keys.auth, m.silent) for m in web.calls] == [(URL, keys["auth"], False)]


def test_only_the_user_s_record_holds_a_url_or_a_secret(caplog):
    scene = scene_with(hooks=(hooks := Scripted("webhook")))
    add_endpoint(scene)
    hooks.fail(RetryLater("http_500"), Undeliverable("private_address"))
    sent = scene.send("alert")
    assert scene.traces("hunter2", SECRET) == {"users"}
    scene.advance("1m")
    (letter,) = scene.letters()
    said = json.dumps([letter, scene.statuses()]) + caplog.text
    assert "hunter2" not in said and SECRET not in said
    scene.replay(letter)
    assert scene.outcome(sent) == ("sent", "accepted_by_provider")


@pytest.mark.parametrize("is_removed", [False, True])
def test_a_letter_holds_no_browser_s_url_and_is_replayed_to_that_browser_alone(is_removed):
    scene = scene_with(channel="push", web=(web := Scripted("push", "web")))
    for url in (URL, f"{URL}-2"):
        scene.update("bo", "device", platform="web", token=url, keys=FakeWebPush().keys)
    web.fail(Undeliverable("http_400"))
    scene.send("alert", "bo")
    (letter,) = scene.letters()
    assert "hunter2" not in json.dumps(letter)
    if is_removed:
        scene.update("bo", "device_removed", token=URL)
    scene.replay(letter)
    assert [each.address for each in web.accepted] == [f"{URL}-2", *[URL] * (not is_removed)]


@pytest.mark.parametrize(
    ("error", "takes_ms"),
    [
        (InDoubt("timeout"), 10_000),
        (None, 9000),
        (RetryLater("connect_failed"), 1),
        (AddressBusy("http_429", 60_000), 1),
    ],
    ids=["silent", "slow", "refusing", "throttling"],
)
@pytest.mark.parametrize(
    "urls",
    [
        ["https://hooks.example/dead"],
        [f"https://dead{n}.example/" for n in range(150)],
        [f"https://dead.example/{n}" for n in range(1000)],
    ],
    ids=["on the same host", "on many hosts", "many on one host"],
)
def test_thousands_queued_for_bad_endpoints_delay_no_other(error, takes_ms, urls):
    scene = scene_with(hooks=(hooks := Endpoints(error, takes_ms)))
    add_endpoint(scene)
    for number, url in enumerate(urls):
        add_endpoint(scene, f"user{number}", url)
    flood(scene, [f"user{n % len(urls)}" for n in range(2000)])
    dispatcher = scene.agents.provider_router.dispatchers["hooks"]
    for wait in ("1ms", "3s"):
        scene.advance(wait)
        assert scene.outcome(scene.send("alert")) == ("sent", "accepted_by_provider")
        assert (dispatcher.breaker, dispatcher.stalled, dispatcher.throttled) == (
            "closed",
            False,
            False,
        )
    hooks.takes_ms = 50
    flood(scene, ["ana"] * 100)
    scene.advance("1s")
    assert len(hooks.accepted) == 102
    assert hooks.most_stuck <= (10 if len(urls) == 1 else 750)


def test_a_bad_endpoint_leaves_others_their_share_of_a_rate_limit():
    hooks = Endpoints(RetryLater("connect_failed"), 1)
    scene = scene_with("[providers.hooks]\nkind = 'webhook'\nrate_per_second = 10", hooks=hooks)
    add_endpoint(scene)
    add_endpoint(scene, "ben", "https://dead.example/")
    flood(scene, ["ben"] * 1000)
    sent = scene.send("alert")
    scene.advance("2s")
    assert scene.outcome(sent) == ("sent", "accepted_by_provider")


def test_a_backlog_drains_once_each_and_faster_as_its_endpoint_proves_quick():
    scene = scene_with(hooks=(hooks := Scripted("webhook")))
    hooks.takes_ms = 50
    add_endpoint(scene)
    flood(scene, ["ana"] * 2000)
    scene.advance("5s")
    assert len({each.delivery_id for each in hooks.calls}) == len(hooks.accepted) == 2000
    assert scene.unfinished() == scene.stored("backlogs") == []


@pytest.mark.parametrize("hangs", [False, True])
def test_a_campaign_to_one_host_stays_in_kafka_only_while_that_host_answers(hangs):
    scene = scene_with(priority="marketing", hooks=(hooks := Endpoints(None, 100)))
    user_ids = [f"user{number}" for number in range(1000)]
    for each in user_ids:
        add_endpoint(scene, each, f"https://dead.example/{each}")
    add_endpoint(scene)
    flood(scene, user_ids[:1], NOTIFICATIONS_MARKETING)
    scene.advance("200ms")
    hooks.dead_ms = 15_000 if hangs else 100
    flood(scene, [*user_ids, "ana"], NOTIFICATIONS_MARKETING)
    assert (hooks.stuck, scene.stored("backlogs")) == (600, [])
    scene.advance("1s")
    assert [each.user_id for each in hooks.accepted] == ["ana"]
    assert len(hooks.calls) == (602 if hangs else 1002)


def test_retry_after_holds_all_of_an_endpoint_s_messages():
    scene = scene_with(hooks=(hooks := Scripted("webhook")))
    add_endpoint(scene)
    hooks.fail(AddressBusy("http_429", 30_000))
    scene.send("alert")
    scene.send("alert")
    scene.advance("29s")
    assert len(hooks.calls) == 1
    scene.advance("2s")
    assert len(hooks.accepted) == 2


@settings(derandomize=True, max_examples=50, deadline=None)
@given(
    strategies.lists(
        strategies.tuples(*[strategies.integers(0, n) for n in (2, 9, 3)]), max_size=200
    )
)
def test_places_are_never_overdrawn_and_all_come_back(steps):
    limits, held = EndpointLimits(12), []
    for host, path, releases in steps:
        if not limits.obstacle(place := place_of(f"https://{host}/{path}"), 0, urgent=True):
            limits.take(place)
            held.append(place)
        assert len(held) <= 12 and sum(each.host == place.host for each in held) <= 8
        if held and not releases:
            limits.release(held.pop(0))
    for place in held:
        limits.release(place)
    assert limits.room(place_of("https://0/0"), 0, urgent=False) == 8
