from functools import partial
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schemas.engagement import record_key_in
from schemas.errors import NotFound
from schemas.ids import hash_of
from schemas.times import DAY_MS, MINUTE_MS
from schemas.topics import AGGREGATED_NOTIFICATIONS, ENGAGEMENT_EVENTS
from tables.groups import INLINE_PEOPLE
from tests.support import scenes
from tests.support.world import World

KEY = "like:post_1:owner"


class Groups(World):
    def __init__(self, toml=""):
        super().__init__(scenes.settings(f"delivery.enabled = false\n{toml}"))

    @property
    def outputs(self):
        return self.written(AGGREGATED_NOTIFICATIONS)

    @property
    def told(self):
        return [(output["reason"], output["params"]["count"]) for output in self.outputs]

    @property
    def params(self):
        return self.outputs[-1]["params"]

    def ask(self, method, key=KEY):
        step = partial(getattr(self.agents.aggregate, method), key=key)
        return self.simulator.call(hash_of(record_key_in(key)), step)


@pytest.fixture
def world():
    return Groups()


def fans(count):
    return [f"fan{number}" for number in range(count)]


def test_the_first_like_is_told_at_once(world):
    world.engage("ana", entity_preview="My photos", data={"emoji": "heart"})
    (output,) = world.outputs
    assert (output["template_id"], output["collapse_key"]) == ("engagement_aggregated", KEY)
    assert (output["target_user_id"], output["reason"]) == ("owner", "first")
    assert output["params"] == {
        "count": 1,
        "others_count": 0,
        "first_actor": "Ana",
        "recent_actors": ["Ana"],
        "event_type": "like",
        "entity_type": "post",
        "entity_id": "post_1",
        "entity_preview": "My photos",
        "data": {"emoji": "heart"},
    }


def test_later_likes_wait_for_the_end_of_the_window(world):
    world.engage("ana", "ben", "cy", "di", "ed")
    world.advance("899s")
    assert world.told == [("first", 1)]
    world.advance("1s")
    assert world.told == [("first", 1), ("window_expired", 5)]
    assert (world.params["first_actor"], world.params["others_count"]) == ("Ana", 4)
    assert world.params["recent_actors"] == ["Ed", "Di", "Cy"]


def test_a_busy_window_tumbles_and_a_quiet_one_goes_idle(world):
    world.engage("ana", "ben")
    world.advance("16m")
    world.engage("cy")
    assert len(world.told) == 2
    world.advance("1h")
    assert world.told[2:] == [("window_expired", 3)]
    assert not world.stored("windows")
    world.engage("di")
    assert world.told[3:] == [("resumed", 4)]


def test_each_threshold_is_told_at_once_even_within_one_batch(world):
    world.publish(ENGAGEMENT_EVENTS, *map(world.event, fans(501)))
    assert world.told == [("first", 1), *(("threshold_reached", n) for n in (10, 50, 100, 500))]


def test_a_threshold_is_told_once_however_often_it_is_crossed(world):
    world.engage(*fans(10))
    world.engage("fan9", action="remove")
    world.engage("newcomer")
    assert world.told == [("first", 1), ("threshold_reached", 10)]


def test_two_producers_that_partition_differently_make_one_group(world):
    for partition, actor in enumerate(["ana", "ben"]):
        world.publish(ENGAGEMENT_EVENTS, world.event(actor), partition=partition)
    world.advance("15m")
    assert world.told == [("first", 1), ("window_expired", 2)]
    assert len(world.stored("groups")) == 1


@pytest.mark.parametrize("event_type", ["like", "comment"])
def test_one_person_under_two_event_ids_is_never_a_and_1_other(world, event_type):
    world.engage("ana", "ana", event_type=event_type)
    world.advance("15m")
    assert {count for _, count in world.told} == {1}
    assert world.params["recent_actors"] == ["Ana"]


def test_post_7_and_comment_7_are_two_groups(world):
    world.engage("ana", entity_id=7)
    world.engage("ben", entity_id=7, entity_type="comment")
    keys = [output["collapse_key"] for output in world.outputs]
    assert keys == ["like:7:owner:post", "like:7:owner:comment"]
    assert [world.ask("window", key).first_actor for key in keys] == ["Ana", "Ben"]


def test_an_own_like_opens_nothing(world):
    world.engage("owner")
    assert not world.stored("groups")
    world.engage("ana")
    assert world.told == [("first", 1)]


def test_an_unlike_that_arrives_before_its_like_sends_nothing(world):
    world.engage("ana", action="remove")
    world.engage("ana", timestamp=world.now_ms() - 1)
    world.advance("1h")
    assert (world.told, world.ask("window").count) == ([], 0)


def test_colons_and_percent_signs_cannot_make_keys_collide(world):
    pairs = [("post_a:b", "c"), ("post_a", "b:c"), ("post_a%3Ab", "c")]
    for entity_id, user_id in pairs:
        world.engage("ana", entity_id=entity_id, target_user_id=user_id)
    keys = [output["collapse_key"] for output in world.outputs]
    assert keys == ["like:post_a%3Ab:c", "like:post_a:b%3Ac", "like:post_a%253Ab:c"]
    assert [world.ask("window", key).aggregation_key for key in keys] == keys


def test_an_unlike_corrects_the_count_and_the_names(world):
    world.engage("ana", "ben")
    world.advance("15m")
    world.engage("ana", action="remove")
    world.advance("15m")
    assert world.told[-1] == ("corrected", 1)
    assert (world.params["first_actor"], world.params["recent_actors"]) == ("Ben", ["Ben"])


def test_the_last_unlike_withdraws_and_the_next_like_does_not_wait(world):
    world.engage("ana")
    world.engage("ana", action="remove")
    world.advance("15m")
    world.engage("ben")
    assert world.told == [("first", 1), ("withdrawn", 0), ("resumed", 1)]


def test_a_like_and_its_unlike_within_a_window_say_nothing(world):
    world.engage("ana", "ben")
    world.engage("ben", action="remove")
    world.advance("1h")
    assert world.told == [("first", 1)]


def test_toggling_is_never_news(world):
    world.engage("ana")
    for action in ["remove", "add"] * 10:
        world.advance("20m")
        world.engage("ana", action=action)
    assert {reason for reason, _ in world.told[1:]} == {"corrected", "withdrawn"}
    assert world.told[-1] == ("corrected", 1)


def test_each_comment_is_news_but_its_redelivery_is_not(world):
    world.engage("ana", event_type="comment")
    again = world.event("ana", event_type="comment")
    for _ in range(2):
        world.publish(ENGAGEMENT_EVENTS, again)
        world.advance("1h")
    assert world.told == [("first", 1), ("window_expired", 1)]


def test_removing_a_comment_takes_back_one(world):
    world.engage("ana", "ana", event_type="comment")
    counts = []
    for _ in range(2):
        world.advance("1h")
        world.engage("ana", event_type="comment", action="remove")
        counts.append(world.told[-1])
    assert counts == [("window_expired", 1), ("withdrawn", 0)]


def test_deleting_an_entity_withdraws_its_groups_of_every_type_for_good(world):
    world.engage("ana", "ben", entity_preview="secret", data={"a": 1})
    world.engage("ana", event_type="comment")
    world.engage("owner", event_type="mention", target_user_id="cy")
    world.engage("ana", entity_id="post_10")
    world.engage("owner", action="delete_entity")
    world.engage("late")
    world.advance("1h")
    withdrawn = world.outputs[4:]
    assert sorted(output["collapse_key"] for output in withdrawn) == [
        "comment:post_1:owner",
        KEY,
        "mention:post_1:cy",
    ]
    assert world.told[4:] == [("withdrawn", 0)] * 3
    assert "secret" not in str(withdrawn)
    assert "ana" not in str(withdrawn)
    assert len(world.stored("groups")) == 1


def test_a_group_that_may_not_begin_is_not_listed_as_hot(world):
    world.engage("owner", action="delete_entity")
    world.engage("ana", "ben")
    world.engage("ana", entity_id="post_2")
    assert world.agents.metrics.hot(world.now_ms()) == [("like:post_2:owner", 1)]


def test_each_type_has_its_own_settings():
    world = Groups(
        '[aggregation.types.clap]\nwindow = "1m"\nthresholds = [3]\ntemplate = "claps"\n'
        'repeat = "notify"'
    )
    world.engage("ana", "ben", "cy", "cy", event_type="clap")
    world.advance("1m")
    assert world.told == [("first", 1), ("threshold_reached", 3), ("window_expired", 3)]
    assert {output["template_id"] for output in world.outputs} == {"claps"}


def test_the_end_of_a_life_flushes_and_the_next_life_starts_from_one(world):
    world.engage(*fans(12))
    world.advance_to(world.now_ms() + 7 * DAY_MS - MINUTE_MS)
    world.engage("ana", "ben")
    world.advance("1m")
    assert world.told[-2:] == [("resumed", 13), ("window_expired", 14)]
    with pytest.raises(NotFound):
        world.ask("window")
    world.engage(*reversed(fans(12)))
    assert world.told[-2:] == [("first", 1), ("threshold_reached", 10)]
    assert world.ask("window").count == 12
    versions = [output["version"] for output in world.outputs]
    assert versions == sorted(set(versions))


def test_people_past_the_inline_limit_are_still_counted_once(world):
    everyone = fans(5 * INLINE_PEOPLE)
    world.engage(*everyone, *everyone)
    assert world.ask("window").count == len(everyone)
    world.engage(*everyone[:20], *everyone[22:], action="remove")
    window = world.ask("window")
    assert (window.count, window.first_actor) == (2, "Fan20")
    assert sorted(window.recent_actors) == ["Fan20", "Fan21"]


def test_a_manual_flush_emits_only_a_change(world):
    world.engage("ana", "ben")
    assert world.ask("flush").params.count == 2
    assert world.ask("flush") is None
    world.advance("1h")
    assert world.told == [("first", 1), ("manual", 2)]


def test_a_time_in_the_future_cannot_outrank_a_later_unlike(world):
    world.engage("ana", timestamp="2099-01-01T00:00:00Z")
    world.advance("1s")
    world.engage("ana", action="remove")
    assert world.ask("window").count == 0


def test_bad_records_are_dead_lettered_and_their_neighbours_count(world):
    bad = [
        b"\xff not json",
        world.event("x", actor_id=None),
        world.event("x", event_type="poke"),
        world.event("x", entity_preview="x" * 70_000),
    ]
    world.publish(ENGAGEMENT_EVENTS, world.event("ana"), *bad, world.event("ben"))
    assert world.ask("window").count == 2
    letters = world.letters()
    assert [each["code"] for each in letters] == ["not_json", "invalid", "invalid", "too_large"]
    assert letters[1]["reason"] == "actor_id: is required"
    assert "comment, follow, like, mention, share" in letters[2]["reason"]


DEEDS = st.lists(
    st.tuples(
        st.sampled_from(["like", "comment"]),
        st.sampled_from(fans(12)),
        st.sampled_from(["add", "add", "remove"]),
    ),
    min_size=20,
    max_size=60,
)


@patch("tables.groups.INLINE_PEOPLE", 10)
@settings(max_examples=60)
@given(DEEDS, st.randoms(use_true_random=True))
def test_duplicates_order_and_batch_boundaries_do_not_change_final_counts(actor_events, random):
    world, events, standing, comments = Groups(), [], {}, []
    for number, (event_type, actor, action) in enumerate(actor_events):
        if event_type == "comment":
            comments.append(actor)
            if comments.count(actor) > 8:  # The stated limit of what is remembered of a person.
                continue
        at_ms = world.now_ms() - 1000 + number
        events.append(world.event(actor, event_type=event_type, action=action, timestamp=at_ms))
        before = standing.get((event_type, actor), 0) if event_type == "comment" else 0
        standing[event_type, actor] = max(0, before + (1 if action == "add" else -1))
    events += random.choices(events, k=len(events))
    random.shuffle(events)
    while events:
        size = random.randint(1, 15)
        world.publish(ENGAGEMENT_EVENTS, *events[:size], partition=random.randrange(3))
        del events[:size]
        world.advance(random.choice(["1ms", "1ms", "10m", "1h"]))
    world.advance("1h")

    for event_type in ("like", "comment"):
        counted = {a.title() for (t, a), live in standing.items() if t == event_type and live}
        own = [o for o in world.outputs if o["params"]["event_type"] == event_type]
        assert [o["reason"] for o in own].count("first") == bool(own)
        last = own[-1]["params"] if own else {"count": 0, "recent_actors": []}
        assert last["count"] == len(counted)
        assert set(last["recent_actors"]) <= counted
