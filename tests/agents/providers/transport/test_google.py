"""Every source of credentials here is a file of the test's or the loopback fake."""

import asyncio
import json
import os
import shutil
from pathlib import Path

import pytest
from aiohttp import web

from agents.providers.base import BadCredentials, RetryLater
from schemas.errors import Invalid
from tests.support.fakes.clients import TOKEN, failure, message


@pytest.fixture(autouse=True)
def _nothing_leaves_the_machine(_no_google_account_or_proxy, monkeypatch, closed_port):
    for name in ("HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{closed_port}")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture
def default_file():
    return Path(os.environ["GOOGLE_APPLICATION_CREDENTIALS"])


@pytest.fixture
def keyless(fcm):
    return fcm.settings | {"service_account_file": None}


def rewrite_key(fcm, **changes):
    path = Path(fcm.settings["service_account_file"])
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


async def test_default_credentials_are_used_as_soon_as_they_exist(
    connect, fcm, keyless, default_file
):
    provider = connect(keyless)
    missing = (BadCredentials, "no_default_credentials")
    assert await failure(provider.send(message(TOKEN))) == missing
    shutil.copy(fcm.settings["service_account_file"], default_file)
    assert await provider.send(message(TOKEN)) == fcm.accepted[0].message_id


async def test_a_metadata_server_gives_the_token_and_the_project(
    connect, fcm, keyless, monkeypatch
):
    host = f"127.0.0.1:{fcm.port}"
    monkeypatch.setenv("GCE_METADATA_IP", host)
    # The library reads GCE_METADATA_HOST only as it is imported.
    monkeypatch.setattr("google.auth.compute_engine._metadata._GCE_METADATA_HOST", host)
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    provider = connect(keyless)
    assert "fake-project" in await provider.check()
    assert await provider.send(message(TOKEN)) == fcm.accepted[0].message_id


async def test_workload_identity_federation_needs_the_project(
    connect, fcm, keyless, default_file, tmp_path
):
    (subject := tmp_path / "subject").write_text("workload-token")
    federation = {
        "type": "external_account",
        "audience": "//iam.example/pools/belfry",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"{fcm.url}/sts",
        "credential_source": {"file": str(subject)},
    }
    default_file.write_text(json.dumps(federation))
    assert await failure(connect(keyless).check()) == (BadCredentials, "project_id_not_set")
    await connect(keyless, project_id="fake-project").send(message(TOKEN))
    assert len(fcm.accepted) == 1
    subject.write_text("expired")
    refused = connect(keyless, project_id="fake-project")
    assert await failure(refused.check()) == (BadCredentials, "token_refused")


async def test_project_id_overrides_that_of_the_key(connect, fcm):
    rewrite_key(fcm, project_id="another")
    await connect(fcm.settings, project_id="fake-project").send(message(TOKEN))
    assert len(fcm.accepted) == 1


async def test_an_unreachable_token_endpoint_is_tried_again(connect, fcm, closed_port):
    rewrite_key(fcm, token_uri=f"http://127.0.0.1:{closed_port}/token")
    sending = connect(fcm.settings).send(message(TOKEN))
    assert await failure(sending) == (RetryLater, "token_unreachable")


async def test_a_page_in_place_of_a_token_is_an_error_with_a_class(connect, fcm):
    fcm._grant = lambda form: web.Response(text="<h1>Sign in to this network</h1>")
    sending = connect(fcm.settings).send(message(TOKEN))
    assert await failure(sending) == (BadCredentials, "token_refused")


async def test_the_event_loop_runs_while_a_token_is_fetched(connect, fcm):
    loop, grant = asyncio.get_running_loop(), fcm._grant

    def grant_once_the_clients_loop_has_run(form):
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result(timeout=5)
        return grant(form)

    fcm._grant = grant_once_the_clients_loop_has_run
    await connect(fcm.settings).send(message(TOKEN))
    assert len(fcm.accepted) == 1


@pytest.mark.parametrize("key", ["hunter2", None, 7])
async def test_a_damaged_key_is_refused_at_the_start_and_not_quoted(connect, fcm, key):
    rewrite_key(fcm, private_key=key)
    with pytest.raises(Invalid, match="service_account_file") as raised:
        connect(fcm.settings)
    assert "hunter2" not in str(raised.value)
