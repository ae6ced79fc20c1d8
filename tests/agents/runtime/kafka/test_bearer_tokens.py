"""Tokens for Kafka, with no broker. `test_security.py` logs in with them."""

import asyncio
from base64 import urlsafe_b64decode

import pytest
from yarl import URL

from agents.runtime.kafka import bearer_tokens
from agents.runtime.kafka.bearer_tokens import LoginFailed
from agents.runtime.kafka.security import client_options
from app.settings import load_settings
from schemas.errors import Unavailable
from tests.support.fakes.oauth import FakeOAuth


def options(**kafka):
    environ = {f"BELFRY_KAFKA__{name.upper()}": value for name, value in kafka.items()}
    return client_options(load_settings(environ=environ).kafka)


async def test_one_token_is_shared_renewed_and_kept_while_its_server_is_down(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(bearer_tokens, "monotonic", lambda: now[0])
    with FakeOAuth() as server:

        async def token(after_s=0):
            now[0] += after_s
            settings = server.settings(oauth_scope="kafka", oauth_audience="cluster")
            return await options(**settings)["sasl_oauth_token_provider"].token()

        assert {*await asyncio.gather(token(), token()), await token(299)} == set(server.tokens)
        form = {"grant_type": "client_credentials", "scope": "kafka", "audience": "cluster"}
        assert server.forms == [form]
        assert await token(2) == server.tokens[1]
        server.is_down = True
        assert await token(590) == server.tokens[1]
        with pytest.raises(LoginFailed, match="answered 503"):
            await token(20)
        server.is_down = False
        assert await token(2) == server.tokens[2]


async def test_msk_gets_a_url_that_is_signed_for_its_region(monkeypatch, tmp_path):
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    for name, value in {
        "AWS_ACCESS_KEY_ID": "AKIDFAKE",
        "AWS_SECRET_ACCESS_KEY": "fake",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(tmp_path / "none"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "none"),
    }.items():
        monkeypatch.setenv(name, value)
    chosen = options(sasl_mechanism="aws_msk_iam", aws_region="eu-west-1")
    assert (chosen["security_protocol"], chosen["sasl_mechanism"]) == ("SASL_SSL", "OAUTHBEARER")
    token = await chosen["sasl_oauth_token_provider"].token()
    query = URL(urlsafe_b64decode(token + "==").decode()).query
    key, _, scope = query["X-Amz-Credential"].split("/", 2)
    assert (key, scope) == ("AKIDFAKE", "eu-west-1/kafka-cluster/aws4_request")
    assert query["Action"] == "kafka-cluster:Connect" and query["X-Amz-Signature"]


@pytest.mark.parametrize(
    ("kafka", "problem"),
    [
        ({"sasl_mechanism": "AWS_MSK_IAM"}, "needs the setting kafka.aws_region"),
        ({"sasl_mechanism": "AWS_MSK_IAM", "aws_region": "eu-west-1"}, r"the extra \[msk\]"),
        ({"sasl_mechanism": "OAUTHBEARER", "oauth_client_id": "a"}, "kafka.oauth_token_url"),
        ({"oauth_client_id": "a"}, "kafka.sasl_mechanism"),
    ],
)
def test_what_is_missing_is_named(kafka, problem, monkeypatch):
    monkeypatch.setattr(bearer_tokens, "find_spec", lambda name: None)
    with pytest.raises(Unavailable, match=problem):
        options(**kafka)
