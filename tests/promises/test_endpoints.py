"""Users' endpoints and a provider's events, with a real worker and real connections."""

from tests.support.deployment import until
from tests.support.fakes import HANG, FakeSendGrid, FakeWebhook, FakeWebPush, Refuse
from tests.support.fakes.endpoints import SECRET
from tests.support.fakes.server import post
from tests.support.traffic import UNRESTRICTED, by_user, request, template

TEXT = {"body": "{{ text }}"}
CONTENT = {"webhook": TEXT, "push": TEXT, "email": TEXT | {"subject": "Hello"}}


def test_a_hanging_endpoint_delays_no_other_and_each_channel_reaches_its_status(deploy):
    with FakeWebhook() as hooks, FakeWebPush() as web, FakeSendGrid() as mail:
        answers = {"hangs": HANG, "gone": Refuse(410)}
        hooks.behaviour = lambda call: answers.get(call.address.rpartition("-")[2])
        providers = {"hooks": hooks.settings | {"timeout": "5m"}, "web": web.settings}
        site = deploy(**UNRESTRICTED, providers=providers | {"mail": mail.settings})
        worker = site.worker()
        api, statuses = worker.api, site.tail("notification-status")
        definition = template("transactional", channels=["webhook"], locales={"en": CONTENT})
        api.put("/v1/templates/code", definition)
        for user, path in (("user-0", "hangs"), ("ana", "works"), ("ana", "gone")):
            api.put(f"/v1/users/{user}", {"email": f"{user}@example.com"})
            endpoint = {
                "channel": "webhook",
                "url": f"{hooks.url}/hunter2-{path}",
                "secret": SECRET,
            }
            api.post(f"/v1/users/{user}/endpoints", endpoint)
        api.post(
            "/v1/users/ana/devices", {"platform": "web", "token": web.address, "keys": web.keys}
        )

        flood = [request("code", number, 1) for number in range(2000)]
        site.produce("notifications-transactional", flood, by_user)
        until(lambda: len(statuses.all()) >= 2000 and len(hooks.calls) >= 10)
        sent = api.post(
            "/v1/notifications",
            flood[0] | {"idempotencyKey": "a", "userId": "ana", "channels": list(CONTENT)},
        )["notificationId"]

        def outcomes():
            found = api.get(f"/v1/notifications/{sent}")["perChannel"]
            return sorted(f"{each['channel']} {each['status']}" for each in found)

        expected = ["email sent", "push sent", "webhook failed", "webhook sent"]
        until(lambda: outcomes() == expected, why=outcomes)
        assert len(hooks.calls) == 10 + 2 and [call.text for call in web.calls] == ["code-0"]
        assert len(api.get("/v1/users/ana/endpoints")["endpoints"]) == 1

        events = (mail.event(mail.calls[0], name) for name in ("delivered", "open", "click"))
        body, headers = mail.signed(*events, *[mail.event(mail.calls[0], "deferred")] * 3300)
        assert len(body) > 768 * 1024  # As large as SendGrid's batches get.
        assert post(f"{api.url}/v1/webhooks/mail", body, headers) == 204
        until(lambda: "email clicked" in outcomes(), why=outcomes)
        worker.kill()
        said = worker.log + str(statuses.to_end())
        assert "hunter2" not in said and SECRET not in said


def test_what_waits_on_a_channel_ends_with_a_status_after_its_settings_are_removed(deploy):
    with FakeWebhook() as hooks:
        hooks.behaviour = lambda call: Refuse(503)
        site = deploy(**UNRESTRICTED)
        before = site.worker(providers={"hooks": hooks.settings})
        definition = template("transactional", channels=["webhook"], locales={"en": CONTENT})
        before.api.put("/v1/templates/code", definition)
        endpoint = {"channel": "webhook", "url": hooks.url, "secret": SECRET}
        before.api.post("/v1/users/user-0/endpoints", endpoint)
        sent = before.api.post("/v1/notifications", request("code", 0, 1) | {"ttlSeconds": 8})
        until(lambda: hooks.calls)
        before.stop()

    after, letters = site.worker(), site.tail("dead-letters")
    assert [each["reason"] for each in until(letters.all, 30)] == ["ttl_passed"]
    assert after.api.get(f"/v1/notifications/{sent['notificationId']}")["status"] == "expired"
    assert not [name for name in site.admin.list_topics().topics if f"{site.group}-chat" in name]
