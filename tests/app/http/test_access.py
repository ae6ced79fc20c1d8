import re
import time
from typing import get_args

from agents.users import tokens
from app.http.api import all_routes
from app.http.peers import FORWARDED
from app.settings import load_settings
from schemas.inbox import Action
from tests.app.http.site import KEYS, SCOPES, SECRET, fault, send, stream

# Any other route must ask for a key, and must say so here if a scope below `admin` opens it.
OPEN = {
    "/",  # Like the dashboard's other pages, it checks for itself.
    "/healthz",
    "/readyz",
    "/metrics",
    "/openapi.json",
    "/components.js",
    "/unsubscribe/{token}",
    "/v1/webhooks/{provider}",
}
WRITES = {
    "send": {
        "POST /v1/events/engagement",
        "POST /v1/notifications",
        "POST /v1/notifications/batch",
        "DELETE /v1/notifications/{id}",
    },
    "users": {
        "PUT /v1/audiences/{audience}/members/{userId}",
        "DELETE /v1/audiences/{audience}/members/{userId}",
        "PUT /v1/suppressions/{address}",
        "PUT /v1/users/{userId}",
        "DELETE /v1/users/{userId}",
        "PUT /v1/users/{userId}/preferences",
        "POST /v1/users/{userId}/devices",
        "DELETE /v1/users/{userId}/devices/{token}",
        "POST /v1/users/{userId}/endpoints",
        "DELETE /v1/users/{userId}/endpoints",
        "DELETE /v1/users/{userId}/endpoints/{endpointId}",
        "POST /v1/users/{userId}/token",
        *(f"POST /v1/users/{{userId}}/inbox/{action}" for action in get_args(Action)),
    },
    "read": {"POST /v1/controls/refresh"},
}
FOR_USERS = re.compile(r"/v1/users/\{userId\}/(inbox|preferences|devices)")


def operations(api):
    """Each route's method and path, and the scopes that open it, with `user` for a user's token."""
    for path, methods in api.get("/openapi.json")["paths"].items():
        for method, operation in methods.items():
            scopes = {each.get("key", ["user"])[0] for each in operation["security"]}
            yield method.upper(), path, scopes


def status(api, method, path, user_id, headers=None):
    """Reads no body, so that a stream ends too."""
    target = re.sub(r"\{\w+\}", "x", path.replace("{userId}", user_id))
    key = {"Authorization": f"Bearer {api.key}"} if api.key else {}
    with stream(api, target, key | (headers or {}), method) as (response, _):
        return response.status


def test_routes_declare_no_more_access_than_is_meant(site):
    declared = list(operations(site.home))
    assert {path for _, path, scopes in declared if not scopes} <= OPEN
    for scope, writes in WRITES.items():
        assert {f"{m} {p}" for m, p, scopes in declared if scope in scopes and m != "GET"} == writes
    for _, path, scopes in declared:
        assert ("user" in scopes) == bool(FOR_USERS.match(path)), path


def test_every_route_checks_its_scope(site, api):
    for method, path, scopes in operations(api):
        if not scopes:
            continue
        user_id, stranger = site.user_id(), site.user_id()
        keys = {scope: KEYS[scope] for scope in SCOPES} | {
            "user": api.post(f"/v1/users/{user_id}/token")["token"],
            "stranger": api.post(f"/v1/users/{stranger}/token")["token"],
        }
        for headers in ({}, {FORWARDED: "1", "X-Forwarded-For": "127.0.0.1"}):
            for key in (None, "wrong", "a.b.c"):
                assert status(api.using(key), method, path, user_id, headers) == 401, (method, path)
            for name, key in keys.items():
                if name not in scopes:
                    got = status(api.using(key), method, path, user_id, headers)
                    assert got == 403, (method, path, name)
        for key in (api.key, *(keys[name] for name in scopes & keys.keys())):
            assert status(api.using(key), method, path, user_id) in (200, 202, 204, 400, 404), path


def test_the_dashboard_needs_the_read_scope_too(site, user):
    settings = load_settings(site.workers[0].config, {})
    documented = {(method, path) for method, path, _ in operations(site.home)}
    pages = {(r.method, r.path) for r in all_routes(settings, local=False) if "/v1/" not in r.path}
    pages = {(method, path.replace(":.+", "")) for method, path in pages}
    pages -= documented | {("GET", "/dashboard/static/{name}"), ("DELETE", "/dashboard/session")}
    token = site.home.post(f"{user.path}/token")["token"]
    for method, path in [("GET", "/"), *pages]:
        for key in (None, token, KEYS["send"], KEYS["users"]):
            assert status(site.home.using(key), method, path, user.id) in (401, 403), path


def test_with_no_callers_a_worker_takes_no_key(deploy):
    api = deploy(callers=None, delivery={"enabled": False}).worker().api
    assert status(api, "GET", "/metrics", "") == 200
    guarded = [(method, path) for method, path, scopes in operations(api) if scopes]
    for each in (api, api.using(None)):
        assert {status(each, method, path, "ana") for method, path in guarded} == {401}
    assert status(api, "POST", "/v1/notifications", "") == 404


def test_nothing_is_served_beyond_the_document(site):
    for path in ("/router/", "/table/", "/graph/", "/performance/", "/assignment/", "/a%0Ab"):
        assert fault(site.home.using(None).ask("GET", path)) == (404, None)
    wrong = site.home.ask("PATCH", "/v1/users/ana")
    assert (fault(wrong), wrong.headers["Allow"]) == ((405, None), "DELETE, GET, HEAD, PUT")
    assert site.home.ask("PUT", "/v1/notifications/batch").headers["Allow"] == "POST"


def test_a_token_cannot_be_altered_or_made_up(api, user):
    token = api.post("/v1/users/someone-else/token")["token"]
    forged = tokens.issue(b"another secret", "user", user.id)
    for bad in (
        forged,
        f"{forged.rpartition('.')[0]}.{token.rpartition('.')[2]}",
        tokens.issue(SECRET.encode(), "user", user.id, expires_ms=1),
    ):
        assert api.using(bad).ask("GET", f"{user.path}/inbox").status == 401


def test_a_token_changes_only_what_its_route_is_for(site, api, user):
    other, own = site.user(), api.using(api.post(f"{user.path}/token")["token"])
    smuggled = {"userId": other.id, "type": "erase", "email": "x@example.com", "clear": ["phone"]}
    before = [api.get(each.path) for each in (user, other)]
    for name, value in smuggled.items():
        assert own.ask("PUT", f"{user.path}/preferences", {name: value}).status == 400
    own.post(f"{user.path}/devices", smuggled | {"platform": "ios", "token": user.id})
    own.delete(f"{user.path}/devices/{user.id}")
    assert [api.get(each.path) for each in (user, other)] == before
    assert api.get(f"{other.path}/preferences")["channels"] == {}

    theirs = send(api, other.request("receipt", channels=["inbox"]))
    own.post(f"{user.path}/inbox/read", {"ids": [theirs]})
    assert api.get(f"{other.path}/inbox")["unread"] == 1


def test_a_key_is_never_taken_from_a_url(api, user):
    assert api.using(None).ask("GET", f"{user.path}/inbox/stream?token={api.key}").status == 401


def test_a_sender_sees_only_its_own_notifications(api, user):
    sender, rival = api.using(KEYS["send"]), api.using(KEYS["rival"])
    request = user.request(caller="rival", scheduleAt=time.time() + 3600)
    path = f"/v1/notifications/{send(sender, request)}"
    assert sender.get(path)["caller"] == api.using(KEYS["read"]).get(path)["caller"] == "send"
    for method, target in [("GET", path), ("GET", f"{path}/events"), ("DELETE", path)]:
        assert rival.ask(method, target).status == 404
    assert send(rival, request) not in path
    (item,) = rival.post("/v1/notifications/batch", [request | {"caller": "send"}])["items"]
    assert item["notificationId"] not in path
    assert sender.delete(path)["status"] == "cancelled"


def test_a_forged_forwarding_header_cannot_make_a_worker_act_as_owner(site, user):
    assert site.away.ask("PUT", user.path, {"locale": "de"}, {FORWARDED: "1"}).status == 503
    assert site.away.get(user.path)["locale"] is None


def test_a_cookie_that_was_signed_out_is_refused_by_every_worker(site):
    def sign_in():
        reply = site.home.using(KEYS["read"]).ask("POST", "/dashboard/session")
        return {"Cookie": reply.headers["Set-Cookie"].partition(";")[0]}

    def statuses(cookie):
        return [api.using(None).ask("GET", "/", headers=cookie).status for api in site.apis]

    copied, other = sign_in(), sign_in()
    assert statuses(copied) == [200, 200]
    assert site.away.using(None).ask("DELETE", "/dashboard/session", headers=copied).status == 204
    assert (statuses(copied), statuses(other)) == ([401, 401], [200, 200])
