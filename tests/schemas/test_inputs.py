import json

import msgspec
import pytest

from schemas import wire
from schemas.errors import Invalid
from schemas.requests import decode_request, decode_requests
from tests.support.inputs import REQUEST, event, request, update


def encoded(**fields):
    return json.dumps(REQUEST | fields).encode()


@pytest.mark.parametrize(
    ("read", "fields", "field", "meant"),
    [
        (request, {"schedule_at": 2e9}, "schedule_at", "scheduleAt"),
        (request, {"scheduleAt": None, "SCHEDULE-AT": 2e9}, "SCHEDULE-AT", "scheduleAt"),
        (request, {"send_at": 2e9}, "send_at", "scheduleAt"),
        (request, {"campaignID": "c"}, "campaignID", "campaignId"),
        (request, {"to": {"Email": "a@example.com"}}, "to.Email", "email"),
        (event, {"actorName": "Ben"}, "actorName", "actor_name"),
        (event, {"Action": "remove"}, "Action", "action"),
        (update, {"timeZone": "UTC"}, "timeZone", "timezone"),
    ],
)
def test_another_spelling_of_a_field_is_refused(read, fields, field, meant):
    with pytest.raises(Invalid, match=f"^{field}: is not a field; did you mean {meant}"):
        read(**fields)


def test_a_key_that_loses_nothing_is_ignored():
    assert request(user_id="u", schedule_at=None, to={"name": "Ana"}) == request(to={})
    assert event(**{"@timestamp": "today", "_data": 1}) == event()


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("shceduleAt", "shceduleAt: is not a field; did you mean scheduleAt"),
        ("ttl", "ttl: is not a field; did you mean ttlSeconds"),
        ("dryRun", "dryRun: is not a field; the fields are idempotencyKey, "),
        ("ana@example.com", "one of the keys is not a field; the fields are "),
    ],
)
def test_http_refuses_any_unknown_key(key, message):
    assert decode_request(encoded(**{key: 1})) == request()
    with pytest.raises(Invalid, match=f"^{message}"):
        decode_request(encoded(**{key: 1}), refuse_unknown=True)


def test_a_producers_extra_fields_are_soon_decoded_natively_and_never_kept(monkeypatch):
    plain, raw = request(), encoded(appVersion="1.2", region={"secret": 1})
    decode_requests([encoded(**{f"junk{number}": 1, '"': 1}) for number in range(20_000)])
    decode_requests([raw] * 200)
    with pytest.raises(Invalid, match=r"^schedule_at"):
        decode_request(raw[:-1] + b', "schedule_at": 2e9}')
    monkeypatch.delattr(wire, "parse_json")
    assert decode_requests([raw, encoded()]) == [plain, plain]
    assert b"secret" not in msgspec.json.encode(decode_request(raw))
