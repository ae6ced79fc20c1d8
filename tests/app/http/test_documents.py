import random
import secrets
from base64 import b64encode

from click.testing import CliRunner

from app.cli.main import main
from tests.app.http.site import fault, reaches, send
from tests.support.templates import OTP_TOML

LAYOUT = {"locales": {"en": {"html": "<h1>{{ brand.name }}</h1>{{ content }}"}}}


def mail(**settings):
    locales = {"en": {"email": {"subject": "Hi", "html": "<p>Hi</p>"}}}
    kind = {"category": "orders", "priority": "transactional", "channels": ["email"]}
    return kind | {"locales": locales} | settings


def test_each_kind_is_pushed_listed_versioned_and_deleted(site):
    name, api = f"d{secrets.token_hex(4)}", site.home
    documents = {
        "categories": {"label": "News", "default": False},
        "layouts": LAYOUT,
        "brands": {"layout": name, "providers": ["mail"]},
        "templates": mail(brand=name, category=name),
    }
    for plural, document in documents.items():
        version = api.put(f"/v1/{plural}/{name}", document)
        assert site.away.get(f"/v1/{plural}/{name}") == version | document
        assert version in site.away.get(f"/v1/{plural}")["items"]
    for plural, user in (("layouts", "brand"), ("brands", "template"), ("categories", "template")):
        reply = api.ask("DELETE", f"/v1/{plural}/{name}")
        assert (reply.status, f"used by the {user} {name}" in reply.body["detail"]) == (409, True)

    path = f"/v1/templates/{name}"
    newer = api.put(path, mail())
    assert site.away.get(f"{path}/versions")["items"] == [newer, version]
    for plural in reversed(documents):
        assert api.ask("DELETE", f"/v1/{plural}/{name}").status == 204
        assert fault(site.away.ask("GET", f"/v1/{plural}/{name}")) == (404, "id")
    assert site.away.get(f"{path}?version={version['version']}")["brand"] == name
    assert fault(api.ask("GET", f"{path}?version=0")) == (404, "version")
    assert api.ask("DELETE", "/v1/templates/engagement_aggregated").status == 409


def test_a_folder_is_pushed_with_what_its_templates_name(site, tmp_path):
    files = {
        "layouts/pushed": 'locales.en.body = "{{ content }}"',
        "brands/pushed": 'layout = "pushed"',
        "categories/pushed": "",
        "pushed": 'brand = "pushed"\n' + OTP_TOML,
    }
    for name, source in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.toml").write_text(source)
    environ = {"BELFRY_URL": site.home.url, "BELFRY_API_KEY": site.home.key}

    def push():
        return CliRunner().invoke(main, ["templates", "push", str(tmp_path)], env=environ)

    assert push().output.count("Pushed ") == 4
    (tmp_path / "brands/pushed.toml").unlink()  # It is published, so it may still be named.
    assert push().exit_code == 0
    (tmp_path / "pushed.toml").write_text('brand = "nope"\n' + OTP_TOML)
    assert "pushed.toml:1: brand: there is no brand 'nope'" in push().stderr
    for plural in ("templates", "brands", "layouts", "categories"):
        assert site.home.ask("DELETE", f"/v1/{plural}/pushed").status == 204


def test_what_is_unknown_is_refused_by_name(site, user):
    for method, path, body, field in (
        ("PUT", "/v1/brands/x", {"providers": ["nope"]}, "providers"),
        ("PUT", "/v1/brands/x", {"layout": "nope"}, "layout"),
        ("PUT", "/v1/templates/x", mail(brand="nope"), "brand"),
        ("POST", "/v1/notifications", user.request(brand="nope"), "brand"),
    ):
        reply = site.home.ask(method, path, body)
        assert (fault(reply), "'nope'" in reply.body["detail"]) == ((400, field), True)


def test_the_largest_attachment_goes_through_kafka_to_the_relay(site, user):
    content = random.Random(3).randbytes(5 << 20)
    site.home.put("/v1/templates/with_file", mail())
    files = [{"name": "a.pdf", "content": b64encode(content).decode()}]
    reaches(site.away, send(site.away, user.request("with_file", attachments=files)), "sent")
    (file,) = site.mail_for(user)[0].payload.iter_attachments()
    assert file.get_content() == content
    assert site.away.get(f"{user.path}/export")["attachments"] == ["a.pdf"]
