import gzip
import json

from click.testing import CliRunner

from app.cli.main import main
from tests.support.files import as_csv, like

START_S = 1_710_408_600


def likes_at(*minutes, **changes):
    return [like(n, timestamp=START_S + 60 * m, **changes) for n, m in enumerate(minutes)]


def simulate(events, *options, env=None):
    content = gzip.compress(as_csv(*events).encode())
    return CliRunner().invoke(main, ["simulate", "-", *options], input=content, env=env)


def test_each_window_gets_a_line_and_the_last_window_is_drained():
    result = simulate(likes_at(0, 3, 6, 9), "--json", "--window", "1m", "--window", "15m")
    totals = {"events": 4, "groups": 1}
    lines = map(json.loads, result.stdout.splitlines())
    assert [{k: v for k, v in line.items() if "alerts" not in k} for line in lines] == [
        {"window": "1m", **totals, "emitted": 4, "by_reason": {"first": 1, "resumed": 3}},
        {"window": "15m", **totals, "emitted": 2, "by_reason": {"first": 1, "window_expired": 1}},
    ]


def test_the_order_of_rows_does_not_matter():
    events = likes_at(0, 1, 60, 61, 200)
    outcome = json.loads(simulate(events[::-1], "--json").stdout)
    assert outcome["by_reason"] == {"first": 1, "resumed": 2, "window_expired": 2}


def test_events_of_one_instant_keep_the_files_order():
    add, remove = like(action="add"), like(event_id="a0", action="remove")
    assert json.loads(simulate([add, remove], "--json").stdout)["by_reason"]["withdrawn"] == 1
    assert json.loads(simulate([remove, add], "--json").stdout)["by_reason"] == {"first": 1}


def test_a_types_own_window_holds_unless_the_option_overrides_it():
    events, env = likes_at(0, 3, 6), {"BELFRY_AGGREGATION__TYPES__LIKE__WINDOW": "1m"}
    assert json.loads(simulate(events, "--json", env=env).stdout)["emitted"] == 3
    assert json.loads(simulate(events, "--json", "--window", "1h", env=env).stdout)["emitted"] == 2


def test_the_table_compares_windows():
    output = simulate(likes_at(0, 3, 6, 9), "--window", "1m", "--window", "1h").stdout
    rows = [line.split() for line in output.splitlines()]
    assert "4 events in 1 group" in output
    assert ["1m", "4", "1", "3", "0.0%"] in rows
    assert ["1h", "2", "1", "1", "50.0%"] in rows


def test_bad_rows_are_named_and_the_rest_are_simulated():
    result = simulate([like(1), like(2, timestamp="[red]soon")], "--json")
    assert result.exit_code == 1
    assert "line 3: timestamp: '[red]soon'" in result.stderr
    assert json.loads(result.stdout)["events"] == 1


def test_the_first_and_last_possible_times_are_simulated():
    times = ["0001-01-01T00:00:00Z", "1969-12-31T23:00:00Z", 0, "9999-12-31T23:59:59Z"]
    events = [like(n, entity_id=f"p{n}", timestamp=time) for n, time in enumerate(times)]
    assert json.loads(simulate(events, "--json").stdout)["by_reason"] == {"first": 4}


def test_a_window_needs_a_unit():
    assert "such as 500ms" in simulate([like()], "--window", "15").stderr


def test_audible_alerts_are_counted_for_each_user():
    burst = [
        like(n, entity_id=f"p{n}", target_user_id="busy", timestamp=START_S) for n in range(150)
    ]
    events = burst + likes_at(0, 3, 20, target_user_id="calm")
    outcome = json.loads(simulate(events, "--by-user").stdout)
    assert outcome["alerts_by_user"] == {"busy": 11, "calm": 1}
    assert outcome["alerts"] == {
        "total": 12,
        "rollups": 1,
        "users": 2,
        "median": 11,
        "p99": 11,
        "max": 11,
    }
    assert outcome["alerts_if_read"]["total"] == 14
    fewer = simulate(events, env={"BELFRY_AGGREGATION__ALERTS_PER_WINDOW": "3"}).stdout
    assert ["15m", "never", "5", "1", "4", "4", "4"] in map(str.split, fewer.splitlines())


def test_events_for_an_audience_are_left_out_and_counted():
    events = [like(1, target_audience=""), like(2, target_user_id="", target_audience="fans")]
    result = simulate(events, "--json")
    assert (result.exit_code, json.loads(result.stdout)["events"]) == (0, 1)
    assert "Left out 1 event for an audience" in result.stderr
