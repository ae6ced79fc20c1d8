"""The staging list, templates for each caller, and countries for SMS."""

import pytest

from agents.providers.base import RetryLater, Undeliverable
from app.settings import load_settings
from schemas.errors import BelfryError, Forbidden
from schemas.topics import NOTIFICATIONS_TRANSACTIONAL
from tests.support.scenes import EMAIL, PHONE, Scene, template
from tests.support.world import Scripted

NOT_ALLOWED = ("suppressed", "not_allowed")


def staging(*patterns):
    scene = Scene(f"delivery.allow = {list(patterns)}")
    scene.template("all", template("push sms email", required=True))
    return scene


def called(scene):
    return {name for name, provider in scene.providers.items() if provider.calls}


@pytest.mark.parametrize(
    ("patterns", "channels"),
    [
        ([], ""),
        (["*"], "push sms email"),
        (["*@EXAMPLE.com"], "email"),
        (["*@example.co", "*@*.example.com", "a?a*@example.com", "[a]na*@example.com"], ""),
        (["+44 20 7946*"], "sms"),
        (["+44 (0)20 7946 0123", EMAIL], "sms email"),
        (["user:an*"], "push sms email"),
        (["user:an", "user:ANA", "+1*"], ""),
    ],
)
def test_only_listed_recipients_reach_a_provider(patterns, channels):
    scene = staging(*patterns)
    sent = scene.send("all")
    assert called(scene) == set(channels.split())
    stopped = {
        each["channel"] for each in scene.statuses(notificationId=sent, reason="not_allowed")
    }
    assert stopped == {"push", "sms", "email"} - called(scene)
    assert not scene.unfinished() and not scene.letters()


def test_a_listed_user_cannot_name_a_stranger_in_to():
    scene = staging("user:ana", "*@example.com")
    assert scene.outcome(scene.send("order", to={"phone": "+12025550100"})) == NOT_ALLOWED
    scene.send("all", "anyone", to={"email": "Qa@Example.com"})
    assert called(scene) == {"email"}


def test_a_webhook_is_allowed_by_its_user_and_never_by_how_its_url_ends():
    providers = {"webhook": Scripted("webhook")}
    scene = Scene('delivery.allow = ["*@example.com", "user:qa"]', providers=providers)
    scene.template("hook", template("webhook") + 'webhook.body = "hello"')
    for name in ("ana", "qa"):
        url = f"https://hooks.example/{name}@example.com"
        scene.update(name, "endpoint", channel="webhook", url=url, secret="s")
        scene.send("hook", name)
    assert [each.user_id for each in providers["webhook"].calls] == ["qa"]


def test_a_social_alert_is_stopped_and_its_row_is_kept():
    scene = staging("user:qa-*")
    scene.engage("ben", target_user_id="ana")
    scene.advance("1s")
    assert not called(scene) and scene.statuses(reason="not_allowed")
    assert len(scene.inbox("ana")["items"]) == 1


def test_a_retry_does_not_follow_its_user_to_an_unlisted_address():
    scene = staging(PHONE)
    scene.sms.fail(RetryLater("503"))
    sent = scene.send("order")
    scene.update("ana", phone="+12025550100")
    scene.advance("1m")
    assert scene.outcome(sent) == NOT_ALLOWED and len(scene.sms.calls) == 1


def test_retries_and_replays_from_before_the_list_are_stopped():
    before = Scene()
    before.sms.fail(Undeliverable("400"), RetryLater("503"))
    sent = [before.send("order"), before.send("order")]
    scene = staging()
    scene.take_over(before)
    scene.replay(before.letters()[0])
    scene.advance("1m")
    assert {each["notificationId"] for each in scene.statuses(reason="not_allowed")} == set(sent)
    assert not called(scene)


def test_a_text_to_another_country_falls_back():
    scene = Scene('channels.sms.countries = ["us"]')
    scene.template("code", template("sms email", fallback=True))
    scene.send("code")
    assert called(scene) == {"email"}
    jamaican = scene.send("order", to={"phone": "+18762101234"})
    assert scene.outcome(jamaican) == ("suppressed", "country_not_allowed")
    assert scene.status(scene.send("order", to={"phone": "+12025550100"})).status == "sent"


def test_a_caller_sends_only_its_own_templates():
    scene = Scene('callers.shop = { key = "k", scopes = ["send"], templates = ["ord*"] }')
    scene.template("code", template())
    scene.send("order", caller="shop")
    scene.send("code", caller="login")
    with pytest.raises(Forbidden, match="shop may not send the template code"):
        scene.send("code", caller="shop")
    record = scene.request(userId="ana", templateId="code", caller="shop")
    scene.publish(NOTIFICATIONS_TRANSACTIONAL, record)
    assert len(scene.statuses(status="rejected", reason="template_not_allowed")) == 1
    assert len(scene.sms.calls) == 2


@pytest.mark.parametrize(
    ("name", "value", "problem"),
    [
        ("DELIVERY__ALLOW", "example.com", "delivery.allow: 'example.com' is not like"),
        ("DELIVERY__ALLOW", "202555*", "is not like"),
        ("DELIVERY__ALLOW", "@example.com", "must be one address"),
        ("DELIVERY__ALLOW", "+1202555", "wrong number of digits"),
        ("CHANNELS__SMS__COUNTRIES", "US,UK", "UK is not a country's ISO code"),
        ("CHANNELS__EMAIL__COUNTRIES", "US", "is only for sms"),
        ("HTTP__PREVIOUS_SECRETS", "short", "at least 16 characters"),
    ],
)
def test_a_setting_that_could_not_work_is_refused(name, value, problem):
    with pytest.raises(BelfryError, match=problem):
        load_settings(environ={f"BELFRY_{name}": value})
