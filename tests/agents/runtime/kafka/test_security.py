"""Workers and commands on a real broker that asks for TLS, logins and ACLs."""

import asyncio
import logging
from pathlib import Path

import pytest
from click.testing import CliRunner

from agents.runtime.kafka.client import connect
from app.cli.main import main
from app.files import sending
from app.settings import load_settings
from tests.support.deployment import Deployment, until
from tests.support.fakes.oauth import CLIENT_SECRET, FakeOAuth
from tests.support.files import as_csv, like
from tests.support.secure import PASSWORD, USER, Authority, SecureBroker

LOGIN = {"username": USER, "password": PASSWORD}
WRONG_PASSWORD = "not-the-staple"


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with SecureBroker(tmp_path_factory.mktemp("secure")) as broker:
        yield broker
        del broker.admin


@pytest.fixture(scope="module")
def site(kafka, tmp_path_factory):
    settings = {"kafka": {"partitions": 1}, "log": {"level": "debug"}}
    with Deployment(kafka.bootstrap, tmp_path_factory.mktemp("site"), **settings) as site:
        # The rights that docs/deploying.md lists.
        kafka.allow("TOPIC", site.topic(""), "READ", "WRITE", "DESCRIBE_CONFIGS", "CREATE")
        kafka.allow("GROUP", site.group, "READ")
        kafka.allow("TRANSACTIONAL_ID", f"{site.group}-", "WRITE")
        yield site


@pytest.fixture(scope="module")
def oauth():
    with FakeOAuth() as server:
        yield server


@pytest.fixture(scope="module")
def ways(kafka, oauth, tmp_path_factory):
    """Kafka settings by name: the right ones, then the mistakes."""
    stranger = Authority(tmp_path_factory.mktemp("stranger"), "stranger")
    tls, mtls, login = (
        {"bootstrap": kafka.addresses[listener], "ca_file": kafka.authority.file}
        for listener in ("tls", "mtls", "login")
    )
    clear = {"bootstrap": kafka.addresses["clear"], "security_protocol": "sasl_plaintext"}
    own, wrong = kafka.authority.issue(USER), LOGIN | {"password": WRONG_PASSWORD}
    return {
        "tls": tls,
        "mutual tls": mtls | own,
        "plain": login | LOGIN,
        "scram 256 without tls": clear | LOGIN | {"sasl_mechanism": "SCRAM-SHA-256"},
        "scram 512": login | LOGIN | {"sasl_mechanism": "SCRAM-SHA-512"},
        "oauth": login | oauth.settings(oauth_scope="brief"),
        "wrong client secret": login | oauth.settings(oauth_client_secret=WRONG_PASSWORD),
        "wrong token url": login | oauth.settings(oauth_token_url=oauth.url),
        "expired token": login | oauth.settings(oauth_scope="stale"),
        "wrong password": login | wrong,
        "wrong scram password": login | wrong | {"sasl_mechanism": "SCRAM-SHA-256"},
        "wrong mechanism": clear | LOGIN,
        "no password": login | {"username": USER},
        "no login": login,
        "needless login": tls | LOGIN,
        "login with no tls": {"bootstrap": kafka.addresses["clear"]} | LOGIN,
        "no tls": {"bootstrap": tls["bootstrap"]},
        "wrong authority": tls | {"ca_file": stranger.file},
        "wrong host": tls | {"bootstrap": tls["bootstrap"].replace("127.0.0.1", "localhost")},
        "no certificate": mtls,
        "untrusted certificate": mtls | stranger.issue(USER),
        "missing file": tls | {"ca_file": kafka.authority.file + ".gone"},
        "key alone": mtls | {"key_file": own["key_file"]},
        "wrong key": mtls | own | {"key_file": stranger.issue("other")["key_file"]},
        "pasted key": mtls | own | {"key_file": Path(own["key_file"]).read_text()},
        "url": {"bootstrap": f"SASL_SSL://{USER}:{WRONG_PASSWORD}@{login['bootstrap']}"},
    }


@pytest.mark.parametrize(
    "way", ["tls", "mutual tls", "plain", "scram 256 without tls", "scram 512", "oauth"]
)
def test_a_published_like_becomes_an_alert(site, ways, way):
    with site.worker(start=False, kafka=ways[way]) as worker:
        published = worker.run("publish", "engagement", "-", stdin=as_csv(like(entity_id=way)))
        assert published.returncode == 0, published.stderr
        alerts = site.tail("aggregated-notifications")
        until(lambda: way in str(alerts.all()), why=lambda: worker.log)
        worker.stop()
    said = worker.log + published.stdout + published.stderr
    assert not any(secret in said for secret in (PASSWORD, CLIENT_SECRET, "eyJhbGci"))
    assert "Cannot connect" not in worker.log


def environ(way):
    return {f"BELFRY_KAFKA__{name.upper()}": value for name, value in way.items()}


async def test_busy_connections_outlive_their_sessions(ways, oauth):
    """Each session lasts 4 seconds. No call here retries, so a cut connection would raise."""

    async def keep_asking(way):
        async with connect(load_settings(environ=environ(ways[way])).kafka) as cluster:
            for _ in range(90):
                await asyncio.gather(*(cluster.describe([]) for _ in range(3)), asyncio.sleep(0.1))

    before = len(oauth.tokens)
    await asyncio.gather(keep_asking("oauth"), keep_asking("scram 256 without tls"))
    assert len(oauth.tokens) >= before + 3


def test_a_worker_says_once_that_its_password_is_wrong_and_never_shows_it(site, ways):
    worker = site.worker(wait=False, kafka=ways["wrong password"])
    until(lambda: worker.log.count("Trying again") >= 2, why=lambda: worker.log)
    assert not worker.ready
    worker.stop()
    assert worker.log.count("it refused kafka.username and kafka.password") == 1
    assert WRONG_PASSWORD not in worker.log


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ("wrong password", "refused kafka.username and kafka.password"),
        ("wrong scram password", "refused kafka.username and kafka.password"),
        ("wrong client secret", "kafka.oauth_token_url answered 401 (invalid_client)"),
        ("wrong token url", "kafka.oauth_token_url answered 200 (no token)"),
        ("expired token", "it refused the token"),
        ("wrong mechanism", "does not offer this kafka.sasl_mechanism"),
        ("no password", "needs the settings kafka.username and kafka.password"),
        ("no login", "whether it wants a login"),
        ("needless login", "takes no username or password"),
        ("login with no tls", "check kafka.security_protocol"),
        ("no tls", "check kafka.security_protocol"),
        ("wrong authority", "not trusted (unable to get local issuer certificate)"),
        ("wrong host", "not trusted (Hostname mismatch"),
        ("no certificate", "kafka.cert_file"),
        ("untrusted certificate", "kafka.cert_file"),
        ("missing file", "Cannot load kafka.ca_file: No such file"),
        ("key alone", "needs the setting kafka.cert_file"),
        ("wrong key", "a certificate and its own unencrypted key"),
        ("pasted key", "Cannot load kafka.cert_file and kafka.key_file"),
        ("url", "must be HOST:PORT"),
        ("plain", "TopicAuthorizationFailed"),  # On a topic that no ACL covers.
    ],
)
def test_publish_names_the_mistake(ways, mistake, cause, caplog, monkeypatch):
    monkeypatch.setattr(sending, "TIMEOUT_S", 0)
    monkeypatch.setattr("agents.runtime.kafka.library_log._REPEAT_AFTER_S", 0)
    caplog.set_level(logging.DEBUG)
    env = environ(ways[mistake])
    result = CliRunner().invoke(main, ["publish", "engagement", "-"], as_csv(like()), env)
    said = caplog.text + result.output
    assert result.exit_code == 1 and "Error: " in result.output
    assert cause in said
    assert not any(secret in said for secret in (PASSWORD, WRONG_PASSWORD, "PRIVATE KEY"))
