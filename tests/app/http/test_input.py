"""Bodies as real clients send them."""

import pytest
from aiohttp.test_utils import make_mocked_request

from agents.controls import Controls
from agents.users import tokens
from app.http.auth import Keys
from app.http.problems import problem_for
from schemas.errors import Unavailable
from tests.app.http.site import fault


@pytest.mark.parametrize("key", ["schedule_at", "sendAt", "dryRun"])
def test_an_unknown_field_of_a_request_is_refused(api, user, key):
    bad = user.request(**{key: "2030-01-01T00:00:00Z"})
    assert fault(api.ask("POST", "/v1/notifications", bad)) == (400, key)
    items = api.post("/v1/notifications/batch", [bad, user.request()])["items"]
    assert [item["status"] for item in items] == ["rejected", "queued"]
    wrapped = {"notifications": [user.request()], key: True}
    assert key in api.ask("POST", "/v1/notifications/batch", wrapped).body["detail"]


@pytest.mark.parametrize(
    ("route", "body", "field", "hint"),
    [
        ("", {"categories": {"marketing": False}}, "categories", "/preferences"),
        ("", {"emailAddress": "a@example.com"}, "emailAddress", "mean email?"),
        ("", {"type": "erase"}, "type", "URL"),
        ("", {"userId": "other"}, "userId", "URL"),
        ("/preferences", {"category": {"marketing": False}}, "category", "mean categories?"),
        ("/preferences", {"email": "a@example.com"}, "email", "channels, categories"),
        ("/preferences", {"clear": ["email"]}, "clear", "quietHours"),
        ("/preferences", {"quietHours": {"zone": "UTC"}}, "quietHours.zone", "start, end, tz"),
    ],
)
def test_an_unknown_field_of_a_user_is_refused(site, user, route, body, field, hint):
    reply = site.home.ask("PUT", user.path + route, body)
    assert fault(reply) == (400, field)
    assert hint in reply.body["detail"]


def test_a_kafka_record_or_a_reply_can_be_put(site, user):
    api, profile = site.home, site.home.get(user.path)
    assert api.put(user.path, profile) == api.put(user.path, []) == profile
    record = {"type": "profile", "userId": user.id, "clear": ["phone"]}
    assert api.put(user.path, record) == profile | {"phone": None}
    assert api.put(f"{user.path}/preferences", {"categories": []})["categories"] == {}


def test_half_a_character_loses_no_item_of_a_batch(api, user):
    cut = user.request("receipt", channels=["inbox"], variables={"order": "A\ud83d", "total": 1})
    items = api.post("/v1/notifications/batch", [cut, user.request()])["items"]
    assert [item["status"] for item in items] == ["queued", "queued"]
    assert "A\ufffd" in str(api.get(f"{user.path}/inbox")["items"])
    likes = [user.like("Ben", entity_preview="Sunrise \ud83d"), user.like("Cy")]
    assert len(api.post("/v1/events/engagement", likes)) == 2


def test_a_token_is_not_refused_before_the_worker_has_read_the_secret():
    token = tokens.issue(b"secret", "user", "ana")
    request = make_mocked_request("GET", "/", {"Authorization": f"Bearer {token}"})
    keys = Keys({}, controls := Controls(), open_to_this_machine=False)
    with pytest.raises(Unavailable) as raised:
        keys.authorise(request, ["users"], "ana")
    assert problem_for(raised.value).status == 503
    controls.apply(b"secret/1", b"secret")
    assert not keys.authorise(request, ["users"], "ana").scopes
