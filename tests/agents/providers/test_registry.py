"""Providers from other packages. Each is installed in a directory that only its test can see."""

import subprocess
import sys

import pytest
from aiohttp import web

from agents.providers import registry
from app.providers import open_providers
from app.settings import load_settings
from schemas.errors import BelfryError
from tests.support.fakes.clients import PHONE, message
from tests.support.fakes.server import LoopbackServer
from tests.support.local import ROOT

GOOD = """
from agents.providers.base import Provider
from schemas.providers import CommonSettings

class Own(CommonSettings, frozen=True, tag="acme"):
    channel = "sms"

class Acme(Provider):
    def __init__(self, settings: Own, webhook_url): ...
    async def send(self, message): ...
    async def close(self): ...
"""


class Gateway(LoopbackServer):
    async def handle(self, request):
        self.received = request.headers["X-Api-Key"], await request.json()
        return web.json_response({"id": "sms-1"})


@pytest.fixture(autouse=True)
def _forget_packages():
    yield
    registry._load.cache_clear()
    for name in ("acme", "belfry_gateway"):
        sys.modules.pop(name, None)


def load(**own):
    variables = {f"BELFRY_PROVIDERS__TEXTS__{name.upper()}": text for name, text in own.items()}
    return load_settings(None, variables)


async def test_the_example_package_installs_and_sends(tmp_path, monkeypatch):
    with pytest.raises(BelfryError, match=r"providers\.texts\.kind: must be one of .* install"):
        load(kind="gateway")
    offline = ["--no-index", "--no-build-isolation", "--no-deps"]
    package = ROOT / "examples/provider-package"
    pip = [sys.executable, "-m", "pip", "install", *offline, "--target", tmp_path, package]
    subprocess.run(pip, check=True, capture_output=True)
    monkeypatch.syspath_prepend(tmp_path)

    with pytest.raises(BelfryError, match=r"providers\.texts\.api_key: is required"):
        load(kind="gateway")
    with pytest.raises(BelfryError, match="did you mean sender"):
        load(kind="gateway", api_key="key-1", sendr="Shop")
    with Gateway() as gateway:
        settings = load(kind="gateway", api_key="key-1", sender="Shop", base_url=gateway.url)
        assert "key-1" not in repr(settings)
        async with open_providers(settings) as providers:
            assert providers["texts"].channel == "sms"
            assert await providers["texts"].send(message(PHONE, "Hello")) == "sms-1"
    assert gateway.received == ("key-1", {"from": "Shop", "to": PHONE, "text": "Hello"})


@pytest.mark.parametrize(
    ("kind", "source", "expected"),
    [
        ("acme", "import no_such_library", "cannot be loaded .ModuleNotFoundError"),
        ("acme", "class Acme: ...", "subclass of Provider"),
        ("acme", GOOD.replace("def close", "def shut"), "implement close"),
        ("acme", GOOD.replace(": Own", ""), "annotate its `settings`"),
        ("acme", GOOD.replace('"acme"', '"other"'), 'tag="acme"'),
        ("acme", GOOD.replace('"sms"', '"fax"'), "`channel` is one of"),
        ("smtp", GOOD, "smtp is claimed by agents.providers.smtp:Smtp and acme:Acme"),
    ],
)
def test_a_faulty_package_is_named_and_harms_no_other_kind(
    tmp_path, monkeypatch, kind, source, expected
):
    (tmp_path / "acme.py").write_text(source)
    (info := tmp_path / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[belfry.providers]\n{kind} = acme:Acme\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry._load.cache_clear()
    with pytest.raises(BelfryError, match=rf"providers\.texts\.kind: .*{expected}"):
        load(kind=kind)
    assert load(kind="sns", region="eu-west-1").providers["texts"].channel == "sms"
