"""An operator's commands and metrics, against one real worker."""

import json
import re
import tomllib
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from app.cli.main import main
from tests.support.deployment import ADMIN_KEY, Deployment, until
from tests.support.fakes import FakeTwilio, Refuse
from tests.support.templates import OTP_TOML

ROOT = Path(__file__).parents[3]
_NUMBERS = count(100)


@pytest.fixture(scope="module")
def live(broker, tmp_path_factory):
    with (
        FakeTwilio() as twilio,
        Deployment(
            broker.bootstrap,
            tmp_path_factory.mktemp("operating"),
            kafka={"partitions": 2, "session_timeout": "30s"},
            providers={"texts": twilio.settings | {"rate_per_second": 1000}},
            callers={"support": {"key": "read-key", "scopes": ["read"]}},
        ) as site,
    ):
        worker = site.worker()
        template = tomllib.loads(OTP_TOML) | {"channels": ["sms"], "fallback": False}
        worker.api.put("/v1/templates/code", template)
        yield SimpleNamespace(site=site, worker=worker, api=worker.api, twilio=twilio)


@pytest.fixture
def belfry(live):
    def run(*arguments, code=0, key=ADMIN_KEY):
        environ = {"BELFRY_URL": live.api.url, "BELFRY_API_KEY": key}
        environ["BELFRY_CONFIG"] = str(live.worker.config)
        result = CliRunner().invoke(main, arguments, env=environ, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return " ".join(result.output.split())

    return run


@pytest.fixture
def person(live):
    """A new user with a phone, who can be sent codes."""
    number = next(_NUMBERS)
    user_id, phone, keys = f"user/{number}", f"+12025550{number}", count()
    live.api.put(f"/v1/users/user%2F{number}", {"phone": phone})
    until(lambda: live.api.get(f"/v1/addresses/{phone}")["userIds"])

    def send(**fields):
        request = {"userId": user_id, "templateId": "code", "variables": {"code": "918273"}}
        request["variables"]["minutes"] = 5
        request["idempotencyKey"] = f"key&{number}-{next(keys)}"
        return live.api.post("/v1/notifications", request | fields)["notificationId"]

    return SimpleNamespace(id=user_id, phone=phone, number=number, send=send)


def reaches(live, sent, reason):
    def status():
        return live.api.get(f"/v1/notifications/{sent}")

    until(lambda: status()["reason"] == reason, why=status)
    return sent


def metrics(live):
    text = live.api.using(None).get("/metrics")
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def metric(live, name, **labels):
    found = (s for s in metrics(live) if s.name == name and labels.items() <= s.labels.items())
    return sum(sample.value for sample in found)


def test_explain_finds_an_opt_out_by_id_user_address_and_key(live, belfry, person):
    live.api.put(f"/v1/users/user%2F{person.number}/preferences", {"channels": {"sms": False}})
    sent, key = person.send(), f"key&{person.number}-0"
    spaced = f" +1 (202) 555-0{person.number}"
    for by in ([sent.lower()], ["--user", person.id], ["--address", spaced], ["--key", key]):
        said = belfry("explain", *by, key="read-key")
        assert sent in said and "The user has turned this channel off." in said
        assert "What can be done" in said and person.phone not in said and "918273" not in said
    person.send()
    assert belfry("explain", "--user", person.id, "--key", key).count("code: suppressed") == 1
    said = belfry("explain", "--user", person.id, "--limit", "1")
    assert f"Phone +12***{person.number}" in said and "Turned off sms" in said and "older" in said


@pytest.mark.parametrize(
    ("arguments", "code", "says"),
    [
        (["0" * 26], 1, "No notification of the last 30 days"),
        (["--user", "nobody"], 1, "no profile with this id"),
        (["--key", "unused"], 1, "refused over HTTP"),
        (["--address", "nobody@example.com"], 1, "No profile has this address"),
        (["--address", "202 555 0100"], 1, "must start with +"),
        (["ana"], 2, "Try --user"),
        ([], 2, "Give one of"),
    ],
)
def test_explain_says_why_it_finds_nothing(belfry, arguments, code, says):
    assert says in belfry("explain", *arguments, code=code)


def test_a_suppression_is_explained_shown_and_lifted(live, belfry, person):
    live.twilio.behaviour = lambda call: (
        Refuse(400, 21610) if call.address == person.phone else None
    )
    reaches(live, person.send(), "address_suppressed")
    live.twilio.behaviour = lambda call: None
    until(lambda: live.api.get(f"/v1/users/user%2F{person.number}")["suppressed"])

    assert "its owner replied STOP" in belfry("suppressions", "show", person.phone)
    assert "belfry suppressions lift" in belfry("explain", "--address", person.phone)
    assert "not allowed" in belfry("suppressions", "lift", person.phone, key="read-key", code=1)
    assert belfry("suppressions", "lift", person.phone).startswith("Lifted. +12***")
    assert "is not suppressed" in belfry("suppressions", "lift", person.phone)
    until(lambda: not live.api.get(f"/v1/users/user%2F{person.number}")["suppressed"])
    reaches(live, person.send(), "accepted_by_provider")


@pytest.mark.parametrize(
    ("target", "name", "reason"),
    [
        ("campaign", "spring", "paused"),
        ("template", "code", "paused"),
        ("caller", "tests", "paused"),
        ("provider", "texts", "provider_unavailable"),
    ],
)
def test_pause_holds_a_message_until_resume(live, belfry, person, target, name, reason):
    assert belfry("pause", f"--{target}", name) == f"Paused the {target} {name}."
    sent = reaches(live, person.send(campaignId="spring"), reason)
    assert "belfry resume" in belfry("explain", sent)
    assert metric(live, "belfry_provider_paused") == (target == "provider")
    belfry("resume", f"--{target}", name)
    reaches(live, sent, "accepted_by_provider")


def test_cancel_drops_what_came_before_it_and_not_after(live, belfry, person):
    belfry("pause", "--campaign", "typo")
    before = person.send(campaignId="typo")
    belfry("cancel", "--campaign", "typo")
    belfry("resume", "--campaign", "typo")
    reaches(live, before, "cancelled_by_operator")
    reaches(live, person.send(campaignId="typo"), "accepted_by_provider")


def test_throttle_spaces_a_campaign_out_until_resume(live, belfry, person):
    belfry("throttle", "--campaign", "slow", "--rate", "0.01")
    person.send(campaignId="slow")
    reaches(live, person.send(campaignId="slow"), "campaign_rate")
    belfry("resume", "--campaign", "slow")
    reaches(live, person.send(campaignId="slow"), "accepted_by_provider")


def test_a_switch_that_cannot_be_thrown_says_why(belfry):
    assert "exactly one of" in belfry("pause", code=2)
    assert "exactly one of" in belfry("cancel", "--campaign", "a", "--caller", "b", code=2)
    assert "there are texts" in belfry("pause", "--provider", "txts", code=1)
    assert "not allowed" in belfry("pause", "--campaign", "a", key="read-key", code=1)
    assert "ratePerSecond" in belfry("throttle", "--campaign", "a", "--rate", "0", code=1)


def test_a_failure_reaches_the_metrics_and_the_log(live, person):
    live.twilio.behaviour = lambda call: (
        Refuse(400, 21617) if call.address == person.phone else None
    )
    sent = reaches(live, person.send(traceId="trace-1"), "refused_by_provider")
    live.twilio.behaviour = lambda call: None
    live.api.ask("GET", "/unsubscribe/a-token-in-a-path?token=a-token-in-a-query")

    failed = {"channel": "sms", "provider": "texts", "status": "failed"}
    assert until(lambda: metric(live, "belfry_status_events_total", **failed)) == 1
    until(lambda: metric(live, "belfry_dead_letters_end_offset"))
    (line,) = (json.loads(each) for each in live.worker.log.splitlines() if sent in each)
    assert (line["traceId"], line["providerCode"]) == ("trace-1", "21617")
    for secret in ("918273", person.phone, "a-token", ADMIN_KEY):
        assert secret not in live.worker.log


def test_the_alerts_panels_and_docs_name_only_metrics_that_exist(live, person):
    reaches(live, person.send(campaignId="unbounded"), "accepted_by_provider")
    samples, monitoring = metrics(live), ROOT / "docker" / "monitoring"
    groups = yaml.safe_load((monitoring / "alerts.yml").read_text())["groups"]
    panels = json.loads((monitoring / "grafana.json").read_text())["panels"]
    queries = [rule["expr"] for group in groups for rule in group["rules"]]
    queries += [target["expr"] for panel in panels for target in panel["targets"]]
    # Some have no samples until there is something to count.
    declared = re.findall(r"# TYPE (\w+) (?:counter|gauge)", live.api.using(None).get("/metrics"))
    names = {sample.name for sample in samples} | set(declared)
    used = set(re.findall(r"belfry_\w+", " ".join(queries)))
    documented = set(re.findall(r"belfry_\w+", (ROOT / "docs" / "operating.md").read_text()))

    assert used and used <= names
    assert documented == {
        re.sub("_(bucket|count|sum)$", "", name) for name in names if name.startswith("belfry_")
    }
    for name, selector in re.findall(r"(belfry_\w+)\{(.*?)\}", " ".join(queries)):
        labels = (sample.labels for sample in samples if sample.name == name)
        own = ("channel", "priority", "reason") if "_held_" in name else next(labels)
        assert set(re.findall(r"(\w+)[!=]", selector)) <= {*own, "job"}, name
    values = {value for sample in samples for value in sample.labels.values()}
    assert values.isdisjoint({person.id, "unbounded", "code", "tests"})
    assert metric(live, "belfry_send_latency_seconds_count") == len(live.twilio.accepted)
    assert metric(live, "belfry_partitions", role="active") == 2


def test_doctor_passes_a_working_deployment(belfry):
    said = belfry("doctor")
    assert "ok topics: All" in said and "ok providers.texts: Twilio accepted" in said
