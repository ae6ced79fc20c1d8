"""Every change of consent leaves a record, and a link can undo only its own."""

from functools import partial

import msgspec
import pytest

from agents.mapping.kinds import user_kind
from agents.users import consent_log, preferences
from agents.users.unsubscribe import Link
from app.files.origin import from_file
from schemas.addresses import fingerprint
from schemas.ids import hash_of
from schemas.messages import AddressChange
from schemas.topics import ADDRESS_CHANGES, CONSENT_EVENTS, USER_UPDATES
from tables.addresses import address_hash
from tables.users import User
from tests.support.files import read
from tests.support.scenes import EMAIL, PHONE, Scene

LINK = Link("ana", "marketing", fingerprint(EMAIL), "offers")


@pytest.fixture
def world():
    return Scene()


def record(world, *fields):
    fields = fields or ("userId", "change", "category", "channel", "via")
    return [tuple(event[name] for name in fields) for event in world.written(CONSENT_EVENTS)]


def press(world, button, category, link=LINK):
    world.advance("1s")
    step = partial(getattr(world.agents.users, button), link=link, category=category)
    world.simulator.call(hash_of(link.user_id), step)


def chosen(world):
    return preferences.preferences_of(world.user("ana")).categories


def test_a_change_says_when_what_and_from_where(world):
    world.prefer(
        categories={"offers": {"email": True}}, source="signup", updatedAt="2027-01-02T03:04:05Z"
    )
    (event,) = world.written(CONSENT_EVENTS)
    assert event == {
        "eventId": event["eventId"],
        "userId": "ana",
        "change": "opt_in",
        "at": "2027-01-13T12:00:00Z",
        "updatedAt": "2027-01-02T03:04:05Z",
        "via": "kafka",
        "source": "signup",
        "caller": None,
        "category": "offers",
        "channel": "email",
        "allowed": True,
        "previous": None,
    }


def test_only_what_changed_is_recorded(world):
    for _ in range(2):
        world.prefer(channels={"sms": False}, categories={"offers": {"email": True}})
    world.prefer(channels={"sms": True}, updatedAt=world.now_ms() - 1000)
    world.prefer(categories={"offers": False, "news": {"digest": "daily"}})
    assert record(world, "change", "category", "channel", "previous") == [
        ("opt_out", None, "sms", None),
        ("opt_in", "offers", "email", None),
        ("opt_out", "offers", None, None),
        ("reset", "offers", "email", True),
    ]
    assert len(set(record(world, "eventId"))) == 4


def test_rows_of_a_file_are_recorded_as_such_even_if_bad(world):
    rows = "userId,email,categories.offers.email,source\nben,,yes,crm\ncy,broken,no,crm\n"
    found = read(rows, kind=from_file(user_kind()))
    assert len(found.bad) == 1
    world.publish(USER_UPDATES, *found.messages)
    assert sorted(record(world, "userId", "allowed", "via", "source")) == [
        ("ben", True, "file", "crm"),
        ("cy", False, "file", "crm"),
    ]


def test_a_row_can_choose_for_a_category_its_channels_and_its_digest(world):
    header = "userId,categories.offers.Email,categories.offers,categories.offers.digest"
    world.publish(USER_UPDATES, *read(f"{header}\nana,No,yes,daily\n", kind=user_kind()).messages)
    assert chosen(world) == {"offers": {"enabled": True, "email": False, "digest": "daily"}}


def test_what_is_said_of_an_address_is_recorded_for_each_holder_without_it(world):
    world.update("ben", phone=PHONE)
    for kind in ("stop", "stop", "start"):
        world.report_address(kind, PHONE)
    world.report_address("bounce", EMAIL)
    world.report_address("complaint", "stranger@example.com")
    world.report_address("lift", "stranger@example.com")
    stranger = f"to-{fingerprint('stranger@example.com').hex()}"
    assert sorted(record(world)) == [
        ("ana", "start", None, "sms", "provider"),
        ("ana", "stop", None, "sms", "provider"),
        ("ben", "start", None, "sms", "provider"),
        ("ben", "stop", None, "sms", "provider"),
        (stranger, "complaint", None, None, "provider"),
        (stranger, "lift", None, None, "operator"),
    ]
    assert not any(each in str(world.written(CONSENT_EVENTS)) for each in (PHONE[1:], "@"))


def test_a_listed_address_is_not_recorded_as_a_click_or_a_providers_report(world):
    for kind, address in (("unsubscribe", EMAIL), ("stop", PHONE), ("complaint", "x@example.com")):
        key = fingerprint(address)
        change = AddressChange(kind, key, world.now_ms(), address=address)
        world.post(ADDRESS_CHANGES, address_hash(key), change)
    assert [(change, via) for _, change, *_, via in record(world)] == [
        ("unsubscribe", "operator"),
        ("stop", "operator"),
        ("complaint", "operator"),
    ]


def test_a_click_is_recorded_once_for_its_reader_and_for_whoever_shares_the_address(world):
    world.update("ben", email=EMAIL)
    world.send("offer")
    for _ in range(2):
        world.unsubscribe(world.email.accepted[0].unsubscribe_url)
    assert record(world) == [
        ("ana", "opt_out", "marketing", None, "link"),
        ("ben", "unsubscribe", "marketing", "email", "link"),
    ]


@pytest.mark.parametrize(
    ("source", "kept"),
    [
        ("form?email=ana%40example.com&x=1", "form?email=[address]&x=1"),
        (f"call from +44 20 7946 0123, {EMAIL}", "call from [address], [address]"),
        ("import 2027-01-08, app@2.1", "import 2027-01-08, app@2.1"),
        ("x" * 60_000, "x" * 256),
        ({"db": "users"}, None),
    ],
    ids=range(5),
)
def test_a_source_is_bounded_text_with_no_address(world, source, kept):
    world.prefer(channels={"sms": False}, source=source)
    assert record(world, "source") == [(kept,)]


def test_a_user_keeps_their_latest_changes_until_they_are_erased(world):
    for number in range(60):
        world.prefer(channels={"sms": bool(number % 2)}, source=f"visit {number}")
    latest = msgspec.to_builtins(consent_log.latest("ana", world.user("ana")))
    assert latest == world.written(CONSENT_EVENTS)[::-1][:50]
    world.update("ana", "erase")
    assert record(world)[-1] == ("ana", "erase", None, None, "kafka")
    assert not world.traces("visit")


def test_a_stored_record_is_still_read():
    stored = b"\x91\x9b\xa6opt_in\x01\xa4http\xa3crm\xa4form\xa4news\xa3sms\xc3\xc2\x02\x07"
    (event,) = consent_log.latest("ana", User(consent_log=stored))
    assert msgspec.structs.astuple(event)[5:] == ("http", "form", "crm", "news", "sms", True, False)


@pytest.mark.parametrize("before", [None, True, {"email": True, "push": False, "digest": "daily"}])
@pytest.mark.parametrize("category", ["offers", "marketing"])
def test_undo_puts_back_exactly_what_was_there(world, category, before):
    world.prefer(categories={category: before})
    was = chosen(world)
    for _ in range(2):
        press(world, "unsubscribe", category)
    assert world.outcome(world.send("offer"))[0] == "suppressed"
    press(world, "resubscribe", category)
    assert chosen(world) == was
    assert world.outcome(world.send("offer"))[0] == "sent"
    assert world.outcome(world.send("offer", None, to={"email": EMAIL}))[0] == "sent"


@pytest.mark.parametrize(
    "steps", ["elsewhere", "elsewhere link", "link elsewhere", "link elsewhere link"]
)
def test_a_link_cannot_undo_an_opt_out_that_was_made_elsewhere(world, steps):
    for step in steps.split():
        if step == "link":
            press(world, "unsubscribe", "marketing")
        else:
            world.advance("1s")
            world.prefer(categories={"marketing": False})
    press(world, "resubscribe", "marketing")
    assert chosen(world) == {"marketing": False}


def test_stopping_all_activity_covers_a_category_that_was_turned_on(world):
    link = Link("ana", "like")
    world.prefer(categories={"mention": True, "orders": True})
    press(world, "unsubscribe", "engagement", link)
    world.engage("ben", event_type="mention", target_user_id="ana")
    assert not world.push.calls
    press(world, "resubscribe", "engagement", link)
    assert chosen(world) == {"mention": True, "orders": True}
