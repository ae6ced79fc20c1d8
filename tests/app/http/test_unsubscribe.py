from urllib.parse import urlsplit

from tests.app.http.site import reaches, send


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
    reaches(api, to_address(), "sent")
