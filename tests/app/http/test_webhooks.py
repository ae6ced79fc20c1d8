import json
from itertools import count, permutations

import pytest

from schemas.addresses import fingerprint
from schemas.ids import partition_of
from tables.addresses import address_hash
from tests.app.http.site import fault, reaches, send
from tests.support.deployment import until
from tests.support.fakes.keys import rsa_key
from tests.support.fakes.server import post

_numbers = count(1000)


def hook(site, provider):
    return f"{site.away.url}/v1/webhooks/{provider}"


def text_to(site, user):
    notification_id = send(site.home, user.request(channels=["sms"]))
    reaches(site.home, notification_id, "sent")
    return notification_id, site.texts_for(user)[-1]


def suppression_of(api, address):
    """Waits for it, since a profile may hear before the address's own worker can answer."""
    path = f"/v1/suppressions/{address}"
    return until(lambda: (reply := api.ask("GET", path)).status == 200 and reply.body)


def settle(site, user):
    """Return once every webhook so far about this user's messages and addresses is applied.

    Only a partition keeps its order, so this sends a later webhook down each one concerned.
    """
    partitions = site.deployment.settings["kafka"]["partitions"]

    def place_of(address):
        return address_hash(fingerprint(address)) % partitions

    neighbour = site.user()
    while partition_of(neighbour.id, partitions) != partition_of(user.id, partitions):
        neighbour = site.user()
    notification_id, text = text_to(site, neighbour)
    site.twilio.post_status(text, "delivered")
    reaches(site.home, notification_id, "delivered")

    unused = (f"+1212555{number}" for number in _numbers)
    for place in {place_of(user.phone), place_of(user.email)}:
        phone = next(each for each in unused if place_of(each) == place)
        site.twilio.post_reply(hook(site, "texts"), phone, "STOP")
        suppression_of(site.home, phone)


def test_receipts_may_come_twice_and_in_any_order(site):
    sent, users = [], [site.user(), site.user()]  # One would reach the code's limit.
    for order, user in zip(permutations(["queued", "sent", "delivered"]), users * 3, strict=True):
        notification_id, text = text_to(site, user)
        assert {site.twilio.post_status(text, status) for status in order * 2} == {204}
        sent.append(notification_id)
    for user in users:
        settle(site, user)
    for notification_id in sent:
        reaches(site.away, notification_id, "delivered")
        events = site.away.get(f"/v1/notifications/{notification_id}/events")["items"]
        assert [event["status"] for event in events].count("delivered") == 1
    assert [len(site.texts_for(user)) for user in users] == [3, 3]


def test_a_failure_reported_by_webhook_shows_its_code(site, user):
    notification_id, text = text_to(site, user)
    site.twilio.post_status(text, "undelivered", 30007)
    assert "30007" in reaches(site.away, notification_id, "failed")["perChannel"][0]["lastError"]


def test_stop_suppresses_a_number_until_start(site, api, user):
    for _ in range(2):
        assert site.twilio.post_reply(hook(site, "texts"), user.phone, "Stop") == 204
    until(lambda: api.get(user.path)["suppressed"] == {"sms": "stop"})
    assert suppression_of(api, user.phone)["reason"] == "stop"
    stopped = reaches(api, send(api, user.request(channels=["sms"])), "suppressed")
    assert stopped["reason"] == "address_suppressed"

    site.twilio.post_reply(hook(site, "texts"), user.phone, "START")
    until(lambda: not api.get(user.path)["suppressed"])
    text_to(site, user)
    assert len(site.texts_for(user)) == 1


def test_a_stop_from_mexicos_old_form_of_a_number_suppresses_it(site, user):
    assert site.home.put(user.path, {"phone": "+52 55 1234 5678"})["phone"] == "+525512345678"
    assert site.twilio.post_reply(hook(site, "texts"), "+5215512345678", "STOP") == 204
    until(lambda: site.home.get(user.path)["suppressed"] == {"sms": "stop"})
    assert suppression_of(site.home, "'+5215512345678")["reason"] == "stop"


def test_a_message_sent_just_after_a_lift_goes_out(site, api, user):
    for _ in range(5):
        site.twilio.post_reply(hook(site, "texts"), user.phone, "STOP")
        until(lambda: api.get(user.path)["suppressed"])
        api.delete(f"/v1/suppressions/{user.phone}")
        reaches(api, send(api, user.request(channels=["sms"])), "sent")
    assert len(site.texts_for(user)) == 5


def test_a_start_that_twilio_repeats_does_not_undo_a_later_stop(site, user):
    for text, sid in (("STOP", "SM1"), ("START", "SM2"), ("STOP", "SM3"), ("START", "SM2")):
        assert site.twilio.post_reply(hook(site, "texts"), user.phone, text, sid) == 204
    settle(site, user)
    assert site.home.get(f"/v1/suppressions/{user.phone}")["reason"] == "stop"


@pytest.mark.parametrize("kind", ["Bounce", "Complaint"])
def test_a_bounce_or_complaint_suppresses_until_it_is_lifted(site, api, user, kind):
    suppression, event = f"/v1/suppressions/{user.email}", site.ses.event(kind, user.email.upper())
    assert [site.ses.post(hook(site, "ses"), event) for _ in range(2)] == [204, 204]
    until(lambda: api.get(user.path)["suppressed"] == {"email": kind.lower()})
    until(lambda: suppression_of(api, user.email)["userIds"] == [user.id])
    assert api.get(suppression)["reason"] == kind.lower()
    reaches(api, send(api, user.request("password_reset")), "suppressed")

    api.delete(suppression)
    site.ses.post(hook(site, "ses"), event)  # SNS delivers at least once.
    settle(site, user)
    assert fault(api.ask("GET", suppression)) == (404, "address")
    reaches(api, send(api, user.request("password_reset")), "sent")
    assert len(site.mail_for(user)) == 1


def test_ses_events_settle_a_delivery_in_any_order(site, user):
    smtp = {"target": "provider", "name": "mail"}
    site.home.post("/v1/switches", smtp | {"action": "pause"})
    notification_id = send(site.home, user.request("password_reset"))
    (delivery,) = reaches(site.home, notification_id, "sent")["perChannel"]
    site.home.post("/v1/switches", smtp | {"action": "resume"})
    assert delivery["provider"] == "ses"
    for kind in ("Delivery", "Send", "Delivery"):
        site.ses.post(hook(site, "ses"), site.ses.event(kind, user.email, delivery["deliveryId"]))
    settle(site, user)
    reaches(site.away, notification_id, "delivered")


def test_a_subscription_is_confirmed(site):
    assert site.ses.post(hook(site, "ses"), site.ses.confirmation()) == 204
    assert "ConfirmSubscription" in site.ses.requests[-1]


def test_a_webhook_that_is_not_rightly_signed_changes_nothing(site, user):
    twilio, ses = site.twilio, site.ses
    notification_id, text = text_to(site, user)
    for url, form in [
        (text.payload["StatusCallback"], twilio.status_form(text, "delivered")),
        (hook(site, "texts"), twilio.reply_form(user.phone, "STOP")),
    ]:
        url, body, headers = twilio.signed(url, form)
        assert post(url, body, {}) == 403
        assert post(url, body + b"&More=1", headers) == 403
        assert post(*twilio.signed(url, form, secret="another")) == 403
    bounce = ses.event("Bounce", user.email)
    for envelope in [
        bounce | {"Signature": ""},
        ses.event("Bounce", "another@example.com") | {"Message": bounce["Message"]},
        ses.signed(bounce["Message"], key=rsa_key("another")),
        ses.signed(bounce["Message"], TopicArn=f"{ses.arn}-2"),
        json.loads(bounce["Message"]) | {"Type": "Notification"},
    ]:
        assert ses.post(hook(site, "ses"), envelope) == 403
    assert post(hook(site, "mail"), b"{}", {}) in (403, 404)
    assert post(hook(site, "unknown"), b"{}", {}) == 404

    settle(site, user)
    assert site.home.get(f"/v1/notifications/{notification_id}")["status"] == "sent"
    assert site.home.get(user.path)["suppressed"] == {}
    for address in (user.phone, user.email):
        assert site.home.ask("GET", f"/v1/suppressions/{address}").status == 404
