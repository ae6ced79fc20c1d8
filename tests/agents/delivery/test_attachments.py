import json
import random
from base64 import b64encode, encodebytes

import pytest

from agents.delivery import attachments
from agents.providers.base import RetryLater, Undeliverable
from schemas.errors import Conflict, Invalid
from schemas.requests import decode_request
from schemas.topics import NOTIFICATIONS_TRANSACTIONAL
from tests.support.scenes import Scene, template

PDF = b"%PDF-1.7 confidential " + random.Random(1).randbytes(600_000)
START = b64encode(PDF[:21]).decode()


def attached(content=PDF, **fields):
    return [{"name": "receipt.pdf", "content": b64encode(content).decode()} | fields]


@pytest.fixture
def world():
    world = Scene()
    world.template("receipt", template("email sms"))
    return world


def test_a_file_is_stored_once_through_waits_and_retries(world):
    world.email.fail(RetryLater("451"))
    for when in (None, world.now_ms() + 5000):
        world.send("receipt", attachments=attached(), scheduleAt=when)
    assert world.traces("confidential", START) == {"attachments"}
    assert sum(len(value) for _, _, value in world.stored()) < 1.02 * len(PDF)
    world.advance("1m")
    files = [
        (f.name, f.content_type, f.content) for m in world.email.accepted for f in m.attachments
    ]
    assert files == [("receipt.pdf", "application/pdf", PDF)] * 2
    assert not any(each.attachments for each in world.sms.accepted)
    assert "receipt.pdf" not in json.dumps(world.statuses())


def test_letters_hold_no_content_and_replay_until_it_expires(world):
    world.email.fail(Undeliverable("550"), Undeliverable("550"))
    small = attached(PDF[:300])
    for _ in range(2):
        world.send("receipt", attachments=small)
    early = world.request(userId="new", templateId="receipt", attachments=small)
    invalid = world.request(userId="ana", templateId="receipt", attachments=small, ttlSeconds=-1)
    world.publish(NOTIFICATIONS_TRANSACTIONAL, early, invalid)
    world.advance("2m")
    first, second, refused, unknown_user = world.letters()
    assert START not in json.dumps(world.letters())
    assert refused["payload"] == ""
    world.update("new", email="new@example.com")
    world.replay(first)
    world.replay(unknown_user)
    assert [each.attachments[0].content for each in world.email.accepted] == [PDF[:300]] * 2
    world.expire("attachments")
    world.replay(second)
    assert (len(world.email.accepted), len(world.statuses(reason="attachment_expired"))) == (2, 1)


def test_erasure_takes_only_that_users_files(world):
    world.update("bo", email="bo@example.com")
    world.send("receipt", attachments=attached())
    world.send("receipt", "bo", attachments=attached(b"of bo"))
    world.update("ana", "erase")
    assert (world.traces("confidential"), world.traces("of bo")) == (set(), {"attachments"})


def test_they_are_not_lost_in_a_digest(world):
    world.template("sum", template("email", body="{{ digest.count }}", digest="1m"))
    for content in (b"one", b"two"):
        world.send("sum", attachments=attached(content))
    world.advance("2m")
    assert [each.attachments[0].content for each in world.email.accepted] == [b"one", b"two"]


def test_mail_waits_while_too_many_bytes_are_in_memory(world, monkeypatch):
    monkeypatch.setattr(attachments, "MAX_BYTES_IN_MEMORY", attachments._Files.bytes_in_memory + 1)
    world.send("receipt", attachments=attached())
    second = world.send("receipt", attachments=attached(), channels=["email"])
    assert world.outcome(second) == ("deferred", "attachments_waiting")
    world.email.calls.clear()
    world.email.accepted.clear()
    world.advance("10s")
    assert world.outcome(second)[0] == "sent"


def test_a_key_stands_for_one_file(world):
    first = world.send("receipt", idempotencyKey="1", attachments=attached(b"a"))
    assert world.send("receipt", idempotencyKey="1", attachments=attached(b"a")) == first
    with pytest.raises(Conflict):
        world.send("receipt", idempotencyKey="1", attachments=attached(b"b"))


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"attachments": [{"name": "a", "content": "a*b"}]}, "content: is not base64"),
        ({"attachments": attached(b"")}, "content: is empty"),
        ({"attachments": attached(b"a", name="a\r\nBcc: b")}, "name: must be a file's name"),
        ({"attachments": attached(b"a", name="../a")}, "name: must be a file's name"),
        ({"attachments": attached(b"a", contentType="a/b\r\nc: d")}, "must be a media type"),
        ({"attachments": attached(b"a") * 11}, "attachments"),
        ({"attachments": attached() * 2}, "over the limit of 983,040"),
        ({"attachments": attached(b"a"), "text": "a" * 140_000}, "over the limit of 131,072"),
        ({"attachments": attached(b"a"), "channels": ["sms"]}, "can only go by email"),
        ({"attachments": attached(b"a"), "scheduleAt": "2027-02-01T00:00:00Z"}, "at most 7d"),
    ],
)
def test_bad_input_is_refused(world, fields, problem):
    with pytest.raises(Invalid, match=problem):
        world.send("receipt", **fields)
    assert world.stored("attachments") == []


def test_http_takes_five_mebibytes_even_in_broken_lines():
    def by_http(size):
        files = [{"name": "a", "content": encodebytes(bytes(size)).decode()}]
        request = {"idempotencyKey": "1", "userId": "a", "templateId": "b", "attachments": files}
        return decode_request(json.dumps(request).encode(), refuse_unknown=True)

    assert by_http(5 << 20).attachments[0].content_type == "application/octet-stream"
    with pytest.raises(Invalid, match="attachments: 5,242,881 bytes is over"):
        by_http((5 << 20) + 1)
