"""The dashboard of `belfry up`."""

import tomllib

import pytest
from playwright.sync_api import expect

from tests.support.broker import free_port
from tests.support.browser import NARROW, find_chromium, open_page, serious_faults
from tests.support.deployment import Worker, until
from tests.support.templates import OTP_TOML

MARKUP = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("templates")
    (path / "first.toml").write_text(OTP_TOML)
    return path


@pytest.fixture(scope="module")
def api(tmp_path_factory, folder):
    find_chromium()
    settings = {
        "kafka": {"bootstrap": f"127.0.0.1:{free_port()}", "partitions": 1},
    }
    with Worker(
        tmp_path_factory.mktemp("sandbox") / "up", settings, ("up", "--templates", folder)
    ) as up:
        yield up.api.using(None)


@pytest.fixture
def page(browser, api):
    with open_page(browser, api.url, NARROW) as page:
        page.goto("/dashboard/sandbox")
        yield page
        assert not page.faults


def send_code(api, template_id, code, **settings):
    template = tomllib.loads(OTP_TOML) | {"channels": ["email", "inbox"], "fallback": False}
    template["locales"]["en"]["inbox"] = {"body": "Your code is {{ code }}."}
    api.put(f"/v1/templates/{template_id}", template | settings)
    api.put("/v1/users/demo", {"email": "someone@example.com"})
    request = {"userId": "demo", "templateId": template_id, "idempotencyKey": template_id}
    return api.post("/v1/notifications", request | {"variables": {"code": code, "minutes": 5}})


def test_the_buttons_send_likes_that_become_one_live_row(page):
    rows = page.locator("belfry-inbox li", has_text="liked your post")
    page.get_by_role("button", name="Send a like").click()
    expect(rows).to_have_count(1)
    for _ in range(4):
        page.get_by_role("button", name="Send a like").click()
    expect(page.get_by_text("4 more likes are waiting.")).to_be_visible()
    page.get_by_role("button", name="Flush now").click()
    expect(rows).to_contain_text("and 4 others")
    expect(page.get_by_text("likes are waiting")).to_have_count(0)
    page.get_by_role("button", name="Mark all as read").click()
    expect(page.get_by_role("button", name="Mark as read")).to_have_count(0)
    assert not serious_faults(page)


def test_a_message_shows_as_text_with_its_address_masked(page, api):
    send_code(api, "plain", MARKUP, sensitive=False)
    message = page.locator("#messages li", has_text=f"Your code is {MARKUP}.")
    expect(message).to_contain_text("s***@example.com")
    expect(page.locator("belfry-inbox")).to_contain_text(MARKUP)
    assert "someone@" not in page.content()
    assert page.locator("html").evaluate("e => e.scrollWidth") <= NARROW["width"]

    message.get_by_role("link", name="Open").click()
    expect(page.frame_locator("iframe[sandbox]").locator("b")).to_have_text(MARKUP)


def test_an_emails_unsubscribe_link_leads_to_its_page(page, api):
    html = '<a href="{{ unsubscribe_url }}">Unsubscribe</a>'
    mail = {"subject": "Sale", "body": "A sale", "html": html}
    sale = {"category": "offers", "priority": "marketing", "channels": ["email"]}
    api.put("/v1/templates/sale", sale | {"locales": {"en": {"email": mail}}})
    api.put("/v1/users/noor", {"email": "noor@example.com"})
    api.post("/v1/notifications", {"userId": "noor", "templateId": "sale", "idempotencyKey": "1"})
    page.locator("#messages li", has_text="A sale").get_by_role("link", name="Open").click()
    assert not serious_faults(page)
    with page.context.expect_page() as opened:
        page.frame_locator("iframe").get_by_role("link", name="Unsubscribe").click()
    opened.value.get_by_role("button").first.click()
    until(lambda: api.get("/v1/users/noor/preferences")["categories"])


def test_the_templates_page_follows_the_folder_and_shows_its_faults(page, folder):
    page.goto("/dashboard/templates")
    (folder / "first.toml").rename(folder / "second.toml")
    (folder / "broken.toml").write_text("category = ")
    expect(page.locator("#templates .notice")).to_contain_text("broken.toml:1")
    expect(page.get_by_role("link", name="second")).to_be_visible()
    expect(page.get_by_role("link", name="first")).to_have_count(0)
    (folder / "broken.toml").unlink()
    expect(page.locator("#templates .notice")).to_have_count(0)


def test_a_preview_takes_a_brand_and_its_layout(page, api):
    layout = {"html": "<h1>{{ brand.name }}</h1>{{ content }}", "body": "{{ content }}"}
    api.put("/v1/layouts/main", {"locales": {"en": layout}})
    api.put("/v1/brands/acme", {"layout": "main", "variables": {"name": "Acme"}})
    api.put("/v1/templates/branded", tomllib.loads(OTP_TOML))
    page.goto("/dashboard/template?id=branded")
    page.get_by_role("link", name="acme").click()
    expect(page.frame_locator("iframe").get_by_role("heading")).to_have_text("Acme")
    expect(page.locator(".facts")).to_contain_text("main")


def test_a_sensitive_message_is_never_shown(page, api):
    sent = send_code(api, "secret", "918273", sensitive=True)
    for part in ("#messages", "belfry-inbox"):
        expect(page.locator(part)).to_contain_text("template is sensitive")
    for path in ("sandbox", "sandbox/message", "sandbox/email", "notification"):
        assert "918273" not in api.get(f"/dashboard/{path}?id={sent['notificationId']}&user=demo")


def test_another_site_can_neither_read_it_nor_press_its_buttons(api):
    assert api.ask("GET", "/", headers={"Host": "other.example"}).status == 403
    from_elsewhere = {"Origin": "https://other.example"}
    assert api.ask("POST", "/dashboard/sandbox/likes", headers=from_elsewhere).status == 403
