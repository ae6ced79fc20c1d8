"""Cancelling a campaign, and erasing a person."""

import os
import time
from collections import Counter
from contextlib import closing

import pytest
import rocksdict
from confluent_kafka import TopicPartition

from tests.support.deployment import Tail, until
from tests.support.judge import key_of
from tests.support.tampered import tampered
from tests.support.traffic import UNRESTRICTED, populate, request, send, template

# The suite keeps this small. `make chaos` runs it with 200,000.
CAMPAIGN_SIZE = int(os.environ.get("CAMPAIGN_SIZE", "20000"))


@pytest.mark.slow
def test_a_campaign_that_is_cancelled_and_corrected_reaches_each_user_once(deploy, twilio):
    users = CAMPAIGN_SIZE
    site = deploy(**UNRESTRICTED, providers={"sms": twilio.settings})
    worker = site.worker()
    populate(site, worker.api, users)
    worker.stop()
    send(site, "offer", range(users), users, campaignId="spring")
    worker.start()
    until(lambda: len(twilio.calls) >= 2000)
    worker.api.post("/v1/switches", {"action": "cancel", "target": "campaign", "name": "spring"})
    fixed = {"locales": {"en": {"sms": {"body": "Fixed: {{ text }}"}}}}
    worker.api.put("/v1/templates/offer", template("marketing") | fixed)
    send(site, "offer", range(users), users, campaignId="spring")

    until(lambda: len(twilio.calls) >= users, 600, lambda: len(twilio.calls))
    until(lambda: site.unread() == 0)
    assert set(Counter(call.address for call in twilio.calls).values()) == {1}
    flawed = sum(not call.text.startswith("Fixed") for call in twilio.calls)
    print(f"{flawed:,} got the first version and {users - flawed:,} the second")
    assert 2000 <= flawed < users


def test_after_an_erasure_no_table_reply_or_later_output_names_the_person(deploy, twilio):
    site = deploy(providers={"sms": twilio.settings}, aggregation={"window": "500ms"})
    first, second = site.worker(), site.worker()
    site.until_shared_by(2)
    api, traces = first.api, ["Zelda Quill", "zelda@example.com", "+447400123456", "zeldas-phone"]
    api.put("/v1/templates/code", template("transactional"))
    api.put("/v1/users/z", {"email": traces[1], "phone": traces[2]})
    api.post("/v1/users/z/devices", {"platform": "ios", "token": traces[3]})
    for key, more in (("now", {}), ("later", {"scheduleAt": time.time() + 3600})):
        request = {"idempotencyKey": key, "userId": "z", "templateId": "code"}
        api.post("/v1/notifications", request | {"variables": {"text": traces[0]}} | more)

    def like(actor, post):
        return {
            "event_id": f"{actor}-{post}",
            "event_type": "like",
            "actor_id": actor,
            "actor_name": traces[0] if actor == "z" else actor,
            "target_user_id": f"owner-{post}",
            "entity_type": "post",
            "entity_id": f"post_{post}",
            "timestamp": 1_700_000_000,
        }

    def counts():
        feeds = (api.get(f"/v1/users/owner-{post}/inbox")["items"] for post in range(20))
        return [sum(row["params"]["count"] for row in rows) for rows in feeds]

    # She is the only one, the first of a few, and the last of many.
    actors = [[f"fan-{n}" for n in range(post)] for post in range(20)]
    likes = [
        like(a, p) for p in range(20) for a in (["z", *actors[p]] if p % 2 else [*actors[p], "z"])
    ]
    site.produce("engagement-events", likes, key_of)
    until(lambda: counts() == list(range(1, 21)))

    statuses, outputs = site.tail("notification-status"), site.tail("aggregated-notifications")
    api.delete("/v1/users/z")
    until(lambda: any(event["status"] == "erased" for event in statuses.all()))
    until(lambda: counts() == list(range(20)), why=counts)
    earlier = len(outputs.to_end())
    site.produce("user-updates", [{"type": "profile", "userId": "z", "email": traces[1]}])
    site.produce("engagement-events", [like(a, p) for p in range(20) for a in ("z", "new")], key_of)
    until(lambda: counts() == list(range(1, 21)))

    assert api.ask("GET", "/v1/users/z").status == 404
    assert api.get("/v1/users/z/notifications")["items"] == []
    seen = str([outputs.to_end()[earlier:], statuses.to_end()])
    seen += str([api.get(f"/v1/users/owner-{post}/inbox") for post in range(20)])
    until(lambda: site.unread() == 0)
    time.sleep(1)  # For the standby copies.
    for worker in (first, second):
        worker.stop()
        for path in (worker.directory / "data/state/tables").iterdir():
            with closing(rocksdict.Rdict(str(path), rocksdict.Options(raw_mode=True))) as table:
                seen += f"{path.name}: {list(table.items())}"
    assert "fan-18" in seen
    assert [trace for trace in traces if trace in seen] == []


@pytest.mark.slow
def test_a_schedule_that_outlasts_the_history_can_be_read_and_cancelled(deploy, twilio):
    site = deploy(providers={"sms": twilio.settings})
    worker = site.worker()
    populate(site, api := worker.api, 1)
    later = request("code", 0, 1, scheduleAt=time.time() + 90 * 86_400)
    path = f"/v1/notifications/{api.post('/v1/notifications', later)['notificationId']}"
    worker.stop()
    worker.wipe()
    places = [TopicPartition(site.topic("notification-status"), n, -1) for n in range(4)]
    for expired in site.admin.delete_records(places).values():
        expired.result()
    worker.start()

    status = api.get(path)
    assert (status["status"], status["reason"]) == ("deferred", "scheduled")
    assert (
        api.get("/v1/users/user-0/notifications?idempotencyKey=code-0")["items"][0]["dueAt"]
        == status["dueAt"]
    )
    assert api.delete(path)["status"] == "cancelled"


def test_an_erased_address_leaves_a_changelog_that_has_gone_quiet(deploy, tmp_path):
    hurried = {
        "agents.runtime.housekeeping._KEEP_ALIVE_MS": 2000,
        "agents.runtime.housekeeping._PURGE_TICK_S": 1,
    }
    site = deploy(kafka={"partitions": 1})
    api = site.worker(prefix=tampered(tmp_path / "faults", constants=hurried)).api
    site.configure(changelog := f"{site.group}-users-changelog", "max.compaction.lag.ms", "3000")

    def holds_address():
        with closing(Tail(site.bootstrap, site.topic(changelog), decode=bytes)) as tail:
            return b"zelda@example.com" in b"".join(tail.to_end())

    api.put("/v1/users/z", {"email": "zelda@example.com"})
    assert holds_address()
    api.delete("/v1/users/z")
    until(lambda: not holds_address(), 45)
