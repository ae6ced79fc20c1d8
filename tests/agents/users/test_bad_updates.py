"""An update on Kafka that is partly invalid is reported, and its withdrawals still apply."""

import json

import pytest

from schemas.errors import NotFound
from schemas.topics import USER_UPDATES
from tests.support.scenes import EMAIL, TOKEN, Scene

OPT_OUT = {"type": "preferences", "userId": "ana", "categories": {"marketing": False}}


@pytest.fixture
def scene():
    return Scene()


@pytest.mark.parametrize("partition", range(3))
@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (OPT_OUT | {"locale": "English"}, "locale: "),
        (OPT_OUT | {"timezone": "GMT+01:00"}, "timezone: "),
        (OPT_OUT | {"updatedAt": "yesterday"}, "updatedAt: "),
        (OPT_OUT | {"updatedAt": 20270113}, "updatedAt: "),
        (OPT_OUT | {"channels": {"fax": False}}, "channels"),
        (OPT_OUT | {"categories": {"marketing": "no", "news": 7}}, "categories"),
        (OPT_OUT | {"type": "preference"}, "type: "),
        (OPT_OUT | {"quiet_hours": {"start": "22:00", "end": "08:00"}}, "quiet_hours: "),
        (OPT_OUT | {"note": "x" * 70_000}, "over the limit"),
        ({"Type": "Preferences", "user_id": "ana", "Categories": {"marketing": False}}, "Type: "),
        ({"schema": {}, "payload": OPT_OUT}, "Kafka Connect"),
        (b"\0\0\0\0\x01" + json.dumps(OPT_OUT).encode(), "schema registry"),
        (json.dumps(OPT_OUT), "twice"),
        (OPT_OUT | {"phone": float("nan")}, "NaN"),
        (
            json.dumps(OPT_OUT | {"locale": "français"}, ensure_ascii=False).encode("cp1252"),
            "UTF-8",
        ),
    ],
)
def test_an_opt_out_applies_and_the_fault_is_reported_once(scene, value, cause, partition):
    scene.publish(USER_UPDATES, value, partition=partition)
    assert scene.outcome(scene.send("offer")) == ("suppressed", "marketing_opt_out")
    (letter,) = scene.letters()
    assert cause in letter["reason"] and "opt-outs and removals apply" in letter["reason"]


@pytest.mark.parametrize("fields", [{"locale": "English"}, {"phone": 7}, {"type": "ERASE"}])
def test_an_erasure_applies(scene, fields):
    scene.publish(USER_UPDATES, {"type": "erase", "userId": "ana"} | fields)
    with pytest.raises(NotFound):
        scene.user("ana")
    assert len(scene.letters()) == 1


def test_removals_apply_and_nothing_is_granted(scene):
    scene.prefer(categories={"news": False})
    scene.update(
        "ana",
        "device_removed",
        token=TOKEN,
        platform="palm",
        clear=["phone", "fax"],
        email="new@example.com",
        channels={"SMS": False},
        categories={"news": True},
    )
    user = scene.user("ana")
    assert (user.devices, user.phone, user.email) == ([], None, EMAIL)
    assert (user.channels, user.categories) == ({"sms": False}, {"news": False})


def test_an_old_opt_out_does_not_overrule_a_newer_choice(scene):
    scene.prefer(categories={"marketing": True})
    scene.publish(USER_UPDATES, OPT_OUT | {"locale": "English", "updatedAt": scene.now_ms() - 1})
    assert scene.user("ana").categories == {"marketing": True}


def test_withdrawals_keep_their_place_among_their_neighbours(scene):
    opt_in = OPT_OUT | {"categories": {"marketing": True}, "locale": "fr"}
    scene.publish(USER_UPDATES, OPT_OUT | {"locale": "English"}, opt_in)
    assert (scene.user("ana").categories, scene.user("ana").locale) == ({"marketing": True}, "fr")


def test_a_tombstone_is_named_and_erases_nobody(scene):
    scene.simulator.publish(USER_UPDATES, None)
    assert "tombstone" in scene.letters()[0]["reason"]
    assert scene.user("ana").email == EMAIL


def test_an_opt_out_applies_beside_a_change_of_audience_that_does_not(scene, monkeypatch):
    monkeypatch.setattr("agents.audiences.members.MAX_AUDIENCES_PER_USER", 0)
    scene.update("ana", "subscribe", audience="fans", channels={"sms": False})
    scene.update("stranger", "unsubscribe", audience="fans", channels={"sms": False})
    assert scene.user("ana").channels == scene.user("stranger").channels == {"sms": False}
    (letter,) = scene.letters()
    assert letter["reason"].startswith("audience: ")


@pytest.mark.parametrize("order", [1, -1])
def test_leaving_an_audience_wins_a_tie(scene, order):
    for kind in ["subscribe", "unsubscribe"][::order]:
        scene.update("ana", kind, audience="fans", updatedAt=scene.now_ms() - 1000)
    assert scene.user("ana").audiences == 0
