"""Suppression lists, with the columns that providers give them."""

import json

import pytest

from app.files.suppressions import suppression_kind
from schemas.times import epoch_ms
from tests.support.files import read

EMAIL, PHONE, AT_MS = "ana@example.com", "+12025550100", 1_700_000_000_000


def rows(content, **options):
    result = read(content, kind=(kind := suppression_kind()), **options)
    decoded = (kind.decode(json.dumps(each).encode()) for each in result.messages)
    found = [(r.address, r.reason, r.since and epoch_ms(r.since)) for r in decoded]
    return found, [str(each) for each in result.bad]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (
            f'status,reason,email,created\n5.1.1,"550 5.1.1 No such user",{EMAIL},1700000000',
            {},
            (EMAIL, "bounce", AT_MS),
        ),
        (
            f"status,reason,email\n,unknown recipient,{EMAIL}",
            {"sets": ["reason=bounce"]},
            (EMAIL, "bounce", None),
        ),
        (
            "Email Address,Address,Phone Number,UNSUB_TIME,UNSUB_REASON\n"
            f'{EMAIL},1 High St,555 0100,"2023-11-14 22:13:20",Too many',
            {"sets": ["reason=unsubscribe"]},
            (EMAIL, "unsubscribe", AT_MS),
        ),
        (
            f"EmailAddress,Reason,LastUpdateTime\n{EMAIL},COMPLAINT,2023-11-14T22:13:20Z",
            {},
            (EMAIL, "complaint", AT_MS),
        ),
        (
            f'{{"EmailAddress": "{EMAIL}", "SuppressionReason": "HardBounce", "Origin": "x"}}',
            {},
            (EMAIL, "bounce", None),
        ),
        (
            f"From,To,Body,Status\n{PHONE},+12025550199,STOP,received",
            {"maps": ["address=From", "reason=Body"]},
            (PHONE, "stop", None),
        ),
        (f"email;phone;reason\n{EMAIL};+1 (202) 555-0100;Stop", {}, (PHONE, "stop", None)),
    ],
)
def test_a_list_is_read_as_it_was_saved(content, options, expected):
    assert rows(content, **options) == ([expected], [])


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("12025550100,stop,", "must be + and a country code"),
        (f"{EMAIL},subscribed,", "is not one of bounce, complaint, stop, unsubscribe"),
        (f"{EMAIL},452 Mailbox full,", "is not one of"),
        (",stop,", "address: is required"),
    ],
)
def test_a_row_that_might_be_misread_is_named(row, problem):
    found, bad = rows(f"address,reason,date\n{row}")
    assert not found and problem in bad[0]


def test_a_row_with_an_unclear_date_is_reported_and_still_suppressed():
    found, bad = rows(f"address,reason,date\n{EMAIL},bounce,01/02/2024")
    assert found == [(EMAIL, "bounce", None)] and "suppressed as of now" in bad[0]
