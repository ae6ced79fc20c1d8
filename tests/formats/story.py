"""A few minutes that touch every table and internal topic, and that leave work unfinished."""

from unittest.mock import patch

from agents.audiences.agent import Audiences
from agents.providers.base import RetryLater, Undeliverable
from schemas import topics
from schemas.ids import partition_of
from schemas.requests import request_topic
from tests.support.scenes import Scene, offer, template

PARTITIONS = 2
SETTINGS = 'aggregation.types.mention.template = "mention"'
# More than a group holds inline.
FANS = [f"fan{number}" for number in range(12)]
STOPPED_PHONE = "+442079460999"
SCHEDULED = {
    "idempotencyKey": "scheduled",
    "scheduleAt": "2027-01-13T13:00:00Z",
    "caller": "shop",
    "traceId": "trace-1",
    "traceparent": f"00-{'a1' * 16}-{'b2' * 8}-01",
    "ttlSeconds": 600,
}

_MENTION = """
category = "mention"
priority = "social"
channels = ["push", "sms", "email"]
variables = { count = "integer" }
[locales.en]
push.body = "{{ count }} mentions"
sms.body = "{{ count }} mentions"
email = { subject = "Mentions", body = "{{ count }} mentions" }
"""


def act_out(scene: Scene) -> dict[str, str]:
    """Returns the ids, and the link, that a later release must still know."""
    scene.template("mention", _MENTION)
    scene.template("everywhere", template("push sms email inbox", limit="9/1h"))
    scene.template("sale", offer("push sms email"))
    scene.template("summary", template("email", digest="30m"))
    scene.update("ben", phone=STOPPED_PHONE, locale="fr", timezone="Europe/Paris")
    scene.prefer("ben", categories={"offers": False}, quietHours={"start": "22:00", "end": "07:00"})
    scene.report_address("stop", STOPPED_PHONE)
    _engage(scene)
    _misplace(scene)
    return _notify(scene)


def _engage(scene):
    scene.engage(*FANS, target_user_id="ana", entity_preview="A photo", data={"album": 7})
    scene.engage("ben", target_user_id="ana", event_type="mention")
    scene.engage("ana", entity_id="post_gone", action="delete_entity")
    scene.update(FANS[-1], "erase")
    scene.advance("1m")
    scene.engage("latecomer", target_user_id="ana")


def _misplace(scene):
    """Records on the wrong partition, which go on through the repartition topics."""
    wrong = 1 - partition_of("ana", PARTITIONS)
    for priority, template_id in (("transactional", "everywhere"), ("marketing", "sale")):
        request = scene.request(userId="ana", templateId=template_id, variables={"text": "hello"})
        scene.publish(request_topic(priority), request, partition=wrong)
    update = {"type": "profile", "userId": "ana", "locale": "en"}
    scene.publish(topics.USER_UPDATES, update, partition=wrong)
    outputs = scene.written(topics.AGGREGATED_NOTIFICATIONS)
    scene.publish(topics.AGGREGATED_NOTIFICATIONS, outputs[0], partition=wrong)


def _notify(scene):
    scene.order("throttle", "campaign", "spring", 100)
    scene.order("cancel", "campaign", "winter")
    scene.order("pause", "template", "offer")
    known = {"sent": scene.send("order", campaignId="spring")}
    _tell_an_audience(scene)
    scene.advance("1s")
    for _ in range(2):
        scene.sms.fail(Undeliverable("400"))
        known["failed"] = scene.send("order", text="refused")
    scene.replay(scene.letters()[0])
    known["unsubscribe_url"] = scene.email.accepted[-1].unsubscribe_url
    # A transactional delivery is in its sender's topic only after a replay or an address check.
    scene.push.fail(Undeliverable("400"))
    scene.send("everywhere", channels=["push"])
    scene.replay(scene.letters()[-1])
    scene.send("everywhere", channels=["email"], to={"email": "other@example.com"})
    scene.document("categories", "news", "default = false")
    scene.document("layouts", "main", 'locales.en.body = "{{ content }} {{ brand.name }}"')
    scene.document("brands", "acme", 'layout = "main"\nemail.from = "hi@acme.example"')
    files = [{"name": "a.txt", "content": "aGk="}]
    scene.send("order", channels=["email"], brand="acme", attachments=files)
    scene.template("letter", template("email").replace("email {{", "Dear reader. " * 100 + "{{"))
    scene.order("pause", "provider", "email")
    scene.send("letter")  # It waits in the backlog, as its variables.
    scene.order("resume", "provider", "email")
    scene.advance("1s")
    scene.sms.fail(RetryLater("503"))
    return known | {
        "retrying": scene.send("order", text="retried"),
        "scheduled": scene.send("order", text="scheduled", **SCHEDULED),
        "paused": scene.send("offer", text="paused"),
        "digested": scene.send("summary", text="first"),
        "digest": scene.send("summary", text="second"),
    }


def _tell_an_audience(scene):
    """Its partitions are left holding the fan-out, as when a pause overtakes it."""
    scene.update("ben", "subscribe", audience="fans")
    with patch.object(Audiences, "_is_paused", return_value=True):
        scene.submit(templateId="sale", audience="nobody", campaignId="held")
        scene.order("pause", "campaign", "held")
