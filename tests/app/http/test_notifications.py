import time

import pytest

from tests.app.http.site import KEYS, TEMPLATES, fault, reaches, send
from tests.support.deployment import until

SUBMIT = "/v1/notifications"


def test_a_code_is_queued_sent_and_tracked(site, api, user):
    request = user.request(
        idempotencyKey="order-shipped:order123",
        priority="transactional",
        channels=["sms"],
        scheduleAt=time.time(),
        ttlSeconds=300,
    )
    reply = api.ask("POST", SUBMIT, request)
    notification_id = reply.body["notificationId"]
    assert reply[:2] == (202, {"notificationId": notification_id, "status": "queued"})
    assert [send(each, request) for each in site.apis] == [notification_id] * 2

    (channel,) = reaches(api, notification_id, "sent")["perChannel"]
    (text,) = site.texts_for(user)
    assert text.text == "314159 is your code for 5 minutes."
    assert channel["updatedAt"]
    assert (
        channel.items()
        >= {
            "channel": "sms",
            "status": "sent",
            "providerMessageId": text.message_id,
            "attempts": 1,
            "lastError": None,
        }.items()
    )


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"templateId": "missing"}, (400, "templateId")),
        ({"variables": {"code": "1"}}, (400, "variables.minutes")),
        ({"variables": {"code": "1", "minutes": "five"}}, (400, "variables.minutes")),
        ({"idempotencyKey": None}, (400, "idempotencyKey")),
        ({"priority": "marketing"}, (400, "priority")),
        ({"channels": ["fax"]}, (400, "channels[0]")),
        ({"channels": ["push"]}, (400, "channels")),
        ({"scheduleAt": "tomorrow"}, (400, "scheduleAt")),
        ({"ttlSeconds": 0}, (400, "ttlSeconds")),
        ({"to": {"phone": "07700 900123"}}, (400, "to.phone")),
        ({"userId": "nobody"}, (404, "userId")),
    ],
)
def test_a_refusal_names_the_field(site, user, change, expected):
    for api in site.apis:
        assert fault(api.ask("POST", SUBMIT, user.request(**change))) == expected


def test_a_key_with_another_payload_is_a_conflict(api, user):
    send(api, request := user.request())
    changed = request | {"variables": {"code": "0", "minutes": 1}}
    assert fault(api.ask("POST", SUBMIT, changed)) == (409, "idempotencyKey")


def test_a_caller_over_its_quota_is_told_to_wait(api, user):
    limited, request = (
        api.using(KEYS["limited"]),
        lambda: user.request("receipt", channels=["inbox"]),
    )
    refused = until(lambda: (r := limited.ask("POST", SUBMIT, request())).status != 202 and r)
    assert (fault(refused), refused.headers["Retry-After"]) == ((429, None), "1")
    assert api.using(KEYS["send"]).ask("POST", SUBMIT, request()).status == 202


def test_a_batch_spans_workers_and_judges_each_request(site, api):
    here, there = site.user(site.home), site.user(site.away)
    requests = [here.request(), there.request(), {}, there.request("missing"), here.request()]
    items = api.post(f"{SUBMIT}/batch", requests)["items"]
    assert [each["status"] for each in items] == ["queued"] * 2 + ["rejected"] * 2 + ["queued"]
    assert [each["error"]["field"] for each in items[2:4]] == ["idempotencyKey", "templateId"]
    assert api.post(f"{SUBMIT}/batch", {"notifications": requests})["items"] == items
    for index in (0, 1, 4):
        sent = reaches(api, items[index]["notificationId"], "sent")
        assert sent["idempotencyKey"] == requests[index]["idempotencyKey"]
    assert (len(site.texts_for(here)), len(site.texts_for(there))) == (2, 1)


def test_only_what_has_not_gone_can_be_cancelled(site, api, user):
    later = send(api, user.request(scheduleAt=time.time() + 3600))
    for _ in range(2):
        assert api.delete(f"{SUBMIT}/{later}")["status"] == "cancelled"
    gone = reaches(api, send(api, user.request()), "sent")["notificationId"]
    assert fault(api.ask("DELETE", f"{SUBMIT}/{gone}")) == (409, "id")
    for unknown in ("0" * 26, "nonsense"):
        assert fault(api.ask("DELETE", f"{SUBMIT}/{unknown}")) == (404, "id")
        assert fault(api.ask("GET", f"{SUBMIT}/{unknown}")) == (404, "id")


def test_history_is_paged_and_found_by_key(api, user):
    keys = [f"{user.id} & {number}" for number in range(5)]
    ids = [send(api, user.request("receipt", idempotencyKey=key)) for key in keys]
    pages, cursor = [], ""
    while cursor is not None:
        page = api.get(f"{user.path}/notifications?limit=2&cursor={cursor}")
        pages, cursor = [*pages, [each["notificationId"] for each in page["items"]]], page["next"]
    assert pages == [[ids[4], ids[3]], [ids[2], ids[1]], [ids[0]]]
    for path in (f"{user.path}/notifications", SUBMIT):
        (found,) = api.get(f"{path}?idempotencyKey={user.id}+%26+3")["items"]
        assert found["notificationId"] == ids[3]
    assert fault(api.ask("GET", f"{user.path}/notifications?cursor=x")) == (400, "cursor")
    assert fault(api.ask("GET", f"{user.path}/notifications?limit=0")) == (400, "limit")


def test_a_trace_id_follows_the_notification(api, user):
    trace = {"traceparent": f"00-{'a1' * 16}-{'b2' * 8}-01"}
    notification_id = api.ask("POST", SUBMIT, user.request(), trace).body["notificationId"]
    reaches(api, notification_id, "sent")
    events = api.get(f"{SUBMIT}/{notification_id}/events")["items"]
    assert {event["traceId"] for event in events} == {"a1" * 16}


def test_a_switch_thrown_on_one_worker_holds_on_the_other(site, user):
    def order(action):
        body = {"action": action, "target": "campaign", "name": user.id}
        listed = [
            each
            for each in site.away.post("/v1/switches", body)["items"]
            if each["name"] == user.id
        ]
        assert site.home.get("/v1/switches") == site.away.get("/v1/switches")
        return [each["action"] for each in listed]

    assert order("pause") == ["pause"]
    held = send(site.home, user.request("spring_sale", campaignId=user.id))
    assert reaches(site.home, held, "deferred")["reason"] == "paused"
    assert order("resume") == []
    reaches(site.home, held, "sent")
    unknown = {"action": "pause", "target": "provider", "name": "fax"}
    assert fault(site.home.ask("POST", "/v1/switches", unknown)) == (404, "name")
    wrong = unknown | {"action": "cancel"}
    assert fault(site.home.ask("POST", "/v1/switches", wrong)) == (400, "target")


def test_a_template_that_was_just_put_is_used_by_every_worker(site, user):
    for number in range(10):
        template = site.away.get("/v1/templates/password_reset")
        template["locales"]["en"]["email"]["body"] = f"Version {number}"
        del template["limit"]
        version = site.away.put("/v1/templates/edited", template)["version"]
        request = user.request("edited", variables={"token": "a"})
        reaches(site.home, send(site.home, request), "sent")
        assert site.mail_for(user)[-1].text == f"Version {number}"
    assert {"id": "edited", "version": version} in site.home.get("/v1/templates")["items"]


def test_a_faulty_template_is_refused(api):
    template = api.get("/v1/templates/otp")
    template["locales"]["en"]["sms"]["body"] = "{{ undeclared }}"
    assert fault(api.ask("PUT", "/v1/templates/bad", template)) == (400, "locales.en.sms.body")
    assert fault(api.ask("GET", "/v1/templates/bad")) == (404, "id")


def test_templates_push_publishes_a_folder(site, tmp_path):
    (tmp_path / "pushed.toml").write_bytes((TEMPLATES / "otp.toml").read_bytes())
    done = site.workers[0].run("templates", "push", tmp_path)
    assert done.returncode == 0, done.stderr
    assert site.away.get("/v1/templates/pushed") == site.away.get("/v1/templates/otp") | {
        "id": "pushed"
    }


def test_only_up_has_a_sandbox(site):
    assert fault(site.home.ask("GET", "/v1/sandbox/messages")) == (404, None)


def test_cancelling_a_request_that_has_fanned_out_points_to_its_campaign(api, user):
    api.ask("PUT", f"/v1/audiences/{user.id}/members/{user.id}")
    request = user.request("receipt", audience=user.id)
    del request["userId"]
    sent = send(api, request)
    reaches(api, sent, "sent")
    reply = api.ask("DELETE", f"{SUBMIT}/{sent}")
    assert fault(reply) == (409, "id")
    assert f"cancel the campaign {sent}" in reply.body["detail"]
