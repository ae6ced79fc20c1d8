import pytest

from agents.routing import digest_rules
from agents.routing.digest_rules import MAX_ITEMS
from schemas.times import Duration
from tests.support.scenes import Scene, bodies, template

SUMMARY = "{{ digest.count }}:{% for item in digest.items %} {{ item.text }}{% endfor %}"


@pytest.fixture
def world():
    world = Scene()
    world.template("news", template("email", SUMMARY, digest="10m"))
    return world


def test_a_user_s_messages_become_one_summary(world):
    first = world.send("news", text="a")
    world.advance("9m")
    last = world.send("news", text="b")
    assert world.outcome(first) == ("deferred", "digest")
    world.advance("1m")
    assert bodies(world.email) == ["email 2: a b"]
    assert (world.status(first).reason, world.status(first).detail) == ("digested", last)
    assert not world.unfinished()


def test_cancelled_and_expired_messages_are_left_out(world):
    expiring = world.send("news", text="a", ttlSeconds=60)
    world.send("news", text="b")
    world.cancel(world.send("news", text="c"))
    world.send("news", text="d", campaignId="oops")
    world.order("cancel", "campaign", "oops")
    world.advance("10m")
    assert bodies(world.email) == ["email 1: b"]
    assert (world.status(expiring).status, world.unfinished()) == ("expired", [])


def test_a_summary_counts_more_than_it_holds(world):
    for number in range(MAX_ITEMS + 5):
        world.send("news", text=str(number))
    assert len(world.stored("pending")) == MAX_ITEMS
    world.advance("10m")
    (body,) = bodies(world.email)
    assert body.startswith(f"email {MAX_ITEMS + 5}: 5 6 ")


def test_an_opt_out_during_the_wait_stops_the_summary(world):
    sent = world.send("news")
    world.prefer(categories={"orders": False})
    world.advance("10m")
    assert (world.status(sent).reason, world.email.calls) == ("category_opt_out", [])


def test_messages_for_different_addresses_are_not_mixed(world):
    world.send("news", text="work", to={"email": "work@example.com"})
    world.send("news", text="home")
    world.advance("10m")
    assert {m.address: m.content.body for m in world.email.accepted} == {
        "work@example.com": "email 1: work",
        "ana@example.com": "email 1: home",
    }


@pytest.mark.parametrize(
    "other",
    [{"digest_key": "tips"}, {"priority": "marketing"}, {"sensitive": True}, {"required": True}],
)
def test_messages_under_different_rules_are_not_mixed(world, other):
    shared = {"digest": "10m", "digest_key": "news"}
    world.template("news", template("email", SUMMARY, **shared))
    world.template("other", template("email", SUMMARY, **shared | other))
    world.send("other", text="a")
    world.send("news", text="b")
    world.advance("10m")
    assert sorted(bodies(world.email)) == ["email 1: a", "email 1: b"]


def test_a_summary_that_cannot_be_rendered_goes_as_single_messages(world):
    for text in "ab":
        world.send("news", text=text * 1000, channels=["sms"])
    world.advance("10m")
    assert [body[:8] for body in bodies(world.sms)] == ["sms 1: a", "sms 1: b"]


def chats_and_an_order(world, **options):
    for name in ("chat", "shipped"):
        world.template(name, template("email", f"{name} {SUMMARY}", digest="10m", **options))
    return [*(world.send("chat", text=text) for text in "abc"), world.send("shipped", text="d")]


def test_two_templates_of_one_category_have_a_digest_each(world):
    chats_and_an_order(world)
    world.advance("10m")
    assert sorted(bodies(world.email)) == ["email chat 3: a b c", "email shipped 1: d"]


def test_templates_that_share_a_digest_key_share_a_digest(world):
    chats_and_an_order(world, digest_key="activity")
    world.advance("10m")
    assert bodies(world.email) == ["email shipped 4: a b c d"]


def test_a_new_version_of_a_template_joins_the_digest_of_the_old(world):
    world.send("news", text="a")
    world.template("news", template("email", f"new {SUMMARY}", digest="10m"))
    world.send("news", text="b")
    world.advance("10m")
    assert bodies(world.email) == ["email new 2: a b"]


@pytest.mark.parametrize(("unwanted", "body"), [("tips", "email 1: b"), ("orders", "email 1: a")])
def test_a_shared_digest_leaves_out_a_category_that_was_turned_off(world, unwanted, body):
    for category, text in (("tips", "a"), ("orders", "b")):
        source = template("email", SUMMARY, digest="10m", digest_key="all", category=category)
        world.template(category, source)
        world.send(category, text=text)
    world.prefer(categories={unwanted: False})
    world.advance("10m")
    assert (bodies(world.email), world.unfinished()) == ([body], [])


def test_a_mixed_digest_of_format_1_is_split_and_goes_on_time(world, monkeypatch):
    with monkeypatch.context() as format_1:
        format_1.setattr(digest_rules, "key", digest_rules.key_by_category)
        first, *_ = chats_and_an_order(world)
    world.cancel(first)
    world.advance("10m")
    assert sorted(bodies(world.email)) == ["email chat 2: b c", "email shipped 1: d"]
    assert not world.unfinished()


@pytest.mark.parametrize(
    ("default", "choice", "wait"),
    [("10m", "1h", "1h"), ("off", "daily", "20h"), ("1d", None, "1d")],
)
def test_the_reader_chooses_the_period(world, default, choice, wait):
    world.template("news", template("email", SUMMARY, digest=default))
    world.prefer(categories={"orders": {"digest": choice}})
    for text in "ab":
        world.send("news", text=text)
    world.advance_to(world.now_ms() + Duration.parse(wait) - 1)
    assert not world.email.calls
    world.advance("1ms")
    assert bodies(world.email) == ["email 2: a b"]


def test_a_reader_who_turns_the_digest_off_gets_each_message_at_once(world):
    world.prefer(categories={"orders": {"digest": "off"}})
    world.send("news", text="a")
    assert bodies(world.email) == ["email 1: a"]


def test_what_comes_in_quiet_hours_is_in_the_morning_s_digest():
    world = Scene('delivery.digest_at = "07:00"', start="2027-01-13T23:00:00Z")
    world.template("news", template("email", SUMMARY, digest="daily", priority="marketing"))
    world.prefer(quietHours={"start": "22:00", "end": "07:30"})
    for text in "ab":
        world.send("news", text=text)
    world.advance("9h")
    assert bodies(world.email) == ["email 2: a b"]
