"""`<belfry-inbox>` and `<belfry-preferences>`, in pages of another origin."""

import secrets
import time
from types import SimpleNamespace

import pytest
from aiohttp import web
from playwright.sync_api import expect

from tests.support.browser import NARROW, find_chromium, open_page, serious_faults
from tests.support.deployment import Deployment, until
from tests.support.fakes import FakeTwilio
from tests.support.fakes.server import LoopbackServer
from tests.support.local import EXAMPLES

NOTE = {
    "category": "notes",
    "priority": "transactional",
    "channels": ["inbox"],
    "variables": {"text": "string", "url": "string?"},
    "locales": {
        "en": {
            "inbox": {"title": "A note", "body": "{{ text }}", "url": "{{ url }}"},
            "sms": {"body": "{{ text }}"},
        }
    },
}
BLANK = "<!doctype html><html lang='en'><title>App</title><main><h1>App</h1></main>"


class App(LoopbackServer):
    async def handle(self, request):
        text = (EXAMPLES / "inbox.html").read_text() if request.path == "/inbox.html" else BLANK
        return web.Response(text=text, content_type="text/html")


class Reader:
    def __init__(self, api):
        self.api, self.id = api, f"user/{secrets.token_hex(4)}"
        self.path = f"/v1/users/{self.id.replace('/', '%2F')}"
        api.put(self.path, {})

    def token(self, seconds=3600):
        return self.api.post(f"{self.path}/token?ttlSeconds={seconds}")["token"]

    def link(self):
        return f"/inbox.html#url={self.api.url}&user={self.id}&token={self.token()}"

    def note(self, text, **variables):
        request = {"userId": self.id, "templateId": "note", "idempotencyKey": f"{self.id}{text}"}
        self.api.post("/v1/notifications", request | {"variables": {"text": text} | variables})

    def like(self, actor, action="add"):
        event = {"event_id": actor + action, "event_type": "like", "action": action}
        event |= {"actor_id": actor, "actor_name": actor, "target_user_id": self.id}
        event |= {"entity_type": "post", "entity_id": "post_1", "timestamp": time.time()}
        self.api.post("/v1/events/engagement", event)

    def inbox(self):
        return self.api.get(f"{self.path}/inbox")


@pytest.fixture(scope="module")
def site(broker, tmp_path_factory):
    find_chromium()
    with (
        App() as app,
        FakeTwilio() as twilio,
        Deployment(
            broker.bootstrap,
            tmp_path_factory.mktemp("components"),
            kafka={"partitions": 1},
            aggregation={"window": "300ms"},
            http={"cors_origins": [app.url]},
            providers={"texts": twilio.settings},
        ) as deployment,
    ):
        worker = deployment.worker()
        worker.api.put("/v1/templates/note", NOTE)
        worker.api.put("/v1/templates/code", NOTE | {"category": "security", "required": True})
        yield SimpleNamespace(app=app, api=worker.api)


@pytest.fixture
def reader(site):
    return Reader(site.api)


@pytest.fixture
def page(browser, site):
    with open_page(browser, site.app.url) as page:
        yield page
        assert not page.faults


def bell(page):
    return page.get_by_role("button", name="Notifications")


def texts(page):
    return page.locator("belfry-inbox li .text")


def embed(page, reader, script="", token=None):
    """As React does it: the element gets its properties, perhaps before it is defined."""
    page.goto("/")
    page.evaluate(
        f"""async (properties) => {{
            window.inbox = Object.assign(document.createElement("belfry-inbox"), properties);
            {script};
            document.querySelector("main").append(inbox);
            await import(`${{properties.url}}/components.js`);
        }}""",
        {
            "url": reader.api.url,
            "user": reader.id,
            "token": token or reader.token(),
            "inline": True,
        },
    )


def test_rows_are_live_and_can_be_seen_read_and_archived_by_keyboard(page, reader):
    reader.note("first", url="https://shop.example/orders/1")
    page.goto(reader.link())
    expect(bell(page)).to_have_accessible_name("Notifications, 1 unread")
    assert reader.inbox()["unseen"] == 1

    bell(page).press("Enter")
    link = page.get_by_role("link", name="Unread: A note first")
    expect(link).to_have_attribute("href", "https://shop.example/orders/1")
    until(lambda: page.wait_for_timeout(20) or not reader.inbox()["unseen"])
    page.get_by_role("button", name="Mark as read").press("Enter")
    expect(page.get_by_role("button", name="Mark as unread")).to_be_focused()
    reader.like("<i>Ivo</i>")
    expect(texts(page)).to_have_text(["<i>Ivo</i> liked your post", "first"])
    expect(page.get_by_role("button", name="Mark as unread")).to_be_focused()
    assert not serious_faults(page)

    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(texts(page)).to_have_text(["<i>Ivo</i> liked your post"])
    expect(page.get_by_role("button", name="Archive", exact=True)).to_be_focused()
    page.get_by_role("button", name="Mark all as read").click()
    expect(bell(page)).to_have_accessible_name("Notifications")
    page.get_by_role("button", name="Archived").click()
    expect(texts(page)).to_have_text(["first"])
    page.keyboard.press("Escape")
    expect(bell(page)).to_be_focused()


def test_paging_reaches_every_row_and_a_correction_stays_where_it_is(page, reader):
    for actor in ("Ana", "Ben"):
        reader.like(actor)
    until(lambda: [row["params"]["count"] for row in reader.inbox()["items"]] == [2])
    for number in range(55):
        reader.note(f"note {number}")
    embed(page, reader)
    for shown in (20, 40):
        expect(texts(page)).to_have_count(shown)
        page.get_by_role("button", name="Show more").click()
    expect(texts(page)).to_have_count(56)
    reader.like("Ben", "remove")
    expect(texts(page).last).to_have_text("Ana liked your post")


def test_a_new_link_never_shows_the_last_users_rows(page, reader, site):
    reader.note("private")
    page.goto(reader.link())
    expect(texts(page)).to_have_text(["private"])
    other = Reader(site.api)
    page.goto(f"/inbox.html#url={site.api.url}&user={other.id}&token=wrong")
    expect(bell(page)).to_have_accessible_name(
        "Notifications, Your session has ended. Sign in again."
    )
    expect(texts(page)).to_have_count(0)
    page.goto(other.link())
    reader.note("later")
    other.note("own")
    expect(texts(page)).to_have_text(["own"])


def test_it_survives_what_a_framework_does_to_it(page, reader):
    reader.note("first", url="/orders/1")
    embed(page, reader, "inbox.labels = { markAllRead: 'Alles gelesen' }")
    expect(page.get_by_role("button", name="Alles gelesen")).to_be_visible()
    page.evaluate("""async () => {
        const parent = inbox.parentNode;
        inbox.remove();
        await new Promise(setTimeout);
        parent.append(inbox);
        inbox.format = (row) => ({ rendered_text: row.rendered_text.toUpperCase() });
        parent.addEventListener("belfry-select", (event) => {
            event.preventDefault();
            window.selected = event.detail.url;
        });
    }""")
    page.get_by_role("link", name="FIRST").click()
    expect(page.get_by_role("button", name="Mark as unread")).to_be_visible()
    assert page.evaluate("[selected, location.pathname]") == ["/orders/1", "/"]

    page.evaluate("inbox.format = () => ({ url: 'javascript:alert(1)' })")
    expect(page.get_by_role("link")).to_have_count(0)
    page.evaluate("inbox.token = null")
    expect(texts(page)).to_have_count(0)


def test_an_expired_token_is_renewed_through_the_callback(page, reader):
    renewals = []
    page.expose_function("renew", lambda user: renewals.append(user) or reader.token())
    embed(page, reader, "inbox.renewToken = renew", reader.token(1))
    until(lambda: page.wait_for_timeout(20) or renewals)
    reader.note("after")
    expect(texts(page)).to_have_text(["after"])
    assert renewals == [reader.id]


def test_it_says_when_it_is_offline_and_then_catches_up(page, reader):
    reader.note("before")
    embed(page, reader)
    expect(texts(page)).to_have_text(["before"])
    page.context.set_offline(True)
    expect(page.get_by_text("Offline")).to_be_visible()
    reader.note("meanwhile")
    page.context.set_offline(False)
    expect(texts(page)).to_have_text(["meanwhile", "before"])
    expect(page.get_by_text("Offline")).to_have_count(0)


def test_seven_tabs_share_one_connection_which_outlives_the_first(page, reader):
    streams = []
    page.context.on("request", lambda r: r.url.endswith("/stream") and streams.append(r))
    tabs = [page.context.new_page() for _ in range(7)]
    for tab in tabs:
        embed(tab, reader)
        expect(tab.get_by_text("Nothing here.")).to_be_visible()
    reader.note("first")
    for tab in tabs:
        expect(texts(tab)).to_have_text(["first"])
    assert len(streams) == 1
    tabs[0].close()
    reader.note("second")
    expect(texts(tabs[-1])).to_have_text(["second", "first"])
    assert len(streams) == 2


def test_preferences_are_saved_and_a_failure_puts_the_control_back(page, reader):
    page.goto(reader.link())
    expect(page.get_by_role("checkbox", name="Security: SMS")).to_be_disabled()
    box = page.get_by_role("checkbox", name="Notes: SMS")
    box.press("Space")
    expect(page.get_by_text("Saved.")).to_be_visible()
    expect(box).to_be_focused()
    page.get_by_role("combobox", name="Notes: How often").select_option("Daily")
    expect(page.get_by_text("Saved.")).to_be_visible()
    chosen = reader.api.get(f"{reader.path}/preferences")["categories"]
    assert chosen == {"notes": {"sms": False, "digest": "daily"}}

    page.route("**/preferences", lambda route: route.abort())
    box.click()
    expect(page.get_by_text("That did not work")).to_be_visible()
    expect(box).not_to_be_checked()


def test_both_follow_the_theme_the_direction_and_a_phone(page, reader):
    reader.note("مرحبا " + "long" * 40)
    page.set_viewport_size(NARROW)
    page.emulate_media(color_scheme="dark")
    page.goto(reader.link())
    page.evaluate("document.dir = 'rtl'")
    expect(page.get_by_role("checkbox", name="Notes: SMS")).to_be_visible()
    assert not serious_faults(page)
    bell(page).click()
    panel = page.get_by_role("dialog")
    expect(panel).to_have_css("background-color", "rgb(22, 25, 34)")
    assert not serious_faults(page)
    box, archive = panel.bounding_box(), page.get_by_role("button", name="Archive", exact=True)
    assert 0 <= box["x"] <= NARROW["width"] - box["width"]
    assert archive.bounding_box()["x"] < texts(page).bounding_box()["x"]
    assert page.locator("html").evaluate("e => e.scrollWidth") <= NARROW["width"]
    page.add_style_tag(content=":root { --belfry-background: rgb(1, 2, 3) }")
    expect(panel).to_have_css("background-color", "rgb(1, 2, 3)")
