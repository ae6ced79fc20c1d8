"""The dashboard of `belfry worker`: behind a key, and showing two workers."""

import tomllib
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from aiohttp import web
from playwright.sync_api import expect

from schemas.ids import partition_of
from tests.support.broker import LocalBroker
from tests.support.browser import NARROW, find_chromium, open_page, serious_faults
from tests.support.deployment import Deployment, until
from tests.support.fakes import FakeTwilio, Refuse
from tests.support.fakes.server import LoopbackServer
from tests.support.templates import OTP_TOML

MARKUP = "<script>alert(1)</script>"
CALLERS = {
    "support": {"key": "read-key", "scopes": ["read"]},
    "shop": {"key": "send-key", "scopes": ["send"]},
}
PHONES = {f"user-{number}": f"+1202555010{number}" for number in range(7)} | {
    MARKUP: "+12025550177"
}
PAUSE = "/dashboard/confirm?action=pause&target=template&name=code"
SECRET_CODE = "918273"
HTML = "<p style='color: rgb(1, 2, 3)'>Hello</p><script>document.body.append('ran')</script>"


class FakeApp(LoopbackServer):
    async def handle(self, request):
        return web.Response(text="Another app", content_type="text/html")


def like(user_id, actor):
    return {
        "event_id": f"{user_id}-{actor}",
        "event_type": "like",
        "actor_id": actor,
        "target_user_id": user_id,
        "entity_type": "post",
        "entity_id": f"post_of_{user_id}",
        "timestamp": 1_800_000_000,
    }


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Eight users, over every partition. Each got two likes and a code, which one was refused."""
    find_chromium()
    assert {partition_of(user_id, 4) for user_id in PHONES} == {0, 1, 2, 3}
    with (
        LocalBroker(tmp_path_factory.mktemp("kafka")) as broker,  # The last test stops it.
        FakeTwilio() as twilio,
        Deployment(
            broker.bootstrap,
            tmp_path_factory.mktemp("cluster"),
            kafka={"session_timeout": "6s"},  # So that a worker may hang a while.
            callers=CALLERS,
            providers={"texts": twilio.settings},
        ) as site,
    ):
        twilio.behaviour = lambda call: Refuse(400, 21617) if call.address[-2:] == "77" else None
        first, second = site.pair()
        api = first.api
        template = tomllib.loads(OTP_TOML) | {"channels": ["sms"], "fallback": False}
        template["sensitive"] = False
        template["locales"]["en"]["email"]["html"] = HTML
        api.put("/v1/templates/code", template | {"sensitive": False})
        api.put("/v1/templates/secret", template | {"sensitive": True})
        profiles = [{"type": "profile", "userId": u, "phone": p} for u, p in PHONES.items()]
        site.produce("user-updates", profiles)
        site.produce("engagement-events", [*(like(u, a) for u in PHONES for a in "ab"), b"{"])
        request = {"templateId": "code", "variables": {"code": SECRET_CODE, "minutes": 5}}
        ids = {
            user_id: api.post(
                "/v1/notifications",
                request | {"userId": user_id, "idempotencyKey": f"key of {user_id}"},
            )["notificationId"]
            for user_id in PHONES
        }

        def has_settled(user_id):
            status = api.get(f"/v1/notifications/{ids[user_id]}")["status"]
            holders = api.get(f"/v1/addresses/{PHONES[user_id]}")["userIds"]
            return holders and status == ("failed" if user_id == MARKUP else "sent")

        until(lambda: all(map(has_settled, PHONES)))
        # The page is a 503 for as long as its first read of the topic takes.
        until(lambda: api.ask("GET", "/dashboard/dead-letters").status == 200)
        yield SimpleNamespace(
            api=api, first=first, second=second, ids=ids, twilio=twilio, broker=broker
        )


def sign_in(page, key):
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Sign in").click()


@pytest.fixture
def page(browser, cluster):
    with open_page(browser, cluster.api.url) as page:
        page.request.post("/dashboard/session", headers={"Authorization": "Bearer read-key"})
        assert page.goto("/").ok
        yield page
        assert not page.faults
        assert all(url.startswith(cluster.api.url) for url in page.requested)


@pytest.fixture
def admin(page, cluster):
    page.request.post("/dashboard/session", headers={"Authorization": f"Bearer {cluster.api.key}"})
    page.goto("/")
    return page


def confirm(page, touches):
    expect(page.locator(".confirm")).to_contain_text(f"It touches {touches}")
    with page.expect_navigation():
        page.get_by_role("button", name="Yes").click()


def send_code(cluster, key, template_id="code", **recipient):
    request = {"templateId": template_id, "variables": {"code": SECRET_CODE, "minutes": 5}}
    sent = cluster.api.post("/v1/notifications", request | recipient | {"idempotencyKey": key})
    return sent["notificationId"]


def status_of(cluster, notification_id):
    return cluster.api.get(f"/v1/notifications/{notification_id}")["status"]


def first_line(page):
    return page.locator(".problems li").first


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def tile(page, name):
    return page.locator(".tile", has=page.get_by_text(name, exact=True)).locator("b")


def pages_of(cluster):
    return [
        "/",
        "/dashboard/dead-letters",
        "/dashboard/templates",
        "/dashboard/template?id=code",
        "/dashboard/search",
        "/dashboard/campaigns",
        "/dashboard/user?id=user-1",
        f"/dashboard/notification?id={cluster.ids[MARKUP]}",
    ]


def test_every_page_needs_a_key_that_may_read(cluster):
    for path in [*pages_of(cluster), "/dashboard/template/email?id=code", "/v1/stats"]:
        keys = (None, "wrong", "send-key", "read-key")
        replies = [cluster.api.using(key).ask("GET", path) for key in keys]
        assert [reply.status for reply in replies] == [401, 401, 403, 200], path
        assert not any("user-1" in str(reply.body) for reply in replies[:3])
    assert cluster.api.ask("GET", "/dashboard/sandbox").status == 404


def test_signing_in_gives_a_cookie_that_opens_only_the_dashboard(browser, cluster):
    with open_page(browser, cluster.api.url) as page:
        page.goto("/dashboard/templates")
        sign_in(page, "wrong")
        expect(page.get_by_role("alert")).to_have_text("That key is not known.")
        assert not serious_faults(page)
        sign_in(page, "send-key")
        expect(page.get_by_role("alert")).to_contain_text("read scope")
        sign_in(page, cluster.api.key)
        expect(page.get_by_role("heading", name="Templates")).to_be_visible()
        page.wait_for_load_state()  # The heading shows before the script has wired "Sign out".

        (cookie,) = page.context.cookies()
        assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")
        assert cluster.api.key not in cookie["value"] + "".join(page.requested)
        assert page.request.get(f"{cluster.second.api.url}/").status == 200
        assert page.request.get("/v1/users/user-1").status == 401
        assert page.request.post("/v1/switches", data="{}").status == 401
        assert cluster.api.using(cookie["value"]).ask("GET", "/v1/users/user-1/inbox").status == 401

        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_the_overview_covers_both_workers_and_stays_fresh(page, cluster):
    expected = {"Events in": "16", "Reduction": "50.0%", "Sent": "7", "Dead letters": "2"}
    for name, figure in expected.items():
        expect(tile(page, name)).to_have_text(figure)
    expect(page.locator(".flows tr", has_text="texts").locator(".obstacle")).to_have_text("1")
    expect(page.locator("tr", has_text="127.0.0.1")).to_have_count(2)

    cluster.api.post("/v1/switches", {"action": "pause", "target": "provider", "name": "texts"})
    expect(page.locator(".pill", has_text="Paused")).to_be_visible()
    expect(page.get_by_text("The provider texts was paused")).to_be_visible()
    expect(page.get_by_role("link", name="Resume")).to_have_count(0)
    cluster.api.post("/v1/switches", {"action": "resume", "target": "provider", "name": "texts"})


def test_a_search_leads_to_the_timeline(page, cluster):
    search(page, PHONES["user-1"])
    page.get_by_role("link", name="code", exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(cluster.ids["user-1"])
    expect(page.locator(".timeline li b")).to_have_text(["Queued · SMS", "Sent · SMS"])


def test_a_search_finds_a_notification_whichever_worker_has_it(cluster):
    for user_id, sent in cluster.ids.items():
        for text in (sent, user_id, PHONES[user_id], f"key of {user_id}"):
            found = cluster.api.using("read-key").get(f"/dashboard/search?q={quote(text)}")
            assert sent in found and PHONES[user_id] not in found, text


def test_markup_in_a_name_shows_as_text(page, cluster):
    search(page, MARKUP)
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    search(page, cluster.ids[MARKUP].lower())
    expect(page.locator(".facts")).to_contain_text(f"key of {MARKUP}")
    expect(page.locator(".outcomes")).to_contain_text("The provider refused it for good.")
    assert page.locator("body script").count() == 0


def test_dead_letters_show_their_cause_and_not_their_payload(page):
    page.get_by_role("link", name="Dead letters").click()
    expect(page.locator(".stories > li")).to_have_count(2)
    for text in ("not JSON", "21617", MARKUP):
        expect(page.locator(".stories")).to_contain_text(text)
    assert SECRET_CODE not in page.content() and PHONES[MARKUP] not in page.content()


def test_an_email_is_previewed_with_its_styles_and_without_its_scripts(page):
    page.goto("/dashboard/template?id=code")
    expect(page.locator(".specimen.sms")).to_contain_text("[code] is your code for 3 minutes.")
    email = page.frame_locator("iframe[sandbox]")
    expect(email.get_by_text("Hello")).to_have_css("color", "rgb(1, 2, 3)")
    assert email.locator("body").inner_text().strip() == "Hello"
    page.goto("/dashboard/template/email?id=code")
    assert page.locator("body").inner_text().strip() == "Hello"


def test_pages_fit_a_phone_are_accessible_and_forbid_other_sources(admin, cluster):
    page = admin
    page.set_viewport_size(NARROW)
    for path in [*pages_of(cluster), PAUSE, "/dashboard/template?id=none"]:
        policy = page.goto(path).headers["content-security-policy"]
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy
        assert page.locator("html").evaluate("e => e.scrollWidth") <= NARROW["width"], path
        assert not serious_faults(page), path


@pytest.mark.parametrize(
    ("path", "status", "says"),
    [
        ("search?q=nobody", 200, "Nothing matches"),
        ("search?q=..", 200, "Nothing matches"),
        ("search?q=2025550101", 200, "must start with +"),
        ("search?q=%2B12025550199", 200, "No profile has this address"),
        ("search?q=%E2%80%AA%2B1%C2%A0202%E2%80%91555%E2%80%910101%E2%80%AC", 200, "user-1"),
        ("search?q=%E2%80%8Buser-1", 200, "Notifications"),
        ("confirm?action=cancel&target=provider&name=texts", 400, "cancel works on"),
        ("confirm?action=lift&target=email&name=user-1", 404, "no such address"),
        ("confirm", 400, "action"),
        ("search?q=%00", 400, "printable"),
        ("user?id=user-1&cursor=x", 400, "cursor"),
        ("notification?id=x", 404, "No notification"),
        ("template?id=x", 404, "no such template"),
        ("template?id=code&locale=xx", 200, "is your code"),
    ],
)
def test_a_bad_link_gets_a_page_that_says_why(cluster, path, status, says):
    reply = cluster.api.ask("GET", f"/dashboard/{path}")
    assert (reply.status, says in reply.body) == (status, True)


def test_a_sensitive_message_to_a_bare_number_is_found_with_advice_that_works(admin, cluster):
    sent = send_code(cluster, "bare", "secret", to={"phone": "+12025550277"})
    until(lambda: status_of(cluster, sent) == "failed")
    search(admin, "+1 202 555 0277")
    admin.get_by_role("link", name="secret", exact=True).click()
    expect(admin.locator(".advice")).to_contain_text("send it again with a new key")
    assert "replay" not in admin.locator("main").inner_text().lower()


def test_only_an_admin_on_the_dashboards_own_page_may_act(page, cluster):
    own = {"X-Belfry-Dashboard": "1"}
    assert page.request.get(PAUSE).status == page.request.post(PAUSE, headers=own).status == 403
    page.request.post("/dashboard/session", headers={"Authorization": f"Bearer {cluster.api.key}"})
    # Another port is the same site, so the browser does send the cookie from there.
    with FakeApp() as other:
        page.goto(other.url)
        page.evaluate(
            """url => Promise.allSettled([
                { mode: "no-cors" },
                { headers: { "X-Belfry-Dashboard": "1" } },
            ].map((more) => fetch(url, { method: "POST", credentials: "include", ...more })))""",
            cluster.api.url + PAUSE,
        )
    page.requested.clear()
    assert page.request.post(PAUSE, headers=own | {"Sec-Fetch-Site": "same-site"}).status == 403
    assert cluster.api.get("/v1/switches")["items"] == []
    assert page.goto(f"{PAUSE}&back=//other.example").ok
    expect(page.get_by_role("link", name="Go back")).to_have_attribute("href", "/")


def test_an_admin_replays_a_letter_and_lifts_a_suppression(admin, cluster):
    cluster.twilio.behaviour = lambda call: Refuse(400, 21610) if call.address[-1] == "6" else None
    admin.goto(f"/dashboard/notification?id={cluster.ids[MARKUP]}")
    admin.get_by_role("link", name="Replay").click()
    confirm(admin, "1 dead letter")
    until(lambda: status_of(cluster, cluster.ids[MARKUP]) == "sent")

    send_code(cluster, "stopped", userId="user-6")
    until(lambda: cluster.api.get("/v1/users/user-6")["suppressed"])
    search(admin, "user-6")
    admin.get_by_role("link", name="Lift").click()
    assert PHONES["user-6"][1:] not in admin.url + admin.content()
    confirm(admin, "1 address, held by 1 user")
    assert not cluster.api.get("/v1/users/user-6")["suppressed"]


def test_a_campaign_shows_its_steps_and_totals_and_can_be_cancelled(admin, cluster):
    steps = [{"channels": ["inbox"]}, {"channels": ["sms"], "after": "1h", "unless": "read"}]
    news = {"category": "news", "priority": "marketing", "steps": steps}
    texts = {"inbox": {"body": "News"}, "sms": {"body": "News"}}
    cluster.api.put("/v1/templates/news", news | {"locales": {"en": texts}})
    cluster.api.put("/v1/users/user-1/preferences", {"categories": {"news": {"sms": False}}})
    for user_id in ("user-1", "user-2", "user-3"):
        cluster.api.put(f"/v1/audiences/readers/members/{user_id}", None)
    request = {"templateId": "news", "audience": "readers", "campaignId": f"{MARKUP}/1"}
    cluster.api.post("/v1/notifications", request | {"idempotencyKey": "news"})

    admin.get_by_role("link", name="Campaigns").click()
    admin.get_by_role("link", name=MARKUP).click()
    expect(admin.locator("tr", has_text="Inbox")).to_contain_text("3")
    expect(tile(admin, "Waiting")).to_have_text("3")
    assert not serious_faults(admin)
    admin.get_by_role("link", name="Cancel").click()
    confirm(admin, "3 waiting messages")
    expect(admin.get_by_role("heading", level=1)).to_have_text(f"{MARKUP}/1")
    assert [each["action"] for each in cluster.api.get("/v1/switches")["items"]] == ["cancel"]

    search(admin, "user-1")
    expect(admin.locator("tr", has_text="News")).to_contain_text("Off")
    expect(admin.locator("main")).to_contain_text("readers")
    admin.get_by_role("link", name="news", exact=True).click()
    expect(admin.locator("#steps li")).to_contain_text(["Delivered", "after 1h, unless read"])
    assert not serious_faults(admin)


def test_a_provider_that_is_down_comes_first_and_its_messages_can_be_stopped(admin, cluster):
    cluster.twilio.behaviour = lambda call: Refuse(503)
    sent = [send_code(cluster, f"held {n}", userId=f"user-{n}") for n in range(4)]
    expect(first_line(admin)).to_contain_text("4 transactional messages are held for texts")
    expect(admin.locator("#held")).to_contain_text("texts answered")
    expect(admin.locator("tr", has_text="Failing")).to_contain_text("texts")
    assert "All caught up" not in admin.content() and not serious_faults(admin)
    workers = cluster.first, cluster.second
    until(lambda: sum(each.metric("belfry_held_messages", channel="sms") for each in workers) == 4)
    assert cluster.first.metric("belfry_provider_last_error", provider="texts") == 1

    admin.goto("/dashboard/template?id=code")
    for label in ("Pause", "Cancel"):
        admin.get_by_role("link", name=label).click()
        confirm(admin, "4 waiting messages")
    admin.get_by_role("link", name="Resume").click()
    confirm(admin, "")
    until(lambda: {status_of(cluster, each) for each in sent} == {"cancelled"})


def test_a_worker_that_hangs_is_named_and_does_not_hide_the_rest(cluster):
    cluster.second.freeze()
    try:
        reply = cluster.api.ask("GET", "/")
    finally:
        cluster.second.thaw()
    assert reply.status == 200
    assert f"The worker at {cluster.second.api.url} does not answer" in reply.body


def test_totals_stand_when_a_worker_dies_and_then_kafka_is_named_when_it_stops(page, cluster):
    sent = tile(page, "Sent").inner_text()
    cluster.second.kill()
    expect(first_line(page)).to_contain_text(f"The worker at {cluster.second.api.url} is gone")
    expect(page.locator("tr", has_text="Gone")).to_be_visible()
    cluster.first.stop()
    cluster.first.start()  # It now has none of the figures in its memory.
    expect(page.get_by_text("out of date")).to_have_count(0)
    page.reload()
    expect(first_line(page)).to_contain_text("is gone")
    expect(tile(page, "Events in")).to_have_text("16")
    expect(tile(page, "Sent")).to_have_text(sent)

    token = cluster.api.post("/v1/users/user-1/token")["token"]
    page.add_script_tag(url="/components.js")
    inbox = f'<belfry-inbox inline user="user-1" token="{token}"></belfry-inbox>'
    page.locator("main").evaluate("(e, html) => e.insertAdjacentHTML('beforeend', html)", inbox)
    expect(page.locator("belfry-inbox li").first).to_be_visible()

    cluster.broker.kill()
    expect(first_line(page)).to_contain_text("Kafka is not answering")
    expect(page.locator("belfry-inbox .status")).to_contain_text("Offline")
    expect(page.get_by_text("out of date")).to_have_count(0)
    assert not serious_faults(page)
    search(page, "user-1")
    expect(page.locator(".empty")).to_contain_text("Kafka is not answering")


def test_aggregation_alone_has_a_dashboard_too_which_shows_its_source(browser, deploy):
    site = deploy(delivery={"enabled": False}, kafka={"partitions": 1})
    site.create_topic("theirs", 1)
    site.settings["sources"] = {"likes": {"topic": site.topic("theirs"), "into": "engagement"}}
    api = site.worker().api
    with open_page(browser, api.url) as page:
        page.goto("/")
        sign_in(page, api.key)
        expect(first_line(page)).to_contain_text("Nothing is wrong")
        expect(page.get_by_text("No recent engagement")).to_be_visible()
        expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(
            ["Overview", "Dead letters"]
        )
        site.produce("theirs", [*(like(MARKUP, actor) for actor in "abcd"), b"{"])
        expect(page.locator("#sources td.n")).to_have_text(["4", "0", "1", "0"])
        assert not serious_faults(page)
        expect(tile(page, "Reduction")).to_have_text("75.0%")
        expect(page.locator("td", has_text=f"post_of_{MARKUP}")).to_be_visible()
        assert not page.faults
    assert "belfry_engagement_events_total 4.0" in api.get("/metrics")
    assert "keeps no history" in site.workers[0].run("explain", "--user", "ana").stderr
