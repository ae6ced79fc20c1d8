"""Input past a limit is refused, by workers that cannot take much more memory or time."""

import gzip
import json
import resource
import socket
import subprocess
import sys
import zlib
from contextlib import suppress
from functools import cache
from http.client import IncompleteRead

import psutil
import pytest

from app.http.routes import MAX_BATCH_ITEMS, MAX_BODY_BYTES, MAX_OPEN_BODY_BYTES
from tests.app.http.site import KEYS, SECRET, fault, reaches, send, stream
from tests.support.deployment import ADMIN_KEY, BELFRY
from tests.support.traffic import template

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="Only Linux caps a running process"),
    pytest.mark.timeout(30, func_only=True),
]

SPARE_BYTES = 400 << 20
EVENTS, BATCH = "/v1/events/engagement", "/v1/notifications/batch"
GZIP = {"Content-Encoding": "gzip"}
AUTHORISED = {"Authorization": f"Bearer {ADMIN_KEY}"}
KEY = f"Host: belfry\r\nAuthorization: Bearer {ADMIN_KEY}\r\n"


@pytest.fixture(autouse=True)
def _capped(site):
    processes = [psutil.Process(worker.process.pid) for worker in site.workers]
    _, most = processes[0].rlimit(psutil.RLIMIT_DATA)
    for process in processes:
        process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + SPARE_BYTES, most))
    yield
    for process in processes:
        process.rlimit(psutil.RLIMIT_DATA, (most, most))
    assert all(worker.wait_until_ready() for worker in site.workers)


@cache
def bomb(start=b""):
    """A gigabyte in about a megabyte. After a full flush, a block can be repeated as it is."""
    packer = zlib.compressobj(9, wbits=31)
    head = packer.compress(start) + packer.flush(zlib.Z_FULL_FLUSH)
    return head + (packer.compress(b"a" * (1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH)) * 1024


def raw(api, text, *more):
    """The status that bytes get, or None if the worker just hangs up."""
    with socket.create_connection(("127.0.0.1", api.port), 20) as connection:
        with suppress(ConnectionError):
            for part in (text.encode("latin-1"), *more):
                connection.sendall(part)
        line = connection.recv(100)
    return int(line.split()[1]) if line else None


def bodies_taken(api, user):
    for path, methods in api.get("/openapi.json")["paths"].items():
        for method, operation in methods.items():
            if "requestBody" in operation:
                yield method.upper(), path.format(userId=user.id, id="x", address="a@example.com")


def test_a_huge_body_is_refused_before_it_is_sent(site):
    assert raw(site.home, f"POST {EVENTS} HTTP/1.1\r\n{KEY}Content-Length: {10**12}\r\n\r\n") == 413
    assert fault(site.home.ask("POST", EVENTS, b" " * (MAX_BODY_BYTES + 1))) == (413, None)


def test_a_body_of_no_stated_length_is_cut_off(site):
    chunk = b"100000\r\n" + b" " * (1 << 20) + b"\r\n"
    head = f"POST {EVENTS} HTTP/1.1\r\n{KEY}Transfer-Encoding: chunked\r\n\r\n"
    assert raw(site.home, head, *[chunk] * 600) == 413


def test_less_is_taken_without_a_key(site):
    body = b" " * (MAX_OPEN_BODY_BYTES + 1)
    assert site.home.using(None).ask("POST", "/v1/webhooks/ses", body).status == 413


@pytest.mark.parametrize("path", [EVENTS, BATCH])
def test_a_batch_has_a_limit(site, path):
    for items in (MAX_BATCH_ITEMS + 1, MAX_BODY_BYTES // 2 - 1):
        reply = site.home.ask("POST", path, b"[" + b"0," * (items - 1) + b"0]")
        assert reply.status == 400 and "10000" in reply.body["detail"]


def test_one_message_has_a_limit(site, user):
    big = "x" * 200_000
    for method, path, body in [
        ("POST", EVENTS, user.like("Ana", entity_preview=big)),
        ("POST", "/v1/notifications", user.request(variables={"code": big, "minutes": 1})),
        ("PUT", user.path, {"email": big}),
    ]:
        reply = site.away.ask(method, path, body)
        assert reply.status == 400 and "over the limit" in reply.body["detail"]


def test_each_small_limit_is_where_the_docs_put_it(site, user):
    def categories(number):
        return {"categories": dict.fromkeys(map(str, range(number)), True)}

    submit, path = "/v1/notifications", user.path
    for most, call in [
        (256, lambda n: ("POST", submit, user.request(idempotencyKey="k" * n))),
        (366 * 86_400, lambda n: ("POST", submit, user.request(ttlSeconds=n))),
        (1024, lambda n: ("POST", EVENTS, user.like("Ana", actor_name="a" * n))),
        (4096, lambda n: ("POST", f"{path}/devices", {"platform": "ios", "token": "t" * n})),
        (4096, lambda n: ("GET", f"/v1/addresses/{'t' * n}")),
        (500, lambda n: ("PUT", f"{path}/preferences", categories(n))),
        (30 * 86_400, lambda n: ("POST", f"{path}/token?ttlSeconds={n}")),
        (500, lambda n: ("GET", f"{path}/notifications?limit={n}")),
        (200, lambda n: ("GET", f"{path}/inbox?limit={n}")),
        (1000, lambda n: ("POST", f"{path}/inbox/read", {"ids": ["a"] * n})),
    ]:
        within, past = (site.away.ask(*call(n)).status for n in (most, most + 1))
        assert within < 300 and past == 400, call(1)


def test_a_user_s_categories_have_a_limit(site, user):
    def add(numbers):
        categories = dict.fromkeys(map(str, numbers), True)
        return site.away.ask("PUT", f"{user.path}/preferences", {"categories": categories})

    assert [add(range(500)).status, add(range(500, 1000)).status] == [200, 200]
    assert fault(add([1000])) == (400, "categories")
    assert len(site.away.get(f"{user.path}/preferences")["categories"]) == 1000


def test_the_request_line_and_the_headers_have_limits(site):
    def status(query=0, header=0, headers=0):
        more = "".join(f"X-{number}: a\r\n" for number in range(headers))
        head = f"GET /healthz?{'q' * query} HTTP/1.1\r\n{KEY}X: {'h' * header}\r\n{more}\r\n"
        return raw(site.home, head)

    assert [status(query=16_000), status(header=8100), status(headers=120)] == [200] * 3
    assert [status(query=16_400), status(header=8200), status(headers=130)] == [400] * 3


def test_a_template_has_a_limit(site):
    content = {"en": {"sms": {"body": "a" * 512 * 1024}}}
    reply = site.home.ask("PUT", "/v1/templates/huge", template("marketing", locales=content))
    assert reply.status == 400 and "over the limit of 524,288" in reply.body["detail"]


def test_a_stream_that_is_not_read_is_ended(site, user):
    content = {"en": {"inbox": {"body": "{{ text }}"}}}
    site.home.put(
        "/v1/templates/row", template("transactional", channels=["inbox"], locales=content)
    )
    with stream(site.home, f"{user.path}/inbox/stream", AUTHORISED) as (response, _):
        for _ in range(6):  # Enough to fill the socket's buffers, and then the queue.
            text = {"text": "a" * 8000}
            site.home.post(BATCH, [user.request("row", variables=text) for _ in range(500)])
        heard = 0
        with suppress(ConnectionError, IncompleteRead):
            for line in response:
                heard += line == b"event: upsert\n"
    assert 0 < heard < 3000
    assert len(site.home.get(f"{user.path}/inbox?limit=200")["items"]) == 200


@pytest.mark.parametrize("depth", [40, *range(940, 1000, 10), 20_000])
def test_deep_json_is_refused_by_every_route(site, user, depth):
    document = user.request() | user.like("Ana") | {"platform": "ios", "token": "t"}
    document |= {
        name: {"a": "DEEP"} for name in ("variables", "data", "channels", "ids", "locales")
    }
    body = json.dumps(document).replace('"DEEP"', "[" * depth + "]" * depth).encode()
    for method, path in bodies_taken(site.away, user):
        assert site.away.ask(method, path, body).status == 400, path


def test_gzip_is_read_but_only_so_far(api, user):
    body = gzip.compress(json.dumps(user.request()).encode())
    assert api.ask("POST", "/v1/notifications", body, GZIP).status == 202
    assert api.ask("POST", "/v1/notifications", body[:-9], GZIP).status == 400
    assert api.ask("POST", "/v1/notifications", b"{}", GZIP).status == 400
    assert api.ask("POST", "/v1/notifications", body, {"Content-Encoding": "br"}).status == 415
    assert api.ask("POST", EVENTS, bomb(), GZIP).status == 413
    assert api.using(None).ask("POST", EVENTS, bomb(), GZIP).status == 401


def test_a_file_that_expands_enormously_is_refused(tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (SPARE_BYTES, SPARE_BYTES))

    (file := tmp_path / "users.csv.gz").write_bytes(bomb(b"user_id,email\n"))
    command = [BELFRY, "publish", "users", file, "--dry-run"]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap)
    assert done.returncode == 1 and "16,000,000" in done.stderr, done.stderr[-500:]


def test_a_template_that_loops_for_ever_fails_alone(site, user):
    loops = "{% for a in l %}" * 6 + "{{ a }}" + "{% endfor %}" * 6
    template = {"category": "loops", "priority": "transactional", "channels": ["sms"]}
    template |= {"variables": {"l": "list"}, "locales": {"en": {"sms": {"body": loops}}}}
    site.home.put("/v1/templates/loops", template)
    looping = send(site.home, user.request("loops", variables={"l": list(range(1000))}))
    assert reaches(site.home, looping, "failed")["reason"] == "render_failed"
    reaches(site.home, send(site.home, user.request()), "sent")


@pytest.mark.timeout(150, func_only=True)
def test_a_slow_client_is_cut_off_and_holds_nobody_up(deploy):
    impatient = {"idle_timeout": "4s", "body_timeout": "4s"}
    api = deploy(http=impatient, delivery={"enabled": False}).worker().api
    starts = [
        "",
        f"POST {EVENTS} HTTP/1.1\r\nHo",
        f"POST {EVENTS} HTTP/1.1\r\n{KEY}Content-Length: 999\r\n\r\n",
    ]
    clients = [socket.create_connection(("127.0.0.1", api.port), 0.2) for _ in starts]
    replies = {}
    for client, start in zip(clients, starts, strict=True):
        client.sendall(start.encode())
    while len(replies) < len(clients):
        assert api.ask("GET", "/healthz").status == 200
        for index in set(range(len(clients))) - replies.keys():
            try:
                clients[index].sendall(b"s" * bool(index))  # Trickling must not buy more time.
                replies[index] = clients[index].recv(12)
            except TimeoutError:
                pass
            except ConnectionError:
                replies[index] = b""
    for client in clients:
        client.close()
    assert replies == {0: b"", 1: b"", 2: b"HTTP/1.1 408"}


def test_odd_requests_are_answered_and_leave_no_secret_in_the_logs(site, user):
    token = site.home.post(f"{user.path}/token")["token"]
    stream = f"GET {user.path}/inbox/stream?token={token}"
    for api in site.apis:
        for request, expected in [
            (f"{stream} HTTP/9\r\n\r\n", 400),
            (f"{stream}&{'a' * 20_000} HTTP/1.1\r\n\r\n", 400),
            (f"GET / HTTP/1.1\r\nAuthorization: Bearer {ADMIN_KEY}\0\r\n\r\n", 400),
            (f"GET / HTTP/1.1\r\nAuthorization: Bearer {ADMIN_KEY}{' a' * 5000}\r\n\r\n", 400),
            (f"GET /v1/users/\xff HTTP/1.1\r\n{KEY}\r\n", 400),
            (f"GET /v1/users/%ff%00 HTTP/1.1\r\n{KEY}\r\n", 404),
            (f"GET /v1/notifications?idempotencyKey=%ed%a0%80 HTTP/1.1\r\n{KEY}\r\n", 200),
            (f"GET {user.path} HTTP/1.1\r\n{KEY}traceparent: \xff\r\n\r\n", 200),
            (
                f"GET {user.path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer \xff..\xff\r\n\r\n",
                401,
            ),
            (f"GET {api.url}{user.path} HTTP/1.1\r\n{KEY}\r\n", 200),
            (
                f"PUT {user.path} HTTP/1.1\r\n{KEY}Transfer-Encoding: chunked\r\n\r\n{token}!\r\n",
                400,
            ),
            (f"PUT {user.path} HTTP/1.1\r\n{KEY}Content-Length: 5\r\n\r\n\xef\xbb\xbf{{}}", 200),
        ]:
            assert raw(api, request) == expected, request[:100]
    logs = "".join(worker.log for worker in site.workers)
    for secret in (
        token[-20:],
        token[:20],
        ADMIN_KEY,
        SECRET,
        site.twilio.auth_token,
        *KEYS.values(),
    ):
        assert secret not in logs
    assert "Traceback" not in logs
