import pytest

from agents.providers.base import RetryLater
from agents.providers.push import collapse_id
from schemas.ids import hash_of, key_for
from tables.inbox import INBOXES
from tests.support.scenes import Scene, bodies, offer, template

COMMENT = {"event_type": "comment", "target_user_id": "ana"}


def scene(toml=""):
    world = Scene(toml)
    world.template("receipt", template("inbox"))
    world.template("sale", offer("inbox"))
    return world


def social(channels):
    """A world whose comments go by these channels."""
    world = scene('aggregation.types.comment.template = "comment"')
    world.template("comment", template(channels, "comment", priority="social"))
    return world


def mark(world, *names):
    """Marks the rows alone, with no status and no push for the badge."""
    world.with_inbox("ana", lambda inbox: inbox.mark("read", set(names)))
    return world.inbox("ana")["unread"]


def texts(world):
    return [row["rendered_text"] for row in world.inbox("ana")["items"]]


def like(world, posts):
    for number in range(posts):
        world.engage("ben", target_user_id="ana", entity_id=f"post_{number}")


@pytest.mark.parametrize(
    "name_in",
    [
        lambda push: push.notification_id,
        lambda push: push.collapse_key,
        lambda push: push.delivery_id,
        collapse_id,
    ],
    ids=["notification id", "collapse key", "delivery id", "hashed collapse key"],
)
@pytest.mark.parametrize("number", [0, 1, 30])
def test_any_push_of_a_group_can_mark_its_row_read(name_in, number):
    world = scene()
    for _ in range(40):
        world.engage("ben", entity_id="post_" + "1" * 80, **COMMENT)
        world.advance("15m")
    world.engage("ben", entity_id="post_2", **COMMENT)
    assert mark(world, name_in(world.push.accepted[number])) == 1
    assert [row["read"] for row in world.inbox("ana")["items"]] == [False, True]


def test_other_names_mark_nothing():
    world = scene()
    world.engage("ben", **COMMENT)
    sent = world.send("order")
    assert mark(world, sent, "comment:post_2:ana", "", "ü") == 1


def test_a_push_with_no_row_on_show_can_be_read_so_that_the_next_like_alerts():
    world = scene()
    world.prefer(channels={"inbox": False})
    world.engage("ben", "cy", target_user_id="ana")
    assert mark(world, world.push.accepted[0].notification_id) == 0
    world.advance("15m")
    assert [push.silent for push in world.push.accepted] == [False, False]
    assert texts(world) == []


def quiet_hours(world):
    world.prefer(quietHours={"start": "11:00", "end": "13:00"})


def outage(world):
    for provider in world.providers.values():
        provider.fail(RetryLater("503"))


def pause(world):
    world.order("pause", "template", "comment")


@pytest.mark.parametrize("hold", [quiet_hours, outage, pause])
@pytest.mark.parametrize("channel", ["push", "email"])
def test_an_alert_that_waited_is_dropped_if_its_row_was_read(hold, channel):
    world = social(f"inbox {channel}")
    hold(world)
    world.engage("ben", **COMMENT)
    mark(world, "comment:post_1:ana")
    world.order("resume", "template", "comment")
    world.advance("2h")
    assert world.providers[channel].accepted == []
    assert world.statuses(channel=channel)[-1]["reason"] == "already_read"
    assert not world.unfinished()


def test_news_after_the_reading_still_alerts_once():
    world = social("inbox push")
    quiet_hours(world)
    world.engage("ben", **COMMENT)
    mark(world, "comment:post_1:ana")
    world.engage("cy", **COMMENT)
    world.advance("2h")
    assert [(push.silent, push.badge) for push in world.push.accepted] == [(False, 1)]


def test_two_hundred_likes_do_not_push_out_an_unread_receipt():
    world = scene()
    world.send("receipt", text="receipt")
    like(world, 200)
    assert (len(texts(world)), texts(world)[-1]) == (200, "inbox receipt")
    assert world.inbox("ana")["unread"] == 200


def test_rows_go_in_the_order_read_social_marketing_transactional():
    world = scene("delivery.inbox_rows = 4")
    world.send("receipt", text="unread")
    world.send("sale", text="sale")
    like(world, 1)
    mark(world, world.send("receipt", text="read"))
    gone = []
    for number in range(4):
        before = texts(world)
        world.send("receipt", text=str(number))
        gone += [text for text in before if text not in texts(world)]
    assert gone == ["inbox read", "Ben liked your post", "inbox sale", "inbox unread"]


def test_likes_take_only_one_place_in_an_inbox_that_is_full_of_receipts():
    world = scene("delivery.inbox_rows = 3")
    for text in "abc":
        world.send("receipt", text=text)
    like(world, 5)
    assert texts(world) == ["Ben liked your post", "inbox c", "inbox b"]
    assert len(bodies(world.push)) == 5


def test_a_receipt_in_an_inbox_of_format_1_is_kept_too():
    def as_format_1(batch):
        index = batch.get(INBOXES, key_for("ana"))
        index.classes = None
        batch.put(INBOXES, key_for("ana"), index)

    world = scene("delivery.inbox_rows = 3")
    world.send("receipt", text="receipt")
    like(world, 2)
    world.simulator.call(hash_of("ana"), as_format_1)
    like(world, 6)
    assert texts(world)[-1] == "inbox receipt"
