import json

import pytest

from agents.mapping.kinds import user_kind
from tests.support.files import read


def test_one_row_holds_a_profile_a_device_and_preferences():
    found = read(
        "User ID,E-mail,Platform,Device Token,channels.SMS,categories.offers,"
        "quiet_hours.start,quiet_hours.end\n"
        "7,ana@example.com,iOS,abc,No,TRUE,22:00,08:00\n"
        "8,,,,,,,\n",
        kind=user_kind(),
    )
    assert found.messages == [
        {
            "type": "profile",
            "userId": "7",
            "email": "ana@example.com",
            "platform": "ios",
            "token": "abc",
            "channels": {"sms": False},
            "categories": {"offers": True},
            "quietHours": {"start": "22:00", "end": "08:00"},
        },
        {"type": "profile", "userId": "8"},
    ]


@pytest.mark.parametrize(
    "header",
    [
        "Email Address,First Name,Phone Number",
        "E-mail 1 - Value,Name,Phone 1 - Value",
        "EMAIL_ADDRESS,Telephone,Mobile Phone",
        "Email,Mobile,Phone",
    ],
)
def test_a_mailing_lists_columns_are_found(header):
    email_column = header.partition(",")[0]
    found = read(
        f"{header}\nana@example.com,other,'+442079460123\n",
        maps=[f"userId={email_column}"],
        kind=user_kind(),
    )
    (user,) = found.messages
    assert (user["email"], user["phone"]) == ("ana@example.com", "'+442079460123")


def test_a_bad_row_still_gives_its_opt_outs_or_erasure():
    found = read(
        "userId,type,email,timezone,platform,categories.marketing\n"
        "1,,a@example.com,Mars,,no\n2,,,,palm,no\n3,erase,,,palm,\n4,,,Mars,,yes\n"
        "1.2E+11,erase,,,,\n",
        kind=user_kind(),
    )
    assert len(found.bad) == 5
    assert [
        (m["userId"], m["type"], m.get("categories"), "email" in m) for m in found.messages
    ] == [
        ("1", "preferences", {"marketing": False}, False),
        ("2", "preferences", {"marketing": False}, False),
        ("3", "erase", None, False),
    ]


@pytest.mark.parametrize("layout", ["%s\n%s\n", "[%s,\n%s]"])
def test_half_a_character_and_phps_empty_map_lose_no_row(layout):
    rows = r'{"userId": "a\ud83d"}', '{"userId": "b", "categories": [], "categories.x": false}'
    found = read(layout % rows, kind=user_kind())
    assert [(m["userId"], m.get("categories")) for m in found.messages] == [
        ("a\ufffd", None),
        ("b", {"x": False}),
    ]


def test_a_row_may_name_its_type():
    found = read("userId,type\n7,erase\n8,\n", kind=user_kind())
    assert [message["type"] for message in found.messages] == ["erase", "profile"]


def test_an_unknown_keyword_is_answered_with_the_known_ones():
    found = read("userId,platform,token\n7,palm,abc\n", kind=user_kind())
    assert found.bad == ["line 2: platform: 'palm' is not one of android, ios, web"]


def test_an_error_quotes_no_address():
    found = read("userId,platform\n1,ana@example.com\n2,+442079460123\n", kind=user_kind())
    assert [bad.split("'")[1] for bad in found.bad] == ["a***@example.com", "+44***123"]


def test_a_bad_row_names_its_field():
    found = read("userId,phone,token\n1,07700 900123,\n2,,abc\n3,,\n", kind=user_kind())
    phone, platform = found.bad
    assert phone.startswith("line 2: phone: must be + and a country code")
    assert platform == "line 3: platform: is required"
    assert len(found.messages) == 1


def test_columns_choose_within_a_category_and_a_bad_row_keeps_its_opt_outs():
    found = read(
        "userId,email,categories.offers.Push,categories.offers.digest,muted.actors.Ben\n"
        "1,,No,Daily,yes\n2,broken,No,,\n",
        kind=(kind := user_kind()),
    )
    good, salvaged = (kind.decode(json.dumps(each).encode()) for each in found.messages)
    assert good.categories == {"offers": {"push": False, "digest": "daily"}}
    assert good.muted.actors == {"Ben": True}
    assert salvaged.categories == {"offers": {"push": False}} and len(found.bad) == 1
