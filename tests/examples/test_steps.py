"""Each example of steps, mutes and rollups, over the night when Berlin's clocks go forward."""

import pytest

from tests.support.local import EXAMPLES
from tests.support.scenes import Scene, bodies
from tests.support.world import Scripted, at

# 01:59:50 in Berlin. Ten seconds later it is 03:00.
CHANGE = "2027-03-28T00:59:50Z"


def scene(toml="", start=CHANGE):
    providers = {
        name: Scripted(name, sends_receipts=name == "sms") for name in ("sms", "email", "push")
    }
    world = Scene(toml, providers=providers, start=start)
    world.update("ana", timezone="Europe/Berlin")
    for path in (EXAMPLES / "steps").glob("*.toml"):
        world.template(path.stem, path.read_text())
    return world


def like(world, actor, post, **fields):
    world.engage(actor, target_user_id="ana", entity_id=f"post_{post}", **fields)


def test_push_then_email_if_still_unread():
    world = scene()
    read, _ = (world.send("new_message", variables={"sender": "Ben", "text": t}) for t in "ab")
    world.advance("5m")
    world.mark_inbox("ana", "read", read)
    world.advance("299s")
    assert (bodies(world.push)[:2], world.email.calls) == (["a", "b"], [])
    world.advance("1s")
    assert (bodies(world.email), world.unfinished()) == (["b"], [])


@pytest.mark.parametrize(("is_confirmed", "emails"), [(True, 0), (False, 1)])
def test_a_code_that_is_never_confirmed_goes_on_by_email(is_confirmed, emails):
    world = scene()
    world.send("sign_in_code", variables={"code": "271828"})
    world.advance("29s")
    if is_confirmed:
        world.webhook(world.sms.accepted[0], "delivered")
    assert not world.email.calls
    world.advance("1s")
    assert bodies(world.email) == ["Your code is 271828."] * emails


@pytest.mark.parametrize(
    ("start", "eight"),
    [("2027-03-27T07:00:00Z", "2027-03-28T06"), ("2027-10-30T06:00:00Z", "2027-10-31T07")],
)
def test_a_digest_of_what_was_missed_at_eight_in_the_reader_s_time(start, eight):
    world = scene(start=start)
    _, read, _ = (world.send("task_update", text=text) for text in "abc")
    world.mark_inbox("ana", "read", read)
    world.advance_to(at(f"{eight}:00:00Z") - 1)
    assert not world.email.calls
    world.advance("1ms")
    (mail,) = world.email.accepted
    assert (mail.content.title, mail.content.body) == ("2 updates that you missed", "- a\n- c")
    assert not world.unfinished()


def test_a_reader_who_chooses_a_weekly_digest_gets_it_on_monday():
    world = scene(start="2027-03-23T12:00:00Z")
    world.prefer(categories={"tasks": {"digest": "weekly"}})
    world.send("task_update", text="a")
    world.advance("3d")
    world.send("task_update", text="b")
    world.advance_to("2027-03-29T05:59:59Z")
    assert not world.email.calls
    world.advance("1s")
    assert bodies(world.email) == ["- a\n- b"]


def test_a_morning_digest_of_unread_likes():
    world = scene('aggregation.types.like.template = "missed_activity"')
    for post in "abc":
        like(world, "ben", post, entity_preview=post.upper())
    like(world, "cy", "a")
    world.advance("1h")
    world.mark_inbox("ana", "read", "like:post_b:ana")
    world.advance_to("2027-03-28T06:00:00Z")
    (mail,) = world.email.accepted
    assert mail.content.title == "Likes on 2 posts"
    assert mail.content.body.splitlines()[:2] == ["- A: 2", "- C: 1"]
    assert not world.unfinished()


def test_mute_this_person():
    world = scene()
    world.prefer(muted={"actors": {"ben": True}})
    like(world, "ben", 1)
    like(world, "cy", 1)
    world.advance("15m")
    assert bodies(world.push) == ["Cy liked your post"]


def test_150_first_likes_are_150_rows_10_alerts_and_one_rollup():
    world = scene()
    world.advance("9s")
    for post in range(150):
        like(world, "ben", post)
    world.advance("1h")
    assert bodies(world.push) == ["Ben liked your post"] * 10 + ["Ben liked 150 of your posts"]
    assert not any(message.silent for message in world.push.accepted)
    assert (len(world.inbox("ana")["items"]), world.inbox("ana")["unread"]) == (150, 150)
    assert not world.unfinished()
