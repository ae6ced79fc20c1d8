import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schemas.errors import Invalid
from schemas.times import Duration, epoch_ms, rfc3339
from tests.support.inputs import event, request, update


@pytest.mark.parametrize(
    "written",
    [
        "2024-03-15T10:30:00Z",
        "2024-03-15T11:30:00+01:00",
        "2024-03-15 10:30:00",
        "2024-03-15T11:30+01:00[Europe/Paris]",
        "2024-03-15T11:30:00[Europe/Paris][u-ca=iso8601]",
        "2024-03-15T10:30:00Z[UTC]",
        "2024-03-15 11:30:00.000000000 +0100 CET",
        "2024-03-15 10:30:00 UTC",
        "2024-03-15 11:30:00+01",
        "20240315T103000Z",
        "20240315103000",
        "202403151030",
        1710498600,
        1710498600.0,
        1710498600000,
        1710498600000000,
        1710498600000000000,
        "1710498600",
        "1710498600000000000",
    ],
)
def test_times_as_producers_write_them(written):
    read = event(timestamp=written).timestamp, request(scheduleAt=written).schedule_at
    assert {*map(epoch_ms, read), update(updatedAt=written).updated_ms} == {1710498600000}


@settings(max_examples=100, derandomize=True)
@given(st.integers(1_000_000_000, 9_000_000_000), st.sampled_from([1, 10**3, 10**6, 10**9]))
def test_no_real_time_is_ambiguous_between_units(seconds, per_second):
    assert epoch_ms(request(scheduleAt=seconds * per_second).schedule_at) == seconds * 1000


def test_a_date_without_hyphens_is_that_date():
    assert rfc3339(epoch_ms(request(scheduleAt="20270120").schedule_at)) == "2027-01-20T00:00:00Z"


@pytest.mark.parametrize(
    "written",
    [
        pytest.param(20270120, id="a date as a number"),
        pytest.param(202701201030, id="a date and a time as a number"),
        pytest.param("20271320", id="no date"),
        pytest.param("20270230", id="no such day"),
        pytest.param(3600, id="a delay"),
        pytest.param(46407.5, id="a spreadsheet's day"),
        pytest.param(822_130_200.0, id="Swift's seconds since 2001"),
        pytest.param(639_360_342_000_000_000, id=".NET's ticks"),
        pytest.param("2027-01-20-05:00", id="XML's date with an offset"),
        pytest.param("2027-01-20T10:00:00 01:00", id="a plus sign lost in a URL"),
        pytest.param("2027-01-20T10:00:00[Mars/Olympus]", id="no such zone"),
        pytest.param("2027-01-20 10:00:00 IST", id="an ambiguous zone"),
        pytest.param([2027, 1, 20, 10, 0], id="Jackson's array"),
        pytest.param(True, id="a boolean"),
    ],
)
def test_no_time_is_read_as_another(written):
    with pytest.raises(Invalid, match=r"^scheduleAt: .*RFC 3339"):
        request(scheduleAt=written)
    with pytest.raises(Invalid, match=r"^updatedAt: .*RFC 3339"):
        update(updatedAt=written)


def test_durations():
    parsed = [str(Duration.parse(each)) for each in ("500ms", "1.5h", "24H")]
    assert parsed == ["500ms", "90m", "1d"]
    with pytest.raises(ValueError, match="such as"):
        Duration.parse("15")
