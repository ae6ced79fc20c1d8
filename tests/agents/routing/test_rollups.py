from itertools import product

import pytest

from agents.templates import built_in_templates, compile_template
from schemas.settings import BUILT_IN_TYPES
from tests.support.scenes import Scene


def scene(toml="aggregation.alerts_per_window = 2"):
    world = Scene(toml)
    world.update("owner", "device", platform="android", token="owner-phone")
    return world


def like(world, posts, actor="ana", **fields):
    for post in posts:
        world.engage(actor, entity_id=f"post_{post}", **fields)


def rollups(world):
    own = (m for m in world.push.accepted if m.collapse_key.startswith("rollup:"))
    return [(message.content.body, message.silent) for message in own]


def test_a_rollup_alerts_once_and_is_then_updated_in_place():
    world = scene()
    for post in range(14):
        like(world, [post])
        world.advance("1m")
    world.advance("1h")
    assert rollups(world) == [
        ("Ana liked 3 of your posts", False),
        ("Ana liked 4 of your posts", True),
        ("Ana liked 14 of your posts", True),
    ]
    assert (len(world.statuses(reason="rolled_up")), world.inbox()["unread"]) == (12, 14)


def test_each_type_and_each_window_has_alerts_of_its_own():
    world = scene("aggregation.types.like.alerts_per_window = 1")
    like(world, "ab")
    like(world, "abc", event_type="share")
    world.advance("15m")
    like(world, "c")
    assert (len(world.push.accepted), rollups(world)) == (6, [("Ana liked 2 of your posts", False)])


def test_a_rollup_of_several_people_and_kinds():
    world = scene()
    like(world, "ab")
    like(world, "c", "ben", entity_type="photo")
    world.advance("3s")
    assert rollups(world) == [("Ben and others liked 3 of your items", False)]


@pytest.mark.parametrize("is_erased", [True, False])
def test_a_waiting_rollup_does_not_name_someone_who_is_erased_or_muted(is_erased):
    world = scene()
    like(world, "abc", "zelda")
    if is_erased:
        world.update("zelda", "erase")
    else:
        world.prefer("owner", muted={"actors": {"zelda": True}})
    world.advance("1h")
    assert (rollups(world), world.unfinished()) == ([], [])
    assert not (is_erased and world.traces("Zelda"))


def test_every_language_renders():
    rollup = built_in_templates()["engagement_rollup"]
    compile_template(rollup.id, rollup.template)
    cases = product(
        rollup.template.locales, [*BUILT_IN_TYPES, "poke"], ["post", ""], [1, 2], ["Ana", None]
    )
    for locale, event_type, entity_type, count, name in cases:
        variables = {"count": count, "first_actor": name, "data": {"entities": 14}}
        variables |= {"event_type": event_type, "entity_type": entity_type}
        body = rollup.render("push", variables, locale, "UTC", "en").body
        assert (name or "") in body and "14" in body and "\n" not in body and "  " not in body
