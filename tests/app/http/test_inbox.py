from contextlib import ExitStack

from app.http.inbox import MAX_STREAMS_PER_USER
from tests.app.http.site import ORIGIN, fault, send, stream
from tests.support.deployment import until


def receipt(api, user, order):
    variables = {"order": order, "total": 1}
    return send(api, user.request("receipt", channels=["inbox"], variables=variables))


def counts(unread, unseen=None):
    return {"unread": unread, "unseen": unread if unseen is None else unseen}


def stream_path(api, user, query=""):
    return f"{user.path}/inbox/stream?token={api.post(f'{user.path}/token{query}')['token']}"


def test_rows_are_paged_and_marked_as_read(api, user):
    ids = [receipt(api, user, f"A-{number}") for number in range(3)]
    own = api.using(api.post(f"{user.path}/token")["token"])
    first = own.get(f"{user.path}/inbox?limit=2")
    second = own.get(f"{user.path}/inbox?limit=2&cursor={first['next']}")
    assert [row["notification_id"] for row in first["items"] + second["items"]] == ids[::-1]
    assert (first["unread"], second["next"]) == (3, None)

    assert own.post(f"{user.path}/inbox/read", {"ids": [ids[1], "unknown"]}) == counts(2)
    assert [row["read"] for row in own.get(f"{user.path}/inbox")["items"]] == [False, True, False]
    assert own.post(f"{user.path}/inbox/read", {"all": True}) == counts(0)
    assert fault(own.ask("POST", f"{user.path}/inbox/read", {"ids": "all"})) == (400, "ids")


def test_states_are_set_and_filtered_by(api, user):
    ids = [receipt(api, user, f"A-{number}") for number in range(4)]
    own, path = api.using(api.post(f"{user.path}/token")["token"]), f"{user.path}/inbox"

    def listed(query):
        return [row["notification_id"] for row in own.get(f"{path}?{query}")["items"]]

    assert own.post(f"{path}/seen", {"all": True}) == counts(4, 0)
    assert own.post(f"{path}/archive", {"ids": ids[:2]}) == counts(2, 0)
    assert own.post(f"{path}/unarchive", {"ids": ids[1:2]}) == counts(2, 0)
    assert (listed("archived=true"), listed("read=true")) == (ids[:1], ids[1:2])
    assert own.post(f"{path}/unread", {"ids": ids[:1]}) == counts(3, 0)
    cursor = own.get(f"{path}?read=false&limit=2")["next"]
    assert listed(f"read=false&cursor={cursor}&category=&brand=&archived=") == ids[:1]
    assert listed("category=other") == []
    assert len(listed("category=ORDERS")) == 4
    assert fault(own.ask("GET", f"{path}?read=maybe")) == (400, "read")
    assert api.get(f"/v1/notifications/{ids[0]}")["status"] == "read"


def test_a_row_is_marked_as_read_by_its_collapse_key(api, user):
    api.post("/v1/events/engagement", user.like("Ana"))
    (row,) = until(lambda: api.get(f"{user.path}/inbox")["items"])
    body = {"collapse_keys": [row["collapse_key"]]}
    assert api.post(f"{user.path}/inbox/read", body) == counts(0)


def test_the_stream_tells_of_each_change(api, user):
    with stream(api, stream_path(api, user), {"Origin": ORIGIN}) as (response, events):
        assert response.headers["Content-Type"] == "text/event-stream"
        assert response.headers.get_all("Access-Control-Allow-Origin") == [ORIGIN]
        assert next(events) == ("unread", counts(0))

        api.post("/v1/events/engagement", user.like("Ana"))
        kind, row = next(events)
        assert (kind, row["rendered_text"]) == ("upsert", "Ana liked your post")
        assert next(events) == ("unread", counts(1))

        api.post("/v1/events/engagement", user.like("Ana", action="delete_entity"))
        kind, removed = next(events)
        assert (kind, removed["notification_id"]) == ("remove", row["notification_id"])
        assert next(events) == ("unread", counts(0))

        api.delete(user.path)
        assert list(events) == []


def test_the_stream_ends_with_its_token(site, user):
    path = stream_path(site.away, user, "?ttlSeconds=5")  # It must last until the stream opens.
    with stream(site.away, path) as (_, events):
        assert [kind for kind, _ in events] == ["unread"]
    assert site.away.using(None).ask("GET", path).status == 401


def test_streams_are_limited_and_closed_ones_do_not_count(api, user):
    path = stream_path(api, user)

    def status():
        with stream(api, path) as (response, _):
            return response.status

    with ExitStack() as opened:
        for _ in range(MAX_STREAMS_PER_USER):
            assert opened.enter_context(stream(api, path))[0].status == 200
        assert status() == 429
    until(lambda: status() == 200, 8)


def test_only_listed_sites_may_call_from_a_browser(api, user):
    def allowed(method, path, origin):
        reply = api.using(None).ask(method, path, None, {"Origin": origin})
        return reply.status, reply.headers["Access-Control-Allow-Origin"]

    for path in ("inbox", "inbox/read", "preferences", "devices", "devices/abc"):
        assert allowed("OPTIONS", f"{user.path}/{path}", ORIGIN) == (204, ORIGIN)
    assert allowed("GET", f"{user.path}/inbox", ORIGIN) == (401, ORIGIN)
    assert allowed("OPTIONS", f"{user.path}/inbox", f"{ORIGIN}.example.net") == (204, None)
    assert allowed("OPTIONS", "/v1/notifications", ORIGIN) == (405, None)
    assert allowed("GET", user.path, ORIGIN) == (401, None)


def test_a_relayed_stream_does_not_hold_up_a_shutdown(deploy):
    leaving, _ = deploy().pair()
    with ExitStack() as opened:
        key = {"Authorization": f"Bearer {leaving.api.key}"}
        for number in range(12):
            path = f"/v1/users/{number}/inbox/stream"
            assert opened.enter_context(stream(leaving.api, path, key))[0].status == 200
        leaving.process.terminate()
        assert leaving.process.wait(20) == 0
