import pytest

from tests.support.scenes import Scene, bodies


@pytest.fixture
def world():
    world = Scene()
    world.update("owner", "device", platform="android", token="owner-phone")
    world.prefer("owner", muted={"actors": {"ben": True}})
    return world


def texts(world):
    return [row["rendered_text"] for row in world.inbox()["items"]]


@pytest.mark.parametrize("name", ["Ben", None])
def test_a_muted_actor_makes_no_row_and_no_alert(world, name):
    world.engage("ben", actor_name=name)
    assert (texts(world), world.push.calls) == ([], [])
    assert world.statuses(status="suppressed", reason="muted")


def test_a_muted_actor_among_others_is_not_named_and_their_data_is_not_shown(world):
    world.engage("ana", "cy", event_type="comment")
    world.engage("ben", event_type="comment", data={"text": "rude"})
    world.advance("15m")
    assert texts(world) == bodies(world.push)[1:] == ["Ana and Cy commented on your post"]
    assert not {"Ben", "ben", "rude"} & set(str(world.inbox()).split("'"))


def test_news_from_the_muted_alone_leaves_a_row_read_and_sends_nothing(world):
    world.engage("ana", event_type="comment")
    world.mark_inbox("owner", "read")
    pushes = len(world.push.calls)
    world.engage("ben", event_type="comment")
    world.advance("1h")
    assert (len(world.push.calls), world.inbox()["unread"]) == (pushes, 0)
    assert texts(world) == ["Ana commented on your post"]


def test_a_muted_entity_is_quiet_until_it_is_unmuted(world):
    world.prefer("owner", muted={"entities": {"post:post_1": True}})
    world.engage("ana")
    world.engage("ana", entity_id="post_2")
    assert len(texts(world)) == len(world.push.calls) == 1
    world.prefer("owner", muted={"entities": {"post:post_1": False}})
    world.engage("cy")
    world.advance("15m")
    assert bodies(world.push)[-1] == "Ana and Cy liked your post"


def test_a_mute_reaches_an_alert_that_is_waiting(world):
    world.prefer("owner", quietHours={"start": "11:00", "end": "14:00"})
    world.engage("cy", "di")
    world.engage("cy", entity_id="post_2")
    world.advance("1h")
    world.prefer("owner", muted={"actors": {"cy": True}})
    world.advance("2h")
    assert [m.content.body for m in world.push.accepted if not m.silent] == ["Di liked your post"]


@pytest.mark.parametrize(("others", "alerts"), [(["cy"], 1), ([], 0)])
def test_several_muted_actors_neither_alert_nor_silence_someone_before_them(world, others, alerts):
    muted = ["m1", "m2", "m3", "m4"]
    world.prefer("owner", muted={"actors": dict.fromkeys(muted, True)})
    world.engage("ben", *others, *muted)
    world.advance("15m")
    assert len(texts(world)) == len(world.push.calls) == alerts
