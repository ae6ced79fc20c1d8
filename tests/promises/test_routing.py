"""Every request gets one notification and a final status."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.deployment import until
from tests.support.traffic import (
    UNRESTRICTED,
    Ledger,
    by_user,
    populate,
    profile,
    request,
    send,
    template,
)


@pytest.mark.slow
def test_repeated_keys_through_kill_9_give_one_notification_each(deploy, twilio):
    site = deploy(
        **UNRESTRICTED,
        providers={"sms": twilio.settings | {"timeout": "2s"}},
        kafka={"instance_id": "only"},
    )
    worker = site.worker()
    populate(site, worker.api, 500)
    ledger, keys = Ledger(site), set()
    for numbers in (range(3000), range(1000, 4000), range(2000, 6000)):  # 10,000 requests.
        before = len(ledger.update().latest)
        keys |= send(site, "code", numbers, 500)
        until(lambda: len(ledger.update().latest) > before)  # noqa: B023
        worker.kill()
        worker.start()
    assert ledger.until_final(keys) == {"sent": 6000}
    assert not ledger.faults(keys, twilio.accepted)


@pytest.mark.slow
def test_schedules_and_deferrals_survive_a_wiped_disk(deploy, twilio):
    site = deploy(**UNRESTRICTED, providers={"sms": twilio.settings}, kafka={"instance_id": "only"})
    worker = site.worker()
    populate(site, worker.api, 20)
    # Everything must be seen to wait before any of it is due. Quiet hours end on a whole minute,
    # which adds up to one more.
    due = time.time() + 20
    morning = datetime.fromtimestamp(due + 60, UTC).replace(second=0, microsecond=0)
    quiet = {
        "start": f"{morning - timedelta(hours=3):%H:%M}",
        "end": f"{morning:%H:%M}",
        "tz": "UTC",
    }
    worker.api.put("/v1/users/user-0/preferences", {"quietHours": quiet})
    ledger = Ledger(site)
    keys = send(site, "code", range(20), 20, scheduleAt=due) | send(site, "offer", [0], 20)
    until(lambda: ledger.update().outcomes(keys) == {"deferred": 21})

    worker.kill()
    worker.wipe()
    worker.start()
    assert ledger.until_final(keys) == {"sent": 21}
    arrivals = {call.text: call.at for call in twilio.calls}
    assert len(twilio.calls) == 21
    assert arrivals.pop("offer-0") >= morning.timestamp()
    assert min(arrivals.values()) >= due - 0.001
    history = worker.api.get("/v1/users/user-0/notifications")["items"]
    assert [each["status"] for each in history] == ["sent", "sent"]


@pytest.mark.slow
def test_a_request_that_overtakes_its_user_is_not_rejected(deploy, twilio):
    site = deploy(**UNRESTRICTED, providers={"sms": twilio.settings})
    worker = site.worker()
    worker.api.put("/v1/templates/code", template("transactional"))
    worker.stop()
    site.produce("user-updates", map(profile, range(5000)))  # Unkeyed, so most need a second hop.
    keys = send(site, "code", range(4900, 5000), 5000)
    strays = [
        request("code", 1, 5000, userId="stranger"),
        request("code", 2, 5000, templateId="missing"),
        request("code", 3, 5000, variables={}),
        request("code", 4, 5000, ttlSeconds="soon"),
    ]
    site.produce("notifications-transactional", strays, by_user)
    worker.start()
    ledger = Ledger(site)
    assert ledger.until_final(keys) == {"sent": 100}
    assert ledger.until_final(stray_keys := [f"code-{n}" for n in (1, 2, 3, 4)]) == {"rejected": 4}
    assert [ledger.latest[key]["reason"] for key in stray_keys] == [
        "unknown_user",
        "unknown_template",
        "invalid_variables",
        "invalid_request",
    ]


def test_an_opt_out_in_the_backlog_is_seen_before_marketing_goes(deploy, twilio):
    site = deploy(**UNRESTRICTED, providers={"sms": twilio.settings})
    worker = site.worker()
    populate(site, worker.api, 200)
    worker.stop()
    keys = send(site, "offer", range(200), 200)
    opt_out = {"type": "preferences", "categories": {"marketing": False}}
    opt_outs = [opt_out | {"userId": f"user-{number}"} for number in range(200)]
    site.produce("user-updates", [*map(profile, range(200, 8000)), *opt_outs], by_user)
    worker.start()
    assert Ledger(site).until_final(keys) == {"suppressed": 200}
    assert not twilio.calls
