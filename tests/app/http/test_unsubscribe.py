from urllib.parse import urlsplit

from playwright.sync_api import expect

from agents.users import tokens
from tests.app.http.site import SECRET, reaches, send
from tests.support.browser import NARROW, chromium, open_page
from tests.support.deployment import until


def test_only_the_one_click_post_unsubscribes(site, api, user):
    def categories():
        return api.get(f"{user.path}/preferences")["categories"]

    reaches(api, send(api, user.request("spring_sale")), "sent")
    (mail,), anyone = site.mail_for(user), api.using(None)
    assert mail.headers["List-Unsubscribe-Post"] == "List-Unsubscribe=One-Click"
    link = mail.headers["List-Unsubscribe"].strip(" <>")
    assert link.startswith(site.away.url) and link in mail.text
    path = urlsplit(link).path

    assert [anyone.ask(method, path).status for method in ("HEAD", "GET")] == [200, 200]
    assert anyone.ask("POST", f"{path}x").status == 404
    assert categories() == {}
    for _ in range(2):
        assert anyone.ask("POST", path, b"List-Unsubscribe=One-Click").status == 200
    assert categories() == {"marketing": False}

    reaches(api, send(api, user.request("spring_sale")), "suppressed")
    reaches(api, send(api, user.request("password_reset")), "sent")
    (_, reset) = site.mail_for(user)
    assert "List-Unsubscribe" not in reset.headers
    assert api.using(path.rpartition("/")[2]).ask("GET", f"{user.path}/inbox").status == 401


def test_the_command_line_shows_and_lifts_the_unsubscribe_of_an_address(site, api, user):
    def to_address():
        return send(api, user.request("spring_sale", userId=None, to={"email": user.email}))

    reaches(api, send(api, user.request("spring_sale")), "sent")
    link = site.mail_for(user)[0].headers["List-Unsubscribe"].strip(" <>")
    api.using(None).post(urlsplit(link).path)
    reaches(api, to_address(), "suppressed")
    run = site.workers[0].run
    assert "unsubscribed from marketing" in run("suppressions", "show", user.email).stdout
    assert "Lifted" in run("suppressions", "lift", user.email).stdout
    assert "unsubscribed from marketing" not in run("suppressions", "show", user.email).stdout
    reaches(api, to_address(), "suppressed")  # The user's own opt-out stands.
    api.put(user.path, {"email": f"new-{user.email}"})
    until(lambda: not api.get(f"/v1/addresses/{user.email}")["userIds"])
    reaches(api, to_address(), "sent")


def test_the_page_stops_one_category_or_all_and_undoes_it(site, user):
    def categories():
        return site.home.get(f"{user.path}/preferences")["categories"]

    def press(name):
        page.get_by_role("button", name=name).click()

    reaches(site.home, send(site.home, user.request("spring_sale")), "sent")
    link = site.mail_for(user)[0].headers["List-Unsubscribe"].strip(" <>")
    options = {"locale": "de-CH", "java_script_enabled": False}
    with chromium() as browser, open_page(browser, site.away.url, NARROW, **options) as page:
        assert page.goto(link).headers["referrer-policy"] == "no-referrer"
        press("Abmelden Offers")
        expect(page.get_by_role("heading")).to_have_text("Sie sind abgemeldet")
        assert categories() == {"offers": False}
        press("Abmelden Alle Werbenachrichten")
        press("Rückgängig machen Alle Werbenachrichten")
        press("Rückgängig machen Offers")
        expect(page.get_by_role("button", name="Abmelden")).to_have_count(2)
        assert (categories(), page.faults) == ({}, [])
    record = site.away.get(f"{user.path}/consent")["items"]
    assert [(each["category"], each["source"]) for each in record] == [
        ("offers", "undo"),
        ("marketing", "undo"),
        ("marketing", "page"),
        ("offers", "page"),
    ]
    assert "opt-out offers (link, page)" in site.workers[0].run("explain", "--user", user.id).stdout


def test_the_page_has_the_messages_brand_and_the_categorys_label_in_its_language(site, user):
    api, name = site.home, f"{user.id}-news"
    api.put(f"/v1/brands/{name}", {"variables": {"name": "Acme", "color": "#0a7d55"}})
    label = {"en": "News", "fr": "Actualités"}
    api.put(f"/v1/categories/{name}", {"label": label, "default": False})
    api.put(f"/v1/templates/{name}", api.get("/v1/templates/spring_sale") | {"category": name})
    request = user.request("spring_sale", templateId=name, brand=name, to={"locale": "fr"})
    assert reaches(api, send(api, request), "suppressed")["reason"] == "not_opted_in"
    api.put(f"{user.path}/preferences", {"categories": {name: {"email": True}}})
    reaches(api, send(api, request | {"idempotencyKey": "again"}), "sent")
    link = site.mail_for(user)[0].headers["List-Unsubscribe"].strip(" <>")
    page = site.away.using(None).get(urlsplit(link).path)
    assert all(each in page for each in ("Acme", "#0a7d55", "Actualités", "Se désabonner"))
    for kind in ("templates", "categories", "brands"):
        api.delete(f"/v1/{kind}/{name}")


def test_a_link_of_the_first_release_opens_in_the_users_language(api, user):
    api.put(user.path, {"locale": "ar-EG"})
    path = f"/unsubscribe/{tokens.issue(SECRET.encode(), 'unsubscribe', user.id)}"
    page = api.using(None).ask("GET", f"{path}.", None, {"Accept-Language": "fr"}).body
    assert '<html lang="ar" dir="rtl">' in page and page.count("<button") == 1
    api.using(None).post(path, b'--x\r\nContent-Disposition: form-data; name="List-Unsubscribe"')
    assert api.get(f"{user.path}/preferences")["categories"] == {"marketing": False}


def test_a_damaged_link_gets_a_page_that_says_so(api):
    for method, token in (("GET", "YW5h.0.cut"), ("POST", "a/b"), ("GET", "%FF" * 4100)):
        reply = api.ask(method, f"/unsubscribe/{token}", None, {"Accept-Language": "en;q=0.5, fr"})
        assert reply.status in (400, 404) and "Ce lien ne fonctionne pas" in reply.body
