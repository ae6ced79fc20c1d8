"""How long the urgent things take while the worker is busy."""

import json
import time

from benchmarks.carrier import carrier
from benchmarks.codes import Codes
from benchmarks.lab import PINNED, Figure, percentile
from benchmarks.workload import Workload, offer, publish
from tests.support.deployment import until
from tests.support.fakes import FakeFcm, FakeSmtp, FakeTwilio, Refuse
from tests.support.traffic import TOPICS, UNRESTRICTED, populate, request, send

LIKES_PER_SECOND = 11_500
USERS = 10_000
_SECONDS = 10


def latency(lab):
    with (
        carrier() as sms,
        FakeFcm(lab.directory) as fcm,
        lab.site(**UNRESTRICTED, providers={"sms": sms.settings, "push": fcm.settings}) as site,
    ):
        worker = site.worker(prefix=PINNED)
        populate(site, worker.api, USERS)
        _first_like_waits(lab, site, fcm, lab.seeds[0] + 1000, 2)  # Opens the connections.
        for seed in lab.seeds:
            waits = _first_like_waits(lab, site, fcm, seed, _SECONDS)
            yield Figure("first likes pushed", len(waits) / (_SECONDS * 2 / 3), "a second")
            yield Figure(
                "first like to provider, p99",
                percentile(waits, 0.99) * 1000,
                "ms",
                at_most=1000,
            )

        worker.stop()
        offers = (request("offer", number, USERS) for number in range(lab.size(1_000_000)))
        publish(
            site.bootstrap,
            site.topic(TOPICS["offer"]),
            ((o["userId"], json.dumps(o)) for o in offers),
        )
        worker.start()
        for seed in lab.seeds:
            with Codes(site, USERS, lambda: sms.get("/log")) as codes:
                _like(lab, site, seed + 2000)
            assert site.unread() > lab.size(100_000), "The backlog ran out"
            yield Figure("OTP behind a backlog, p50", percentile(codes.waits, 0.5) * 1000, "ms")
            yield Figure(
                "OTP behind a backlog, p99",
                percentile(codes.waits, 0.99) * 1000,
                "ms",
                at_most=200,
            )


def outage(lab):
    """Push and email, before and while every SMS call fails."""
    with FakeTwilio() as twilio, FakeFcm(lab.directory) as fcm, FakeSmtp(lab.directory) as smtp:
        twilio.behaviour = lambda call: Refuse(503, 20503)
        fakes = {"sms": twilio, "push": fcm, "email": smtp}
        with lab.site(providers={name: fake.settings for name, fake in fakes.items()}) as site:
            api = site.worker(prefix=PINNED).api
            populate(site, api, 100)
            for number in range(0, 100, 2):
                api.post(
                    f"/v1/users/user-{number}/devices",
                    {"platform": "android", "token": f"t{number}"},
                )
            for state in ("SMS idle", "SMS down"):
                for channel in ("push", "email"):

                    def arrivals(fake=fakes[channel]):
                        return [(call.text.strip(), call.at) for call in fake.calls]

                    with Codes(site, 100, arrivals, channels=[channel]) as codes:
                        time.sleep(4)
                    yield Figure(
                        f"{channel} p50, {state}", percentile(codes.waits, 0.5) * 1000, "ms"
                    )
                send(site, "code", range(10**6, 10**6 + 2000), 100)
                until(lambda: twilio.calls)


def _first_like_waits(lab, site, fcm, seed, seconds):
    fcm.calls.clear()
    first_sent = _like(lab, site, seed, seconds)
    due = {key for key in first_sent if int(key.rpartition("-")[2]) in range(1, USERS, 2)}

    def alerts():
        return {
            c.payload["data"]["collapseKey"]: c.at for c in fcm.calls if "notification" in c.payload
        }

    until(lambda: site.unread() == 0 and alerts().keys() == due)
    # At the start nearly every like is a first, so the first third is left out, as in the races.
    steady_from = min(first_sent.values()) + seconds / 3
    return [at - first_sent[key] for key, at in alerts().items() if first_sent[key] > steady_from]


def _like(lab, site, seed, seconds=_SECONDS):
    """Half of the owners have a profile, and half of those a device that the provider serves."""
    rate = lab.size(LIKES_PER_SECOND)
    likes = Workload("mixed", rate * seconds, seed, owner=lambda n: f"user-{n % (2 * USERS)}")
    return offer(site.bootstrap, site.topic("engagement-events"), list(likes), rate)
