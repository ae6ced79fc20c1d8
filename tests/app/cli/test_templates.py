import json

import pytest
from click.testing import CliRunner

from app.cli.main import main
from app.templates import load_directory
from app.templates.files import load_documents
from schemas.templates import parse_template
from tests.support.fake_api import fake_api
from tests.support.templates import OTP_TOML

ORDERS = """\
category = "orders"
priority = "transactional"
channels = ["push"]
digest = "10m"
variables = { order = "object", at = "string", link = "string", note = "string?" }

[locales.en.push]
title = "{{ digest.count }} orders{% for held in digest.items %}, {{ held.at | time }}{% endfor %}"
body = '''
{% for line in order.items %}{{ line.name }} {{ line.price | money(order.currency) }}; {% endfor -%}
{{ plural(order.days, one='# day', other='# days') }} from {{ at | date }}{{ note }}'''
url = "{{ link }}"
"""


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "otp.toml").write_text(OTP_TOML)
    (tmp_path / "orders.toml").write_text(ORDERS)
    return tmp_path


def run(*arguments, **environ):
    command = ["templates", *map(str, arguments)]
    return CliRunner().invoke(main, command, env=environ, catch_exceptions=False)


def test_check_sums_up_a_good_directory(directory):
    result = run("check", directory)
    assert result.exit_code == 0
    assert result.output.endswith("sms, email in en\nNo faults in 2 templates.\n")


def test_check_fails_with_file_and_line(directory):
    (directory / "otp.toml").write_text(OTP_TOML.replace("minutes,", "mins,"))
    result = run("check", directory)
    assert result.exit_code == 1
    assert result.stderr.startswith(f"{directory}/otp.toml:9: locales.en.sms.body: mins is not")


def test_check_fails_where_there_is_nothing_to_check(tmp_path):
    assert "holds no .toml files" in run("check", tmp_path).stderr


def test_preview_shows_the_text_and_its_segments(directory):
    result = run("preview", directory, "otp", "--var", "code=007", "--channel", "sms")
    assert result.output == (
        "sms (31 characters, GSM-7, 1 segment)\n  body: 007 is your code for 3 minutes.\n"
    )


def test_preview_makes_up_values_that_suit_the_text(directory):
    output = run("preview", directory / "orders.toml", "--locale", "de", "--var", "note=").output
    assert "of 3,396 bytes)\n  title: 3 orders, 09:30, 09:30, 09:30\n" in output
    assert "[name] 12,50\xa0$; 3 days from 31.01.2030\n  url: https://example.com/link" in output


def test_preview_knows_the_built_in_template():
    assert "ont aimé" in run("preview", "engagement_aggregated", "--locale", "fr").output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["opt"], "did you mean otp?"),
        (["otp", "--var", "cod=1"], "did you mean code?"),
        (["otp", "--var", "code"], "NAME=VALUE"),
        (["otp", "--var", "minutes=five"], "variables.minutes: must be an integer"),
        (["otp", "--locale", "french"], "--locale"),
        (["otp", "--timezone", "Paris"], "--timezone"),
        (["otp", "--channel", "push"], "no push content"),
    ],
)
def test_preview_names_a_bad_argument(directory, arguments, message):
    result = run("preview", directory, *arguments)
    assert (result.exit_code, message in result.stderr) == (1, True)


def test_push_puts_each_template(directory):
    with fake_api(200, b'{"id": "x", "version": "v1"}') as server:
        result = run("push", directory, BELFRY_URL=server.url, BELFRY_API_KEY="k3y")
    assert result.output == "Pushed orders v1\nPushed otp v1\n"
    *request, body = server.requests[1]
    assert request == ["PUT", "/v1/templates/otp", "Bearer k3y"]
    assert parse_template(json.loads(body)) == load_directory(directory)["otp"].template


def test_push_sends_nothing_if_any_file_is_faulty(directory):
    (directory / "zebra.toml").write_text("category =")
    with fake_api(200, b"{}") as server:
        result = run("push", directory, BELFRY_URL=server.url)
    assert (result.exit_code, server.requests) == (1, [])


def test_push_says_where_it_stopped(directory):
    with fake_api(503, b'{"detail": "not ready"}') as server:
        result = run("push", directory, BELFRY_URL=server.url)
    assert f"Stopped at orders. {server.url} answered 503: not ready" in result.stderr


def test_a_folder_holds_the_other_kinds_and_they_are_pushed_first(directory):
    files = {
        "layouts/main": 'locales.en.html = "<h1>{{ brand.name }}</h1>{{ content }}"',
        "brands/acme": 'variables.name = "Acme"\nlayout = "mian"',
        "categories/offers": "\n\ndefault = 0",
    }
    for name, source in files.items():
        (directory / name).parent.mkdir()
        (directory / f"{name}.toml").write_text(source)
    assert run("check", directory).stderr.replace(f"{directory}/", "").splitlines() == [
        "categories/offers.toml:3: default: expected `bool`, got `int`",
        "brands/acme.toml:2: layout: there is no layout 'mian'; did you mean main?",
    ]
    (directory / "categories/offers.toml").write_text("default = false")
    (directory / "brands/acme.toml").write_text(files["brands/acme"].replace("mian", "main"))
    assert "2 templates, 1 brand, 1 layout, 1 category." in run("check", directory).output
    assert "<h1>Acme</h1><p>Your" in run("preview", directory, "otp", "--brand", "acme").output
    labels = [each.label for each in load_documents(directory)]
    assert labels == ["categories/offers", "layouts/main", "brands/acme", "orders", "otp"]
