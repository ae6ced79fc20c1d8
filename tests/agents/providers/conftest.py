import asyncio
import os
import socket

import msgspec
import pytest

from agents.providers.registry import build_provider, settings_type
from schemas.secret import Secret
from schemas.times import Duration
from tests.support.fakes import (
    FakeApns,
    FakeFcm,
    FakePostmark,
    FakeSendGrid,
    FakeSlack,
    FakeSmtp,
    FakeTeams,
    FakeTwilio,
    FakeWebhook,
    FakeWebPush,
)
from tests.support.fakes.clients import WEBHOOK_URL


@pytest.fixture(autouse=True)
def _dummy_aws_account(monkeypatch):
    """botocore must find these keys and look nowhere else."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "testing")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in (
        "AWS_CONFIG_FILE",
        "AWS_SHARED_CREDENTIALS_FILE",
        "AWS_CREDENTIAL_FILE",
        "BOTO_CONFIG",
    ):
        monkeypatch.setenv(name, os.devnull)


@pytest.fixture(autouse=True)
def _no_google_account_or_proxy(monkeypatch, tmp_path):
    """google-auth stops at a credentials file that is named but missing, and looks no further."""
    for name in list(os.environ):
        if name.startswith(("GOOGLE_", "GCLOUD_", "GCE_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "google.json"))
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    # Or it would look for the machine's client certificates.
    monkeypatch.setenv("GOOGLE_API_ENABLE_RUNTIME_BOUND_TOKEN", "false")
    monkeypatch.setenv("GOOGLE_API_USE_CLIENT_CERTIFICATE", "false")
    monkeypatch.setenv("GCE_METADATA_MTLS_MODE", "none")


def _custom(kind, text):
    return Secret(text) if kind is Secret else Duration.parse(text)


@pytest.fixture
async def connect():
    """Builds a provider from a section of the settings."""
    built = []

    def build(section, webhook_url=WEBHOOK_URL, **changes):
        settings = msgspec.convert(
            section | changes, settings_type(section["kind"]), dec_hook=_custom
        )
        built.append(build_provider(settings, webhook_url))
        return built[-1]

    yield build
    for provider in built:
        await provider.close()


@pytest.fixture
async def hurry():
    """Awaits work that ends at a one-minute timeout, and winds the loop's clock on to get there.

    A short timeout would not do: on a busy machine it can strike at any stage of a call.
    The clock runs at its usual pace until `once` is true.
    """
    loop, skipped_s = asyncio.get_running_loop(), 0
    real_time = loop.time
    loop.time = lambda: real_time() + skipped_s

    async def wait_for(work, once=lambda: True):
        nonlocal skipped_s
        work = asyncio.ensure_future(work)
        while not work.done():
            assert skipped_s < 90, "It outlasted its timeout"
            if once():
                skipped_s += 1
            await asyncio.wait([work], timeout=0.002)
        return work.result()

    return wait_for


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.fixture
def silent_port():
    """Accepts connections, and says nothing."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


@pytest.fixture
def twilio():
    with FakeTwilio() as fake:
        yield fake


@pytest.fixture
def fcm(tmp_path):
    with FakeFcm(tmp_path) as fake:
        yield fake


@pytest.fixture
def apns(tmp_path):
    with FakeApns(tmp_path) as fake:
        yield fake


@pytest.fixture
def smtp():
    with FakeSmtp() as fake:
        yield fake


@pytest.fixture
def sendgrid():
    with FakeSendGrid() as fake:
        yield fake


@pytest.fixture
def postmark():
    with FakePostmark() as fake:
        yield fake


@pytest.fixture
def webhook():
    with FakeWebhook() as fake:
        yield fake


@pytest.fixture
def slack():
    with FakeSlack() as fake:
        yield fake


@pytest.fixture
def teams():
    with FakeTeams() as fake:
        yield fake


@pytest.fixture
def webpush():
    with FakeWebPush() as fake:
        yield fake
