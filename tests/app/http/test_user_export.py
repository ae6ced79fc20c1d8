"""One person's export, and suppressing an address."""

import json
import time

import pytest

from tests.app.http.site import fault, reaches, send


def test_an_export_has_all_of_one_person_and_no_secret(site):
    api, user, other = site.away, site.user(), site.user()
    api.put(user.path, {"data": {"first_name": "Ana"}})
    api.put(f"{user.path}/preferences", {"categories": {"offers": {"sms": False}}})
    endpoint = {"channel": "webhook", "url": "https://hooks.example/hush", "secret": "hush"}
    api.post(f"{user.path}/endpoints", endpoint)
    api.ask("PUT", f"/v1/audiences/fans/members/{user.id}")
    later = {"scheduleAt": time.time() + 3600}
    reaches(api, sent := send(api, user.request("receipt", channels=["inbox"])), "delivered")
    waiting = [send(api, user.request(name, **later)) for name in ("receipt", "otp")]
    send(api, other.request("receipt", **later))
    api.put(f"/v1/suppressions/{user.phone}", {"reason": "stop"})

    export = api.get(f"{user.path}/export")
    assert (export["email"], export["data"]) == (user.email, {"first_name": "Ana"})
    assert export["categories"] == {"offers": {"sms": False}}
    assert export["audiences"] == ["fans"]
    assert [each["change"] for each in export["consentHistory"]] == ["opt_out", "stop"]
    assert export["suppressed"] == {"sms": "stop"}
    assert [each["url"] for each in export["endpoints"]] == ["https://hooks.example/***"]
    assert [row["notification_id"] for row in export["inbox"]] == [sent]
    assert {each["id"] for each in export["waiting"]} == set(waiting)
    assert {each["notificationId"] for each in export["history"]} == {
        *waiting,
        sent,
    }
    assert [each["against"] for each in export["counted"]] == ["template:otp"]
    text = json.dumps(export)
    assert "A-1" in text and not any(each in text for each in ("314159", "hush", other.id))

    api.delete(user.path)
    assert fault(api.ask("GET", f"{user.path}/export")) == (404, "userId")


@pytest.mark.parametrize(
    ("address", "body", "field"),
    [
        ("12025550100", {"reason": "stop"}, "address"),
        ("nobody@example.com", {"reason": "usable"}, "reason"),
        ("nobody@example.com", {}, "reason"),
    ],
)
def test_a_bad_suppression_is_refused(site, address, body, field):
    assert fault(site.away.ask("PUT", f"/v1/suppressions/{address}", body)) == (400, field)


def test_a_code_past_its_limit_is_told_when_to_come_back(site):
    user = site.user()
    replies = [site.away.ask("POST", "/v1/notifications", user.request()) for _ in range(6)]
    assert [each.status for each in replies] == [202] * 5 + [429]
    assert 3000 < int(replies[-1].headers["Retry-After"]) <= 3600
