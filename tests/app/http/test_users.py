from urllib.parse import quote

import pytest

from tests.app.http.site import KEYS, fault, reaches, send
from tests.support.deployment import until

PREFERENCES = {
    "channels": {"push": True, "sms": False, "email": True},
    "categories": {"marketing": False, "security": True},
    "quietHours": {"start": "22:00", "end": "08:00", "tz": "Europe/London"},
}


def test_a_profile_changes_field_by_field(api, user):
    api.put(user.path, {"locale": "fr_ca", "timezone": "europe/paris", "phone": None})
    assert (
        api.get(user.path).items()
        >= {
            "email": user.email,
            "phone": None,
            "locale": "fr-CA",
            "timezone": "Europe/Paris",
        }.items()
    )


def test_preferences_are_kept_and_obeyed(site, api, user):
    assert api.put(f"{user.path}/preferences", PREFERENCES) == PREFERENCES
    assert api.get(f"{user.path}/preferences") == PREFERENCES
    sale = reaches(api, send(api, user.request("spring_sale")), "suppressed")
    assert sale["reason"] == "marketing_opt_out"
    reaches(api, send(api, user.request("otp")), "sent")
    assert len(site.texts_for(user)) == 1 and not site.mail_for(user)  # A code is `required`.
    cleared = api.put(f"{user.path}/preferences", {"quietHours": None})
    assert cleared == PREFERENCES | {"quietHours": None}


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("PUT ", {"email": "ana"}, "email"),
        ("PUT ", {"phone": "07700 900123"}, "phone"),
        ("PUT ", {"timezone": "Mars"}, "timezone"),
        ("PUT /preferences", {"quietHours": {"start": "25:00", "end": "8:00"}}, "quietHours.start"),
        ("PUT /preferences", {"channels": {"fax": True}}, "channels"),
        ("POST /devices", {"platform": "palm", "token": "t"}, "platform"),
        ("POST /devices", {"platform": "ios"}, "token"),
        ("POST /token?ttlSeconds=-1", None, "ttlSeconds"),
    ],
)
def test_a_bad_update_names_its_field(site, user, route, body, field):
    method, rest = route.split(" ")
    for api in site.apis:
        assert fault(api.ask(method, user.path + rest, body)) == (400, field)


def test_a_refused_update_applies_its_opt_outs_and_nothing_more(api, user):
    own, path = api.using(api.post(f"{user.path}/token")["token"]), f"{user.path}/preferences"
    choices = {"channels": {"sms": False, "push": True, "fax": False}}
    assert fault(own.ask("PUT", path, choices | {"userId": "other"})) == (400, "userId")
    assert api.get(path)["channels"] == {}
    reply = own.ask("PUT", path, choices | {"type": "erase", "clear": ["email"], "phone": None})
    assert reply.status == 400 and "opt-outs and removals apply" in reply.body["detail"]
    assert api.get(path)["channels"] == {"sms": False}
    assert api.get(f"{user.path}/consent")["items"][0]["via"] == "user_token"

    profile = {"email": None, "locale": "fr", "timezone": "Mars"}
    assert fault(api.ask("PUT", user.path, profile)) == (400, "timezone")
    assert [api.get(user.path)[name] for name in ("email", "phone", "locale")] == [
        None,
        user.phone,
        None,
    ]


def test_a_device_is_added_used_and_removed(site, api, user):
    device = {"platform": "android", "token": f"{user.id}:APA91/b+c="}
    assert api.post(f"{user.path}/devices", device) == {"devices": [device]}
    reaches(api, send(api, user.request("receipt", channels=["push"])), "sent")
    assert site.fcm.accepted[-1].address == device["token"]
    api.delete(f"{user.path}/devices/{quote(device['token'], safe='')}")
    assert api.get(user.path)["devices"] == []


def test_the_longest_token_can_be_removed(api, user):
    token = user.id.ljust(4096, ":")
    api.post(f"{user.path}/devices", {"platform": "ios", "token": token})
    api.delete(f"{user.path}/devices/{quote(token)}")
    assert api.get(user.path)["devices"] == []


def test_a_device_moves_to_its_new_user_on_another_worker(site, user):
    other, device = site.user(site.away), {"platform": "ios", "token": user.id}
    site.home.post(f"{user.path}/devices", device)
    site.home.post(f"{other.path}/devices", device)
    until(lambda: not site.home.get(user.path)["devices"])
    until(lambda: site.home.get(f"/v1/addresses/{user.id}")["userIds"] == [other.id])


def test_an_erased_user_is_gone_until_a_put_starts_a_new_empty_one(api, user):
    sent = send(api, user.request("receipt", channels=["inbox"]))
    assert api.ask("DELETE", user.path).status == 202
    for path in (user.path, f"{user.path}/preferences", f"/v1/notifications/{sent}"):
        assert api.ask("GET", path).status == 404
    assert api.get(f"{user.path}/inbox")["items"] == []
    assert api.get(f"{user.path}/notifications")["items"] == []
    assert fault(api.ask("PUT", f"{user.path}/preferences", {})) == (409, "userId")
    assert fault(api.ask("POST", "/v1/notifications", user.request())) == (404, "userId")

    assert fault(api.ask("PUT", user.path, {"updatedAt": "2020-01-01T00:00:00Z"})) == (
        409,
        "userId",
    )
    again = api.put(user.path, {"locale": "fr"})
    assert (again["email"], again["phone"], again["devices"]) == (None, None, [])
    send(api, user.request("receipt", channels=["inbox"]))
    assert len(api.get(f"{user.path}/inbox")["items"]) == 1


@pytest.mark.parametrize("name", ["{6B29-CA47}", "auth0|a/b", "a+b c@d.e", "50%2F", "Zoë?#"])
def test_any_id_works_in_a_path(site, name):
    path = f"/v1/users/{quote(name, safe='')}"
    for api in site.apis:
        assert api.put(path, {"locale": "en"})["userId"] == name
        token = api.post(f"{path}/token")["token"]
        assert api.using(token).get(f"{path}/inbox")["unread"] == 0


def test_a_users_token_draws_a_settings_page_and_its_changes_are_recorded(site, api, user):
    def offers():
        view = own.get(f"{user.path}/preferences/effective")
        return next(each for each in view["categories"] if each["id"] == "offers")

    own = api.using(api.post(f"{user.path}/token")["token"])
    assert offers()["channels"]["email"]
    choice = {"categories": {"offers": {"email": False, "digest": "daily"}}}
    assert own.put(f"{user.path}/preferences", choice)["categories"] == choice["categories"]
    assert (offers()["channels"]["email"], offers()["digest"]) == (False, "daily")
    reset = {"categories": {"offers": None}, "source": "support"}
    api.using(KEYS["users"]).put(f"{user.path}/preferences", reset)
    record = api.get(f"{user.path}/consent")["items"]
    assert [(e["change"], e["via"], e["caller"], e["source"]) for e in record] == [
        ("reset", "http", "users", "support"),
        ("opt_out", "user_token", None, None),
    ]
    assert own.ask("GET", f"{user.path}/consent").status == 403
    assert fault(own.ask("PUT", f"{user.path}/preferences", {"data": {"a": 1}})) == (400, "data")


def test_endpoints_are_listed_without_their_secrets_and_closed_to_a_users_token(api, user):
    path = f"{user.path}/endpoints"
    hook = {"channel": "webhook", "url": "https://example.com/in?key=PRIVATE", "secret": "PRIVATE"}
    (shown,) = api.post(path, hook)["endpoints"]
    assert shown["url"] == "https://example.com/in?***" and "PRIVATE" not in str(api.get(path))
    own = api.using(api.post(f"{user.path}/token")["token"])
    assert {own.ask(method, path, hook).status for method in ("GET", "POST", "DELETE")} == {403}
    assert fault(api.ask("POST", path, hook | {"provider": "nobody"})) == (400, "provider")
    assert fault(api.ask("DELETE", path, hook | {"secret": None})) == (400, "channel")
    assert api.get(path)["endpoints"] == []  # The removal applies all the same.
    api.post(path, hook)
    api.delete(f"{path}/{shown['id']}")
    assert api.get(path) == {"endpoints": []}
