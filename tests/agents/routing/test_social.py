import pytest

from agents.providers.base import RetryLater
from schemas.topics import AGGREGATED_NOTIFICATIONS, ENGAGEMENT_EVENTS
from tests.support.scenes import Scene, bodies, template


def scene(toml=""):
    world = Scene(toml)
    world.update("owner", "device", platform="android", token="owner-phone")
    return world


@pytest.fixture
def world():
    return scene()


def texts(world):
    return [row["rendered_text"] for row in world.inbox()["items"]]


def loudness(world):
    return ["silent" if message.silent else "alert" for message in world.push.accepted]


def read_all(world):
    world.with_inbox("owner", lambda inbox: inbox.mark("read", None))


def test_five_likes_are_one_row_one_alert_and_one_silent_update(world):
    world.engage("jane")
    (before,) = world.inbox()["items"]
    world.engage("ben", "cy", "di", "ed")
    world.advance("15m")
    (row,) = world.inbox()["items"]
    assert row["notification_id"] == before["notification_id"]
    assert row["rendered_text"] == "Jane and 4 others liked your post"
    assert (row["params"]["count"], row["read"]) == (5, False)
    assert loudness(world) == ["alert", "silent"]
    assert {(m.collapse_key, m.badge) for m in world.push.accepted} == {("like:post_1:owner", 1)}


def test_bursts_of_about_seven_likes_cut_alerts_by_85_percent():
    world = scene("aggregation.alerts_per_window = 100")  # With no help from a rollup.
    sizes = [7, 7, 6] * 10 + [7]
    for fan in range(7):
        for post in (post for post, size in enumerate(sizes) if fan < size):
            world.engage(f"fan{fan}", entity_id=f"post_{post}")
        world.advance("2m")
    world.advance("1h")
    assert sum(row["params"]["count"] for row in world.inbox()["items"]) == sum(sizes)
    assert 1 - loudness(world).count("alert") / sum(sizes) == pytest.approx(0.85, abs=0.001)


def test_news_alerts_again_once_the_row_has_been_read(world):
    world.engage("ana", "ben")
    read_all(world)
    world.advance("15m")
    assert (loudness(world), world.inbox()["unread"]) == (["alert", "alert"], 1)


@pytest.mark.parametrize(
    ("name", "alone", "among_others"),
    [
        ("Sam\u202e", "Sam", "Sam and 4 others"),
        (" Sam\r\nLee\u200f", "Sam Lee", "Sam Lee and 4 others"),
        ("   ", "Someone", "Ed and 4 others"),
        ("\u3164\u200b", "Someone", "Ed and 4 others"),
    ],
)
def test_a_name_cannot_break_the_sentence_or_leave_it_no_subject(world, name, alone, among_others):
    world.engage("sam", actor_name=name)
    assert texts(world) == [f"{alone} liked your post"]
    world.engage("ben", "cy", "di", "ed")
    world.advance("15m")
    assert texts(world) == [f"{among_others} liked your post"]


def test_a_comment_alerts_even_on_an_unread_row(world):
    world.engage("ana", "ben", event_type="comment")
    world.advance("15m")
    assert loudness(world) == ["alert", "alert"]


def test_a_correction_is_silent_and_leaves_the_row_read_and_in_its_place(world):
    world.engage("ana", "ben")
    world.advance("1h")
    world.engage("cy", entity_id="post_2")
    read_all(world)
    world.engage("ben", action="remove")
    assert texts(world) == ["Cy liked your post", "Ana liked your post"]
    assert (loudness(world)[-1], world.inbox()["unread"]) == ("silent", 0)


def test_a_withdrawal_removes_the_row_and_clears_the_badge(world):
    world.engage("ana")
    world.engage("owner", action="delete_entity")
    assert world.inbox() == {"items": [], "unread": 0, "unseen": 0, "next": None}
    last = world.push.accepted[-1]
    assert (last.silent, last.badge, last.content.body) == (True, 0, "")


def test_silent_pushes_are_limited_but_rows_still_change(world):
    for number in range(5):
        world.engage("ana", "ben", entity_id=f"post_{number}")
    world.advance("15m")
    assert loudness(world).count("silent") == 3
    assert len(world.statuses(reason="silent_limit")) == 2
    assert texts(world) == ["Ana and Ben liked your post"] * 5
    world.advance("1h")
    world.engage("cy")
    assert loudness(world).count("silent") == 4


def test_an_older_version_never_overwrites_a_newer_or_revives_a_withdrawn_row(world):
    world.engage("ana", "ben")
    world.advance("15m")
    first = world.written(AGGREGATED_NOTIFICATIONS)[0]
    world.publish(AGGREGATED_NOTIFICATIONS, first)
    assert texts(world) == ["Ana and Ben liked your post"]
    world.engage("owner", action="delete_entity")
    world.publish(AGGREGATED_NOTIFICATIONS, first)
    assert (texts(world), loudness(world).count("alert")) == ([], 1)
    assert len(world.statuses(reason="superseded")) == 2


def test_an_alert_held_overnight_says_what_the_row_says_in_the_morning(world):
    world.prefer("owner", quietHours={"start": "11:00", "end": "14:00"})
    world.engage("ana", "ben", event_type="comment")
    world.advance("1h")
    assert (len(texts(world)), world.push.calls) == (1, [])
    world.advance("2h")
    assert bodies(world.push) == ["Ana and Ben commented on your post"]


def test_a_retried_alert_is_dropped_if_its_row_was_withdrawn(world):
    world.push.fail(RetryLater("503"))
    world.engage("ana")
    world.engage("owner", action="delete_entity")
    world.advance("5s")
    assert loudness(world) == ["silent"]
    assert world.statuses(status="cancelled", reason="withdrawn")


@pytest.mark.parametrize(
    ("preferences", "rows", "pushes"),
    [
        ({"categories": {"like": False}}, 0, 0),
        ({"categories": {"engagement": False}}, 0, 0),
        ({"categories": {"engagement": False, "like": True}}, 1, 1),
        ({"categories": {"comment": False, "marketing": False}}, 1, 1),
        ({"channels": {"push": False}}, 1, 0),
        ({"channels": {"inbox": False}}, 0, 1),
    ],
)
def test_opt_outs(world, preferences, rows, pushes):
    world.prefer("owner", **preferences)
    world.engage("ana")
    assert (len(texts(world)), world.inbox()["unread"]) == (rows, rows)
    assert len(world.push.calls) == pushes


def test_a_withdrawal_reaches_the_row_of_someone_who_has_since_opted_out(world):
    world.engage("ana")
    world.prefer("owner", categories={"like": False})
    world.engage("owner", action="delete_entity")
    assert (texts(world), len(world.push.calls)) == ([], 1)


def test_the_row_is_in_its_reader_s_language(world):
    world.update("owner", locale="fr_CA")
    world.engage("ana")
    assert texts(world) == bodies(world.push) == ["Ana a aimé votre publication"]


def test_rows_are_bounded_and_a_correction_does_not_bring_one_back():
    world = scene("delivery.inbox_rows = 3")
    world.engage("ana", "ben")
    world.advance("1h")
    for number in range(2, 6):
        world.engage(f"fan{number}", entity_id=f"post_{number}")
    world.engage("ben", action="remove")
    assert texts(world) == [f"Fan{number} liked your post" for number in (5, 4, 3)]
    assert (world.inbox()["unread"], len(world.stored("inbox-rows"))) == (3, 3)


def test_paging_meets_each_row_once_while_new_ones_arrive(world):
    world.template("note", template("inbox"))
    for number in range(7):
        world.send("note", text=str(number))
    seen, cursor = [], None
    for _ in range(3):
        page = world.with_inbox("ana", lambda inbox, at=cursor: inbox.page(at and int(at), 3))
        seen, cursor = seen + [row.rendered_text for row in page.items], page.next
        world.send("note", text="new")
    assert (seen, cursor) == ([f"inbox {number}" for number in range(6, -1, -1)], None)


def test_a_stream_hears_each_change_to_its_own_inbox(world):
    heard = []
    with world.agents.dependencies.streams.listening("owner", lambda *news: heard.append(news)):
        world.engage("ana")
        world.engage("ana", target_user_id="other", entity_id="post_2")
        row_id = world.inbox()["items"][0]["notification_id"]
        for _ in range(2):
            world.with_inbox("owner", lambda inbox: inbox.mark("read", {row_id, "unknown"}))
        world.engage("owner", action="delete_entity")
    assert [kind for kind, _ in heard[::2]] == ["upsert", "upsert", "remove"]
    assert [news.unread for _, news in heard[1::2]] == [1, 0, 0]


def test_an_output_with_no_template_can_be_replayed_once_it_is_pushed():
    world = scene('aggregation.types.like.template = "likes"')
    world.engage("ana")
    (letter,) = world.letters()
    assert "likes" in letter["reason"]
    world.template("likes", template("inbox", "liked", priority="social"))
    world.replay(letter)
    assert texts(world) == ["inbox liked"]


def test_an_entity_with_many_groups_is_deleted_a_slice_at_a_time(monkeypatch):
    world, readers = Scene(partitions=1), [f"reader-{number}" for number in range(5000)]
    world.publish(ENGAGEMENT_EVENTS, *(world.event("ben", target_user_id=r) for r in readers))
    world.advance("1h")
    world.written(AGGREGATED_NOTIFICATIONS).clear()
    commit, slices = world.simulator._commit, []

    def count_and_commit(partition):
        slices.append(len(partition.outbox.get((AGGREGATED_NOTIFICATIONS, 0), ())))
        commit(partition)

    monkeypatch.setattr(world.simulator, "_commit", count_and_commit)
    late = world.event("cy", target_user_id=readers[-1])
    world.publish(
        world.agents.aggregate.repartition_topic, world.event("ben", action="delete_entity"), late
    )
    assert [each["reason"] for each in world.written(AGGREGATED_NOTIFICATIONS)] == [
        "withdrawn"
    ] * 5000
    assert max(slices) <= 2000 and not world.stored("groups")
