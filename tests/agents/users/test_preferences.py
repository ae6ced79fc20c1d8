"""Choices by category and channel, defaults, and the one decision that they lead to."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.runtime.partition import MAX_VALUE_BYTES
from agents.users import consent, effective, preferences, profiles, updates
from schemas.content import CHANNEL_NAMES
from schemas.deliveries import NotificationMeta
from schemas.documents import Category
from schemas.stored import pack
from schemas.topics import USER_UPDATES
from schemas.users import decode_update
from tables.users import USERS, User
from tests.support.scenes import EMAIL, Scene, bodies, offer, template

CHANNELS, CATEGORIES = ("email", "push"), ("offers", "like", "marketing", "engagement")
CLASS_OF = {"marketing": "marketing", "social": "engagement", "transactional": None}
MESSAGES = [(p, c, channel) for p in CLASS_OF for c in CATEGORIES for channel in CHANNELS]
SOCIAL = """
category = "engagement"
priority = "social"
channels = ["inbox", "push", "email"]
variables = { count = "integer" }
[locales.en]
inbox.body = "{{ count }}"
push = "inbox"
email = { subject = "News", body = "{{ count }}" }
"""

by_channel = st.dictionaries(st.sampled_from(CHANNELS), st.booleans())
maybe = st.none() | st.booleans()
choice = maybe | st.dictionaries(st.sampled_from([*CHANNELS, "enabled"]), maybe)
update = st.fixed_dictionaries(
    {"channels": by_channel, "categories": st.dictionaries(st.sampled_from(CATEGORIES), choice)}
)
defaults = st.dictionaries(st.sampled_from(CATEGORIES), st.booleans() | by_channel)


def apply(user, change, at_ms):
    raw = json.dumps({"type": "preferences", "userId": "ana"} | change).encode()
    profiles.apply_update(user, decode_update(raw), at_ms, set)


def decide(user, declared, priority, category, channel):
    about = NotificationMeta("", "", 0, category=category, priority=priority)
    opt_in = {name: Category(default=default) for name, default in declared.items()}
    refusal = consent.refusal(user, about, channel, opt_in)
    assert refusal or not consent.opt_out(user, about, opt_in)
    return refusal and refusal.why


def model(changes, declared, priority, category, channel):
    """The manual's rules, on a plain list of updates from the oldest to the newest."""

    def said(name):
        whole = own = None
        for each in (c["categories"][name] for c in changes if name in c["categories"]):
            each = each if isinstance(each, dict) else {"enabled": each}
            if "enabled" in each:
                whole, own = each["enabled"], None
            own = each.get(channel, own)
        return whole if own is None else own

    def by_default(name):
        default = declared.get(name, True)
        return default.get(channel, True) if isinstance(default, dict) else default

    group = CLASS_OF[priority]
    if (priority, category) != ("transactional", "marketing"):
        if priority == "marketing" and said("marketing") is False:
            return "marketing_opt_out"
        if said(category) is False or (said(category) is None and said(group) is False):
            return "category_opt_out"
        if not (said(category) or (by_default(category) and (said(group) or by_default(group)))):
            return "not_opted_in"
    switches = [True, *(c["channels"][channel] for c in changes if channel in c["channels"])]
    return None if switches[-1] else "channel_opt_out"


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(update, max_size=5), defaults, st.randoms(use_true_random=False))
def test_the_decision_is_that_of_a_plain_model_in_any_order(changes, declared, random):
    user, arrivals = User(), list(enumerate(changes, 1)) * 2
    random.shuffle(arrivals)
    for at_ms, change in arrivals:
        apply(user, change, at_ms)
    for message in MESSAGES:
        assert decide(user, declared, *message) == model(changes, declared, *message), message


@settings(deadline=None, derandomize=True)
@given(by_channel, st.dictionaries(st.sampled_from(CATEGORIES), st.booleans()))
def test_preferences_in_the_first_format_mean_what_they_meant(channels, categories):
    def first_release(priority, category, channel):
        if priority == "marketing" and not categories.get("marketing", True):
            return "marketing_opt_out"
        whole_class = categories.get("engagement", True) if priority == "social" else True
        is_exempt = priority == "transactional" and category == "marketing"
        if not (categories.get(category, whole_class) or is_exempt):
            return "category_opt_out"
        return None if channels.get(channel, True) else "channel_opt_out"

    stored = pack([1, {}, EMAIL, None, "", [], None, None, [], channels, categories])
    user = USERS.decode_all({b"": stored})[b""]
    for message in MESSAGES:
        assert decide(user, {}, *message) == first_release(*message)
    assert preferences.preferences_of(user).categories == categories


@pytest.fixture
def world():
    world = Scene('aggregation.types.comment.template = "social"')
    world.template("social", SOCIAL)
    world.template("sale", offer("email push inbox"))
    return world


def ends(world, **wanted):
    events = (e for e in world.statuses(**wanted) if e["status"] not in ("queued", "deferred"))
    return {e["channel"]: (e["reason"], e["detail"]) for e in events}


def test_comments_come_by_push_but_not_by_email_or_in_the_inbox(world):
    world.prefer("ana", categories={"comment": {"push": True, "email": False, "inbox": False}})
    world.engage("ben", event_type="comment", target_user_id="ana")
    assert ends(world) == {
        "push": ("accepted_by_provider", None),
        "email": ("category_opt_out", "the user's choice for comment by email"),
        "inbox": ("category_opt_out", "the user's choice for comment by inbox"),
    }
    assert world.inbox("ana")["items"] == []


def test_an_opt_in_category_waits_for_consent_and_null_takes_it_back(world):
    world.document("categories", "offers", "default = { email = false, push = false }")
    world.prefer(categories={"marketing": True})
    first = ends(world, notificationId=world.send("sale"))
    assert first["email"] == ("not_opted_in", "the default for offers by email")
    assert first["inbox"] == ("in_inbox", None)
    assert world.outcome(world.send("offer", None, to={"email": EMAIL}))[1] == "not_opted_in"
    world.prefer(categories={"offers": {"email": True}})
    world.send("sale")
    assert (len(world.email.accepted), len(world.push.accepted)) == (1, 0)
    world.prefer(categories={"offers": None})
    assert world.outcome(world.send("offer")) == ("suppressed", "not_opted_in")
    world.delete_document("categories", "offers")
    assert world.outcome(world.send("offer"))[0] == "sent"


def test_all_marketing_can_be_opt_in(world):
    world.document("categories", "marketing", "default = false")
    refused = ends(world, notificationId=world.send("sale"))
    assert refused == {None: ("not_opted_in", "the default for marketing")}
    world.prefer(categories={"marketing": True})
    assert world.outcome(world.send("offer"))[0] == "sent"


@pytest.mark.parametrize("change", ["choice", "default"])
def test_a_change_stops_what_is_already_queued_on_that_channel_alone(world, change):
    for provider in ("email", "push"):
        world.order("pause", "provider", provider)
    world.send("sale")
    if change == "choice":
        world.prefer(categories={"offers": {"email": False}})
    else:
        world.document("categories", "offers", "default = { email = false }")
    for provider in ("email", "push"):
        world.order("resume", "provider", provider)
    world.advance("1m")
    assert (len(world.email.calls), len(world.push.accepted)) == (0, 1)


def test_a_required_message_ignores_choices_and_defaults(world):
    world.template("code", template(required=True))
    world.document("categories", "orders", "default = false")
    world.prefer(categories={"orders": {"sms": False}})
    assert [world.outcome(world.send(each))[0] for each in ("code", "order")] == [
        "sent",
        "suppressed",
    ]


def test_a_summary_leaves_out_a_category_that_is_off_for_its_channel(world):
    body = "{% for item in digest.items %}{{ item.text }} {% endfor %}"
    for name in ("orders", "returns"):
        options = {"category": name, "digest": "1h", "digest_key": "shop"}
        world.template(name, template("email sms", body, **options))
    world.prefer(categories={"returns": {"email": False}})
    for name in ("returns", "orders"):
        world.send(name, text=name)
    world.advance("2h")
    assert [each.split()[1:] for each in bodies(world.email)] == [["orders"]]
    assert "returns" in str(bodies(world.sms))


def view(world, *locales):
    controls = world.agents.controls
    found = effective.categories_of(
        world.user("ana"),
        controls.categories(),
        controls.opt_in,
        updates.usage(world.agents.dependencies),
        ["push", "sms", "email", "inbox"],
        locales,
    )
    return {each.id: each for each in found}


def test_the_effective_view_has_labels_and_says_what_would_be_sent(world):
    world.template("code", template(category="login_codes", required=True))
    labels = 'label = { en = "Offers", de = "Angebote" }'
    world.document("categories", "offers", labels + "\ndefault = { push = false }")
    world.prefer(channels={"sms": False}, categories={"offers": {"inbox": False, "digest": "1h"}})
    found = view(world, "de-AT", "en")
    assert set(found) == {"comment", "engagement", "login_codes", "marketing", "offers", "orders"}
    offers, codes = found["offers"], found["login_codes"]
    assert (offers.label, offers.digest, offers.required) == ("Angebote", "1h", False)
    assert offers.channels == {"push": False, "sms": False, "email": True, "inbox": False}
    sent = ends(world, notificationId=world.send("sale", channels=list(offers.channels)))
    assert offers.reasons == {c: why for c, (why, _) in sent.items() if c != "email"}
    assert (codes.label, codes.required, codes.channels["sms"]) == ("Login codes", True, True)
    assert view(world, "ja", "en")["offers"].label == "Offers"


@pytest.mark.parametrize("order", [(True, False), (False, True)])
def test_of_two_choices_with_one_stated_time_the_opt_out_stands(world, order):
    for allowed in order:
        world.prefer(categories={"offers": {"email": allowed}}, updatedAt=world.now_ms() - 1000)
    assert world.outcome(world.send("offer")) == ("suppressed", "category_opt_out")


@pytest.mark.parametrize(
    "neighbour",
    [
        {"categories": {"offers": {"email": False, "fax": True}}},
        {"categories": {"offers": {"email": False, "digest": "fortnightly"}}},
        {"categories": {"offers": {"email": False}}, "data": {"bio": "x" * 20_000}},
        {"categories": {"offers": {"email": False}}, "muted": {"entities": {"post": True}}},
        {"categories": {f"c{n}": True for n in range(600)} | {"offers": {"email": False}}},
    ],
)
def test_an_opt_out_applies_beside_a_bad_field(world, neighbour):
    world.prefer(**neighbour)
    assert world.outcome(world.send("offer")) == ("suppressed", "category_opt_out")
    assert len(world.letters()) == 1


def test_an_opt_out_applies_to_a_user_who_is_at_every_limit(world):
    for start in range(0, 2500, 500):
        world.prefer(categories={f"c{n}": False for n in range(start, start + 500)})
    world.prefer(categories={"extra": True, "offers": {"email": False, "push": True}})
    assert world.outcome(world.send("offer")) == ("suppressed", "category_opt_out")
    assert len(world.user("ana").categories) == 2 * preferences.MAX_USER_CATEGORIES
    assert [letter["reason"][:10] for letter in world.letters()] == ["categories"] * 2


def test_a_user_who_has_filled_every_field_still_fits_in_one_record(world):
    def names(count, length, start=0):
        return [f"p:{number}".ljust(length, "x") for number in range(start, start + count)]

    everything = dict.fromkeys([*CHANNEL_NAMES, "enabled"], False) | {"digest": "weekly"}
    for start in range(0, 2200, 200):
        world.prefer(categories=dict.fromkeys(names(200, 24, start), everything), source="s" * 256)
    for kind in ("actors", "entities"):
        world.prefer(muted={kind: dict.fromkeys(names(1000, 49), True)})
    for token in names(20, 4096):
        world.update("ana", "device", platform="android", token=token)
    for path in names(10, 2000):
        world.update("ana", "endpoint", **HOOK | {"url": f"https://example.com/{path}"})
    world.update("ana", data=dict.fromkeys(names(200, 128), None))
    world.update("ana", data=dict.fromkeys(names(200, 70), 1))
    world.prefer(categories={"offers": False})
    assert world.outcome(world.send("offer")) == ("suppressed", "category_opt_out")
    assert 500_000 < len(pack(world.user("ana"))) < MAX_VALUE_BYTES - 100_000


def test_digests_and_mutes_are_set_and_reset(world):
    muted = {"actors": {"ben": True}, "entities": {"post:post_9": True}}
    world.prefer(categories={"a": {"digest": "Weekly"}, "b": {"digest": "2h"}}, muted=muted)
    user = world.user("ana")
    assert [consent.digest_choice(user, name) for name in "abc"] == ["weekly", 7_200_000, None]
    assert consent.is_muted_actor(user, "ben") and consent.is_muted_entity(user, "post", "post_9")
    world.advance("1s")
    world.prefer(categories={"a": None, "b": {"digest": False}}, muted={"actors": {"ben": None}})
    world.prefer(muted=muted, updatedAt=world.now_ms() - 500)
    user = world.user("ana")
    assert [consent.digest_choice(user, name) for name in "ab"] == [None, "off"]
    assert not consent.is_muted_actor(user, "ben")


def test_data_is_merged_by_key_bounded_and_erased(world):
    world.update("ana", data={"first_name": "Zelda", "plan": "free", "team": {"size": 2}})
    world.advance("1s")
    world.update("ana", data={"plan": None, "team": {"name": "Bells"}})
    world.update("ana", data={"plan": "stale"}, updatedAt=world.now_ms() - 500)
    for key in "ab":
        world.update("ana", locale="fr", data={key: "x" * 9000})
    user = world.user("ana")
    assert user.data == {"first_name": "Zelda", "team": {"name": "Bells"}, "a": "x" * 9000}
    assert [letter["reason"][:5] for letter in world.letters()] == ["data:"]
    world.update("ana", "erase")
    assert not world.traces("Zelda")


HOOK = {"channel": "webhook", "url": "https://example.com/hook?key=PRIVATE", "secret": "PRIVATE"}


def test_an_endpoint_is_replaced_by_its_url_and_a_late_update_does_not_restore_it(world):
    world.update("ana", "endpoint", **HOOK)
    world.update("ana", "endpoint", **HOOK | {"secret": "new"})
    assert [each.secret for each in world.user("ana").endpoints] == ["new"]
    world.advance("1s")
    world.update("ana", "endpoint_removed", url=HOOK["url"])
    world.update("ana", "endpoint", **HOOK, updatedAt=world.now_ms() - 500)
    assert world.user("ana").endpoints == []


@pytest.mark.parametrize(
    "record",
    [
        {"type": "endpoint", **HOOK, "channel": "fax"},
        {"type": "endpoint", **HOOK, "url": "https://ana:PRIVATE@example.com"},
        {"type": "endpoints", **HOOK},
        {"type": "endpoint", "channel": "chat", "url": "https://chat.example.com/PRIVATE"},
        {"type": "device", "platform": "web", "token": "t", "keys": {"auth": "PRIVATE"}},
    ],
)
def test_a_bad_endpoints_secret_stays_out_of_its_dead_letter(world, record):
    raw = json.dumps(record | {"userId": "ana"}).encode()
    world.publish(USER_UPDATES, raw, raw[:-1])
    assert len(world.letters()) == 2 and "PRIVATE" not in str(world.letters())
