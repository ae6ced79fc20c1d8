"""Two brands that share a deployment, and sometimes a provider."""

import pytest

from agents.providers.base import DeadAddress, RetryLater
from schemas.errors import Conflict, Invalid
from schemas.topics import AGGREGATED_NOTIFICATIONS, NOTIFICATIONS_TRANSACTIONAL
from tests.support.scenes import EMAIL, PHONE, Scene, bodies, template
from tests.support.world import Scripted

SENDERS = {"ses-acme": "hi@acme.example", "ses-zen": "hi@zen.example", "relay": "it@corp.example"}
NUMBERS = {"us": "+12025550101", "us-spare": "+12025550101", "uk": "+442079460000"}
SETTINGS = "\n".join(
    f'providers.{name} = {{ kind = "{kind}", region = "us-east-1", sender = "{sender}" }}'
    for kind, senders in (("ses", SENDERS), ("sns", NUMBERS))
    for name, sender in senders.items()
)
BRAND = """
email = { from = "%(name)s <hi@%(id)s.example>", reply_to = "help@%(id)s.example" }
sms.from = "%(name)s"
providers = ["ses-%(id)s", "relay", "apns-%(id)s"]
variables.name = "%(name)s"
"""
NOT_OURS = DeadAddress("DeviceTokenNotForTopic", suspect=True)


@pytest.fixture
def world():
    providers = {name: Scripted("email") for name in SENDERS}
    providers |= {name: Scripted("sms") for name in NUMBERS}
    providers |= {f"apns-{name}": Scripted("push", "ios") for name in ("acme", "zen")}
    world = Scene(SETTINGS, providers=providers)
    for name in ("acme", "zen"):
        world.document("brands", name, BRAND % {"id": name, "name": name.title()})
    world.template("reset", template("email push sms", body="{{ brand.name }}"))
    world.update("bo", email=EMAIL, phone=PHONE)
    return world


def go_down(world, *names):
    for name in names:
        world.providers[name].behaviour = lambda message: RetryLater("503")


def come_back(world, *names):
    for name in names:
        world.providers[name].behaviour = lambda message: None


def test_two_brands_and_two_apps_go_through_an_outage_under_their_own_names(world):
    users = world.crowd(10)
    for user in users:
        for app in ("acme", "zen"):
            world.update(user, "device", platform="ios", token=app + user, provider=f"apns-{app}")
    go_down(world, "ses-acme", "apns-acme", "us")
    for user in users:
        for brand in ("acme", "zen"):
            world.send("reset", user, brand=brand)
        world.advance("5s")
    world.advance("2m")
    assert len(world.providers["relay"].accepted) == len(world.providers["apns-zen"].accepted) == 10
    come_back(world, "ses-acme", "apns-acme", "us")
    world.advance("10m")

    accepted = 0
    for name, provider in world.providers.items():
        accepted += len(provider.accepted)
        for call in provider.calls:
            channel, brand = call.content.body.split()
            own = brand.lower()
            assert name in (f"ses-{own}", f"apns-{own}", "relay", *NUMBERS)
            senders = {"email": f"{brand} <hi@{own}.example>", "sms": brand, "push": None}
            assert call.sender == senders[channel]
            assert channel != "push" or call.address == own + call.user_id
            assert channel != "email" or call.reply_to == f"help@{own}.example"
    assert (accepted, world.letters(), world.unfinished()) == (60, [], [])
    assert len(world.statuses(status="sent", brand="acme")) == 30


def test_a_brand_with_no_sender_keeps_its_first_providers(world):
    world.document("brands", "plain")
    go_down(world, "ses-acme", "us", "us-spare")
    world.send("reset", "bo", brand="plain")
    world.advance("1m")
    assert [each.sender for each in world.providers["ses-zen"].accepted] == ["hi@acme.example"]
    assert world.providers["uk"].calls == []
    come_back(world, "us-spare")
    world.advance("5m")
    assert len(world.providers["us-spare"].accepted) == 1


def test_with_no_brand_each_provider_sends_as_itself(world):
    go_down(world, "ses-acme", "us", "us-spare")
    world.send("reset", "bo")
    world.advance("2m")
    assert [each.sender for each in world.providers["ses-zen"].accepted] == [None]


def test_another_brands_token_is_neither_used_nor_dropped(world):
    world.providers["apns-acme"].behaviour = lambda message: NOT_OURS
    world.update("bo", "device", platform="ios", token="of-zen")
    for _ in range(30):
        sent = world.send("reset", "bo", brand="acme", channels=["push"])
        assert world.outcome(sent) == ("suppressed", "no_address")
    assert (world.providers["apns-zen"].calls, len(world.user("bo").devices)) == ([], 1)
    assert world.outcome(world.send("reset", "bo", brand="zen", channels=["push"]))[0] == "sent"


def test_a_device_goes_only_to_its_own_provider(world):
    world.update("bo", "device", platform="ios", token="of-zen", provider="apns-zen")
    world.providers["apns-zen"].fail(RetryLater("503"), DeadAddress("Unregistered"))
    world.send("reset", "bo", channels=["push"])
    world.advance("1m")
    assert (world.providers["apns-acme"].calls, world.user("bo").devices) == ([], [])


def test_a_provider_that_has_left_the_settings_does_not_free_its_brand(world):
    world.document("brands", "old", 'providers = ["gone"]')
    sent = world.send("reset", "bo", brand="old", channels=["email"])
    assert world.outcome(sent) == ("failed", "no_provider")


def test_the_request_overrides_the_templates_brand_and_the_template_its_sender(world):
    world.template("own", template("email", brand="acme", reply_to="t+{{ text }}@acme.example"))
    world.send("own", text="7")
    world.send("own", text="8", brand="zen")
    (first,), (second,) = (world.providers[name].accepted for name in ("ses-acme", "ses-zen"))
    assert (first.sender, first.reply_to) == ("Acme <hi@acme.example>", "t+7@acme.example")
    assert second.sender == "Zen <hi@zen.example>"
    assert world.outcome(world.send("own", text="a\r\nBcc: b")) == ("failed", "render_failed")


@pytest.mark.parametrize("filler", ["", "Dear reader. " * 100])
def test_a_message_keeps_its_versions_after_they_change_or_go(world, filler):
    world.document("layouts", "main", 'locales.en.body = "{{ content }} {{ brand.name }}"')
    world.document(
        "brands", "b", 'layout = "main"\nemail.from = "a@b.example"\nvariables.name = "B"'
    )
    world.template("letter", template("email", body=filler + "old"))
    world.send("letter", brand="b", scheduleAt=world.now_ms() + 5000)
    for number in range(50):
        world.document("layouts", "main", f'locales.en.body = "{number} {{{{ content }}}}"')
    world.document("brands", "b", 'email.from = "new@b.example"')
    for plural, name in (("templates", "letter"), ("brands", "b"), ("layouts", "main")):
        world.delete_document(plural, name)
    with pytest.raises(Invalid, match="no such template"):
        world.send("letter")
    world.advance("1m")
    (sent,) = world.providers["ses-acme"].accepted
    assert (sent.content.body, sent.sender) == (f"email {filler}old B", "a@b.example")


def test_an_unknown_brand_is_refused_by_name_and_can_be_replayed(world):
    with pytest.raises(Invalid, match="brand: there is no brand 'new'"):
        world.send("order", brand="new")
    request = world.request(userId="ana", templateId="order", brand="new")
    world.publish(NOTIFICATIONS_TRANSACTIONAL, request)
    world.advance("2m")
    (letter,) = world.letters()
    assert letter["reason"] == "unknown_brand"
    world.document("brands", "new", 'sms.from = "New"')
    world.replay(letter)
    assert [each.sender for each in world.providers["us"].accepted] == ["New"]


def test_one_key_cannot_stand_for_two_brands(world):
    world.send("order", idempotencyKey="1", brand="acme")
    with pytest.raises(Conflict):
        world.send("order", idempotencyKey="1", brand="zen")


def test_a_digest_holds_one_brand(world):
    world.template("sum", template("email", body="{{ digest.count }}", digest="1m"))
    for brand in ("acme", "zen", "acme"):
        world.send("sum", brand=brand)
    world.advance("2m")
    assert [bodies(world.providers[f"ses-{b}"]) for b in ("acme", "zen")] == [
        ["email 2"],
        ["email 1"],
    ]


def test_a_groups_updates_have_its_brand(world):
    for app in ("acme", "zen"):
        world.update("owner", "device", platform="ios", token=app, provider=f"apns-{app}")
    world.engage("ana", "bo", brand="zen")
    world.advance("20m")
    assert [each["brand"] for each in world.written(AGGREGATED_NOTIFICATIONS)] == ["zen"] * 2
    assert [len(world.providers[f"apns-{app}"].calls) for app in ("acme", "zen")] == [0, 2]
    assert {each["brand"] for each in world.statuses(userId="owner")} == {"zen"}
    world.engage("ana", entity_id="post_2", brand="unheard-of")
    assert "no brand 'unheard-of'" in str(world.letters())


def test_rollups_keep_brands_apart(world):
    for app in ("acme", "zen"):
        world.update("owner", "device", platform="ios", token=app, provider=f"apns-{app}")
    for number in range(40):
        brand = ("acme", "zen")[number % 2]
        world.engage(f"{brand}fan", entity_id=f"post_{number}", brand=brand)
    world.advance("30m")
    for app, other in (("acme", "Zenfan"), ("zen", "Acmefan")):
        texts = bodies(world.providers[f"apns-{app}"])
        assert texts
        assert not any(other in text for text in texts)


def test_an_audience_keeps_the_brand_that_its_request_was_admitted_with(world):
    world.update("bo", "subscribe", audience="fans")
    when = world.now_ms() + 5000
    world.submit(audience="fans", templateId="reset", brand="zen", scheduleAt=when)
    world.delete_document("brands", "zen")
    world.advance("1m")
    assert bodies(world.providers["ses-zen"]) == ["email Zen"]
