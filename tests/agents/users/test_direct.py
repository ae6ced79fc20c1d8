"""What is known of an address also holds for a message that names it in `to`."""

import pytest

from schemas.deliveries import Delivery, NotificationMeta
from schemas.ids import hash_of
from schemas.messages import ConsentCheck
from schemas.moves import Hop
from schemas.stored import pack
from schemas.topics import ADDRESS_NEWS
from tests.support.scenes import EMAIL, Scene, bodies, template

TO = {"email": EMAIL}


@pytest.fixture
def scene():
    return Scene()


@pytest.mark.parametrize(
    ("choice", "is_sent"),
    [
        ({"categories": {"marketing": False}}, False),
        ({"categories": {"offers": {"email": False}}}, False),
        ({"channels": {"email": False}}, False),
        ({"channels": {"sms": False}, "categories": {"news": False}}, True),
    ],
)
@pytest.mark.parametrize("who", ["ana", "ben", "cy"])
def test_marketing_stops_at_the_opt_out_of_any_holder(scene, who, choice, is_sent):
    for name in ("ben", "cy"):
        scene.update(name, email=EMAIL)
    scene.prefer(who, **choice)
    sent = scene.submit(templateId="offer", to=TO)
    assert scene.outcome(sent)[1] == ("accepted_by_provider" if is_sent else "address_unsubscribed")


def test_it_stops_neither_a_code_nor_marketing_for_another_holder(scene):
    scene.template("code", template("email"))
    scene.update("ben", email=EMAIL)
    scene.prefer(channels={"email": False})
    scene.submit(templateId="code", to=TO)
    scene.send("offer", "ben", to=TO)
    assert len(scene.email.accepted) == 2


def test_a_bounce_stops_what_waits_for_a_provider_until_it_is_lifted():
    scene = Scene()
    scene.order("pause", "provider", "email")
    waiting = scene.submit(templateId="offer", to={"email": "gone@example.com"})
    scene.report_address("bounce", "gone@example.com")
    scene.order("resume", "provider", "email")
    scene.advance("5m")
    assert scene.outcome(waiting) == ("suppressed", "address_suppressed")
    scene.report_address("lift", "gone@example.com")
    scene.submit(templateId="offer", to={"email": "gone@example.com"}, variables={"text": "back"})
    assert bodies(scene.email) == ["email back"]


def test_a_check_that_is_on_its_way_follows_its_user_through_a_repartition():
    delivery = Delivery("d", NotificationMeta("n", "to", 0), "email", EMAIL, None, 0)
    value, key = pack(ConsentCheck(delivery, ["ana"])), hash_of("ana").to_bytes(4)
    assert list(ADDRESS_NEWS.moves(key, value, Hop(0, 3, 7))) == [(hash_of("ana") % 7, value)]
