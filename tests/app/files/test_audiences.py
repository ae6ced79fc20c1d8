from app.files.audiences import member_kind
from tests.support.files import read


def test_rows_join_and_leave_and_change_no_profile():
    found = read(
        "User ID,Audience,Type,Email\n1,fans,,a@example.com\n2,fans,Unsubscribe,\n"
        "3,fans,erase,\n4,everyone,,\n5,,,\n",
        kind=member_kind(),
    )
    assert found.messages == [
        {"type": "subscribe", "userId": "1", "audience": "fans"},
        {"type": "unsubscribe", "userId": "2", "audience": "fans"},
    ]
    assert [each.split(": ")[1] for each in found.bad] == ["type", "audience", "audience"]
