import json
import tomllib

import pytest

from app.files import notifications
from app.files.notifications import notification_kind
from app.files.source import Unreadable
from tests.support.fake_api import fake_api
from tests.support.files import as_csv, as_lines, read
from tests.support.templates import OTP_TOML, SALE_TOML

ANA = {"first_name": "Ana", "price": 9.5}


def row(**changes):
    return {"idempotencyKey": "k", "templateId": "sale", "userId": "u1"} | changes


@pytest.fixture
def kind(tmp_path):
    (tmp_path / "otp.toml").write_text(OTP_TOML)
    (tmp_path / "sale.toml").write_text(SALE_TOML)
    (tmp_path / "likes.toml").write_text(SALE_TOML.replace("marketing", "social"))
    return notification_kind(tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        as_csv(row(**ANA)),
        as_csv(row(**{"First Name": "Ana", "PRICE": "9.50", "points": ""})),
        as_csv(row(**{"variables.firstName": "Ana", "variables.price": 9.5})),
        as_lines(row(**ANA)),
        as_lines(row(variables=ANA | {"price": "9.5"})),
    ],
    ids=["columns", "in words", "dotted", "flat json", "nested json"],
)
def test_a_column_named_like_a_variable_fills_it(kind, content):
    assert read(content, kind=kind) == ([row(variables=ANA)], [], [])


@pytest.mark.parametrize(
    "content",
    [
        as_csv(row(templateId="otp", code="123", minutes="5.0", ttlSeconds="300.0")),
        as_lines(row(templateId="otp", code=123, minutes=5.0, ttlSeconds=300.0)),
    ],
    ids=["csv", "json"],
)
def test_values_take_their_declared_types(kind, content):
    [message] = read(content, kind=kind).messages
    assert json.dumps([message["variables"], message["ttlSeconds"]]) == (
        '[{"code": "123", "minutes": 5}, 300]'
    )


def test_an_option_wins_over_a_column_even_where_its_cell_is_empty(kind):
    content = as_csv(row(**ANA, points=1, bonus=2), row(**ANA, points=1, bonus=""))
    found = read(content, ["variables.points=bonus"], ["variables.vip=yes"], kind=kind)
    assert [message["variables"] for message in found.messages] == [
        ANA | {"points": 2, "vip": True},
        ANA | {"vip": True},
    ]


def test_what_no_template_uses_is_mentioned(kind):
    found = read(as_csv(row(**ANA, colour="red")), sets=["variables.pionts=1"], kind=kind)
    assert found.notes == ["Unused columns: 'colour', 'variables.pionts'."]


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"first_name": ""}, "variables.first_name: is required"),
        ({"price": '"9,5"'}, "variables.price: must be a number, written like 1234.5"),
        ({"points": "1.000"}, "variables.points: the point in '1.000' may mark thousands"),
        ({"ttlSeconds": "3.000"}, "ttlSeconds: the point in '3.000' may mark thousands"),
        ({"priority": "transactional"}, "priority: must be marketing"),
        ({"templateId": "sail"}, "has no template 'sail'"),
        ({"templateId": "likes"}, "templateId: is a social template"),
        ({"templateId": ""}, "templateId: is required"),
        ({"userId": ""}, "userId: is required"),
    ],
)
def test_a_bad_row_is_named_and_its_neighbours_are_read(kind, changes, problem):
    good = row(**ANA, points="", ttlSeconds="", priority="")
    found = read(as_csv(good, good | changes, good), kind=kind)
    [bad] = found.bad
    assert bad.startswith("line 3: ") and problem in bad
    assert len(found.messages) == 2


def test_a_point_is_in_doubt_only_among_semicolons(kind):
    content = as_csv(row(first_name="Ana", price="1.250"))
    assert read(content, kind=kind).messages[0]["variables"]["price"] == 1.25
    assert "write 1250 or 1.2500" in read(content.replace(",", ";"), kind=kind).bad[0]


def test_two_columns_cannot_fill_one_variable(kind):
    content = as_csv(row(FirstName="Ana", FIRST_NAME="Bo", price=1))
    assert "would both fill it" in read(content, kind=kind).bad[0]


def test_a_file_needs_a_user_or_an_address(kind):
    content, sets = (
        "mail,first_name,price\na@example.com,Ana,1\n",
        ["templateId=sale", "idempotencyKey=k"],
    )
    with pytest.raises(Unreadable, match="--map userId=COLUMN"):
        read(content, sets=sets, kind=kind)
    [message] = read(content, ["to.email=mail"], sets, kind=kind).messages
    assert message["to"] == {"email": "a@example.com"}


def read_through(server, monkeypatch, *rows):
    monkeypatch.setenv("BELFRY_URL", server.url)
    return read(as_csv(*rows), kind=notification_kind(None))


def test_a_template_is_fetched_once(monkeypatch):
    reply = json.dumps(tomllib.loads(SALE_TOML) | {"version": "abc"}).encode()
    with fake_api(200, reply) as server:
        rows = [row(**ANA), row(**ANA, templateId="../users/u1"), row(**ANA)]
        found = read_through(server, monkeypatch, *rows)
    assert found.messages == [row(variables=ANA)] * 2
    assert found.bad[0].startswith("line 3: templateId: must be")
    assert [request[:2] for request in server.requests] == [("GET", "/v1/templates/sale")]


def test_unknown_templates_are_asked_for_once_and_only_so_many(monkeypatch):
    monkeypatch.setattr(notifications, "MAX_UNKNOWN_TEMPLATES", 2)
    with fake_api(404, b"{}") as server, pytest.raises(Unreadable, match="which column"):
        read_through(server, monkeypatch, *(row(templateId=name) for name in "aababcd"))
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("status", "reply", "problem"), [(401, b"", "API key"), (200, b"[]", "BELFRY_URL")]
)
def test_a_failed_fetch_stops_the_reading(monkeypatch, status, reply, problem):
    with fake_api(status, reply) as server, pytest.raises(Unreadable, match=problem):
        read_through(server, monkeypatch, row(**ANA))


def test_a_time_to_send_under_another_name_is_not_ignored(kind):
    content = as_csv(row(**ANA, **{"Send At": "2027-01-20T09:00:00Z"}))
    (bad,) = read(content, kind=kind).bad
    assert "add --map 'scheduleAt=Send At'" in bad
    assert read(content, maps=["scheduleAt=Send At"], kind=kind).messages[0]["scheduleAt"]
    assert read(content, sets=["scheduleAt="], kind=kind).messages == [row(variables=ANA)]


def test_a_row_may_name_an_audience_and_a_local_time(kind):
    fields = {"idempotencyKey": "k", "templateId": "sale", "audience": "fans", "except": "u1|u2"}
    rows = (
        fields | ANA | {"localTime": "yes", "scheduleAt": at}
        for at in ("20 Jan 2027 09:00", "2027-01-20T09:00:00Z")
    )
    found = read(as_csv(*rows), kind=kind)
    (request,) = found.messages
    assert (request["except"], request["scheduleAt"]) == (["u1", "u2"], "2027-01-20T09:00:00")
    assert "needs a scheduleAt with no zone" in found.bad[0]


def test_a_column_for_a_variable_called_audience_is_only_that(tmp_path):
    (tmp_path / "sale.toml").write_text(SALE_TOML.replace("first_name", "audience"))
    found = read(as_csv(row(audience="runners", price=1)), kind=notification_kind(tmp_path))
    assert found.messages == [row(variables={"audience": "runners", "price": 1})]
