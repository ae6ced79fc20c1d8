"""A row whose template shows an event's `data` stays true when that event is taken back."""

import pytest

from schemas.topics import AGGREGATED_NOTIFICATIONS
from tests.support.scenes import Scene

FACES = """
category = "like"
priority = "social"
channels = ["inbox", "push"]
variables = { count = "integer", data = "object" }
[locales.en]
inbox.body = "{{ count }} {{ data.avatar }}"
push = "inbox"
"""
SETTINGS = """
aggregation.types.like.template = "faces"
aggregation.types.comment.template = "faces"
"""


@pytest.fixture
def world():
    world = Scene(SETTINGS)
    world.template("faces", FACES)
    world.update("owner", "device", platform="android", token="owner-phone")
    return world


def like(world, *names, **fields):
    for name in names:
        world.engage(name, data={"avatar": f"{name}.png"}, **fields)
        world.advance("1s")


def shown(world):
    world.advance("30m")
    assert not world.letters()
    (row,) = world.inbox()["items"]
    return row["rendered_text"]


def unlike(world, name, **fields):
    world.engage(name, action="remove", **fields)


def erase(world, name):
    world.update(name, "erase")


@pytest.mark.parametrize("leave", [unlike, erase])
def test_the_last_liker_leaves_the_face_of_the_one_before(world, leave):
    like(world, "ben", "cy", "di")
    assert shown(world) == "3 di.png"
    leave(world, "di")
    assert shown(world) == "2 cy.png"
    assert world.push.accepted[-1].content.body == "2 cy.png"


@pytest.mark.parametrize("leave", [unlike, erase])
def test_a_face_is_found_beyond_the_recent_and_the_inline_people(world, leave):
    fans = [f"fan{number:02}" for number in range(14)]
    like(world, *fans)
    for name in fans[:9] + fans[10:]:
        leave(world, name)
    assert shown(world) == "1 fan09.png"


def test_an_erased_persons_data_is_kept_nowhere(world):
    fans = [f"fan{number:02}" for number in range(12)]
    like(world, *fans)
    for name in (fans[0], fans[-1]):
        erase(world, name)
    assert shown(world) == "10 fan10.png"
    assert not world.traces("fan00.png", "fan11.png")


def test_an_unlike_from_before_the_like_takes_nothing_back(world):
    like(world, "ben", "cy")
    unlike(world, "cy", timestamp=world.now_ms() - 60_000)
    assert shown(world) == "2 cy.png"


def test_a_deleted_comment_is_not_shown_though_its_author_is_still_counted(world):
    like(world, "ben", "cy", "cy", event_type="comment")
    unlike(world, "cy", event_type="comment")
    like(world, "di", event_type="comment")
    unlike(world, "di", event_type="comment")
    assert shown(world) == "2 ben.png"


@pytest.mark.parametrize("leave", [unlike, erase])
def test_with_no_data_left_the_row_has_the_built_in_text(world, leave):
    like(world, "ben")
    world.engage("cy")
    assert shown(world) == "2 ben.png"
    leave(world, "ben")
    assert shown(world) == "Cy liked your post"
    like(world, "di")
    assert shown(world) == "2 di.png"


def test_a_row_whose_group_has_gone_keeps_its_count_through_an_erasure(world):
    like(world, "ben", "cy")
    assert shown(world) == "2 cy.png"
    world.expire("groups")
    erase(world, "cy")
    assert shown(world) == "Ben liked your post"


def test_a_first_event_without_the_data_is_still_a_dead_letter(world):
    world.engage("ben")
    (letter,) = world.letters()
    assert (letter["topic"], letter["reason"]) == (AGGREGATED_NOTIFICATIONS.name, "render_failed")
