import random

import pytest

from agents.inbox.marks import InboxMarks
from schemas.ids import hash_of, key_for
from tables.inbox import INBOXES, ROWS
from tests.support.scenes import Scene, bodies, offer, template

KEY = "like:post_1:ana"


@pytest.fixture
def world():
    world = Scene()
    world.template("receipt", template("inbox"))
    world.template("sale", offer("inbox"))
    return world


def like(world, *actors, **fields):
    world.engage(*actors, target_user_id="ana", **fields)


def rows(world, **filters):
    return world.inbox("ana", **filters)["items"]


def ids(world, **filters):
    return [row["notification_id"] for row in rows(world, **filters)]


def counts(world):
    feed = world.inbox("ana")
    return feed["unread"], feed["unseen"]


def badges(world):
    return [push.badge for push in world.push.accepted if push.silent and not push.collapse_key]


def test_a_row_is_seen_then_read_then_archived(world):
    first, second = world.send("receipt"), world.send("receipt")
    assert counts(world) == (2, 2)
    world.mark_inbox("ana", "seen", first)
    assert [(row["seen"], row["read"]) for row in rows(world)] == [(False, False), (True, False)]
    assert counts(world) == (2, 1)
    world.mark_inbox("ana", "read", second)
    assert (counts(world), rows(world)[0]["seen"]) == ((1, 0), True)
    world.mark_inbox("ana", "archive", first)
    assert (counts(world), ids(world), ids(world, archived=True)) == ((0, 0), [second], [first])

    world.mark_inbox("ana", "unread")
    assert (counts(world), ids(world)) == ((1, 0), [second])
    world.mark_inbox("ana", "unarchive")
    assert (counts(world), ids(world)) == ((1, 0), [second, first])


def test_news_brings_an_archived_row_back_and_a_correction_does_not(world):
    like(world, "ben", "cy")
    world.advance("15m")
    world.mark_inbox("ana", "archive", KEY)
    like(world, "cy", action="remove")
    world.advance("15m")
    assert (rows(world), rows(world, archived=True)[0]["params"]["count"]) == ([], 1)
    like(world, "di")
    world.advance("15m")
    assert (counts(world), rows(world, archived=True)) == ((1, 1), [])


def test_filters_combine(world):
    receipt, sale, read = world.send("receipt"), world.send("sale"), world.send("receipt")
    like(world, "ben")
    world.mark_inbox("ana", "read", read)
    assert [row["category"] for row in rows(world)] == ["like", "orders", "offers", "orders"]
    assert ids(world, category="offers") == [sale]
    assert ids(world, category="orders", read=False) == [receipt]
    assert ids(world, read=True) == [read]
    assert ids(world, brand="other") == []


def test_reading_is_reported_once(world):
    sent = world.send("receipt", campaignId="spring")
    for action in ("seen", "read", "read", "unread", "archive"):
        world.mark_inbox("ana", action, sent)
    (event,) = world.statuses(status="read")
    wanted = {"notificationId": sent, "channel": "inbox", "campaignId": "spring"}
    assert wanted.items() <= event.items()
    assert world.outcome(sent) == ("read", "marked_read")


def test_reading_a_group_is_reported_on_the_update_that_alerted(world):
    for actors in (["ben", "cy"], ["di", "ed"]):
        for actor in actors:
            like(world, actor)
            world.advance("15m")
        world.mark_inbox("ana", "read")
    alerts = [push.notification_id for push in world.push.accepted if not push.silent]
    assert [event["notificationId"] for event in world.statuses(status="read")] == alerts
    assert len(alerts) == 2


def test_listeners_hear_of_rows_as_they_are_first_read(world):
    heard = []
    listener = lambda uow, user_id, read: heard.append((user_id, [r.id for r in read]))  # noqa: E731
    world.agents.inbox_marks = InboxMarks(world.agents.dependencies, [listener])
    sent = world.send("receipt")
    was_read = []
    for action in ("seen", "read", "unread", "read"):
        world.mark_inbox("ana", action)
        was_read.append(world.with_inbox("ana", lambda inbox: inbox.was_read(sent)))
    assert (heard, was_read) == ([("ana", [sent])], [False, True, True, True])


def test_the_badge_ends_true_within_the_limit_on_silent_pushes(world):
    for sent in [world.send("receipt") for _ in range(10)]:
        world.mark_inbox("ana", "seen", sent)
        world.mark_inbox("ana", "read", sent)
        world.advance("1m")
    world.advance("49m")
    assert badges(world) == [9, 8, 7]
    world.advance("3h")
    assert badges(world) == [9, 8, 7, 0]
    assert not world.unfinished()


def test_a_user_who_takes_no_pushes_gets_no_status_for_a_badge(world):
    world.prefer(channels={"push": False})
    world.update("ben", email="ben@example.com")
    for user_id in ("ana", "ben"):
        world.send("receipt", user_id)
        world.mark_inbox(user_id, "read")
    assert [event["status"] for event in world.statuses()] == ["delivered", "read"] * 2


def test_archiving_a_brands_row_ends_the_step_that_waits_for_it(world):
    steps = '[{ channels = ["inbox"] }, { channels = ["email"], after = "10m", unless = "read" }]'
    world.template("note", template("inbox").replace('channels = ["inbox"]', f"steps = {steps}"))
    world.document("brands", "acme")
    read, _ = world.send("note", text="read", brand="acme"), world.send("note", text="unread")
    assert ids(world, brand="acme") == [read]
    world.mark_inbox("ana", "archive", read)
    world.advance("10m")
    assert bodies(world.email) == ["email unread"]


def test_each_actor_has_the_data_of_their_own_event(world):
    world.update("ben", email="private@example.com")
    for name in ("ben", "cy", "di", "ed", "flo", "gus", "hal", "ida", "jo", "kit"):
        like(world, name, data=None if name == "jo" else {"avatar": f"{name}.png"})
    world.advance("15m")
    assert rows(world)[0]["actors"] == [
        {"id": "kit", "name": "Kit", "data": {"avatar": "kit.png"}},
        {"id": "jo", "name": "Jo", "data": None},
        {"id": "ida", "name": "Ida", "data": {"avatar": "ida.png"}},
        {"id": "ben", "name": "Ben", "data": {"avatar": "ben.png"}},
    ]


@pytest.mark.parametrize("has_group_ended", [False, True])
def test_an_erased_actor_takes_their_data_with_them(world, has_group_ended):
    for name in ("ben", "cy"):
        like(world, name, data={"avatar": f"{name}.png"})
    world.advance("15m")
    if has_group_ended:
        world.expire("groups")
    world.update("ben", "erase")
    world.advance("1h")
    assert rows(world)[0]["actors"] == [{"id": "cy", "name": "Cy", "data": {"avatar": "cy.png"}}]
    assert not world.traces("ben.png")


def test_rows_of_format_1_keep_their_meaning(world):
    def as_format_1(batch):
        index = batch.get(INBOXES, key_for("ana"))
        index.classes = index.marks = None
        batch.put(INBOXES, key_for("ana"), index)
        for key, row in list(batch.scan(ROWS, key_for("ana"))):
            row.about = None
            batch.put(ROWS, key, row)

    read, _ = world.send("receipt"), world.send("sale")
    like(world, "ben")
    world.with_inbox("ana", lambda inbox: inbox.mark("read", {read}))
    world.simulator.call(hash_of("ana"), as_format_1)
    states = [(row["category"], row["seen"], row["read"]) for row in rows(world)]
    assert states == [("like", False, False), ("offers", False, False), ("orders", True, True)]
    for action in ("unread", "read"):
        world.mark_inbox("ana", action)
    assert {event["category"] for event in world.statuses(status="read")} == {"like", "offers"}


@pytest.mark.parametrize("seed", range(5))
def test_the_counts_agree_with_the_rows_whatever_is_done(seed):
    world, chance = Scene("delivery.inbox_rows = 5"), random.Random(seed)
    world.template("receipt", template("inbox"))
    for _ in range(120):
        action = chance.choice(["seen", "read", "unread", "archive", "unarchive", "add", "remove"])
        known = ids(world) + ids(world, archived=True)
        if action in ("add", "remove"):
            like(world, chance.choice("bcd"), entity_id=chance.choice("123"), action=action)
            world.send("receipt")
            world.advance("15m")
        else:
            world.mark_inbox(
                "ana", action, *chance.sample(known, min(len(known), chance.randrange(3)))
            )
        listed = rows(world)
        assert counts(world) == tuple(sum(not r[each] for r in listed) for each in ("read", "seen"))
        assert all(row["read"] for row in rows(world, archived=True))
    events = [event["eventId"] for event in world.statuses()]
    assert len(events) == len(set(events))
