import pytest

from tests.support.files import as_csv, as_lines, like, read


def read_cell(field, text, **options):
    """The field's value, or the complaint about it."""
    found = read(as_csv(like(**{field: f'"{text}"'})), **options)
    return found.bad[0] if found.bad else found.messages[0].get(field)


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-14 09:30",
        "2024-03-14T15:00:00+05:30",
        "2024-03-14 09:30:00 UTC",
        "2024/03/14 09:30:00",
        "14/03/2024 09:30",
        "3/14/2024 9:30 AM",
        "14 Mar 2024 09:30",
        "March 14, 2024 at 9:30am",
        "Thu, 14 Mar 2024 09:30:00 GMT",
        "Thu Mar 14 09:30:00 +0000 2024",
        "Thu Mar 14 2024 10:30:00 GMT+0100 (Central European Standard Time)",
    ],
)
def test_a_time_may_be_spelled_in_many_ways(text):
    assert read_cell("timestamp", text) == "2024-03-14T09:30:00Z"


@pytest.mark.parametrize(
    ("text", "day_first", "day"),
    [
        ("01/02/2024", True, "2024-02-01"),
        ("01/02/2024", False, "2024-01-02"),
        ("01/02/24", True, "2024-02-01"),
        ("01.02.2024", None, "2024-02-01"),
        ("2024/01/02", True, "2024-01-02"),
        ("02/02/2024", None, "2024-02-02"),
    ],
)
def test_the_order_of_day_and_month_is_known_or_given(text, day_first, day):
    assert read_cell("timestamp", text, day_first=day_first) == f"{day}T00:00:00Z"


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("01/02/2024", "02 January 2024 or 01 February 2024; add --day-first or --month-first"),
        ("14/03/24", "--day-first"),
        ("09:30", "lacks a year"),
        ("2024-03-14 09:30 IST", "write an offset"),
        ("45365.396", "may be a date"),
        ("45365", "may be a date"),
        ("20240314", "may be a date"),
        ("20240314093000", "may be a date"),
        ("1.71041E+12", "every digit"),
        ("2024-02-30", "is not a time"),
        ("2024-03-14-05:00", "is not a time"),
        ("2024-03-14T09:30:00 01:00", "is not a time"),
        ("202403140930", "may be a date"),
        ("0001-01-01T00:00+05:00", "is not a time"),
    ],
)
def test_a_doubtful_time_is_refused_with_the_fix(text, fix):
    complaint = read_cell("timestamp", text)
    assert complaint.startswith("line 2: timestamp: ") and fix in complaint


@pytest.mark.parametrize("times", [[1710408600, 1710408600123, 1710408600.5], [0, 45365]])
def test_epoch_times_stay_as_they_are(times):
    events = [like(timestamp=time) for time in times]
    assert read(as_csv(*events)).messages == events


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("7.0", "7"),
        ("7.001E+03", "7001"),
        ("007", "007"),
        ("12e45", "12e45"),
        ("1.5", "1.5"),
        ("192.168.100.200", "192.168.100.200"),
        ("Zoe\u0308", "Zoë"),
    ],
)
def test_an_id_is_restored_when_no_digit_was_lost(text, value):
    assert read_cell("actor_id", text) == value


@pytest.mark.parametrize("text", ["1.2E+11", "1,2E+11", "1234567890123456800.0", "7,001", "7.001"])
def test_an_id_that_a_spreadsheet_reformatted_is_refused(text):
    assert read_cell("actor_id", text).startswith(f"line 2: actor_id: '{text}' looks like")


def test_a_json_id_may_be_a_whole_number_and_a_string_is_trusted():
    found = read(as_lines(*(like(actor_id=value) for value in (7, 7.0, "7.0", 1.2e11))))
    assert [message["actor_id"] for message in found.messages] == ["7", "7", "7.0"]
    assert found.bad[0].startswith("line 4: actor_id: ")


@pytest.mark.parametrize("text", ["", "NULL", "\\N", "#N/A"])
def test_a_databases_word_for_nothing_is_not_a_person(text):
    assert read_cell("actor_name", text) is None
    assert read_cell("actor_id", text) == "line 2: actor_id: is required"
