"""What a large campaign, a slow provider and a hung one cost everything else."""

import time

from benchmarks.carrier import carrier
from benchmarks.codes import Codes
from benchmarks.lab import PINNED, Figure, cpu_seconds, percentile
from tests.support.deployment import until
from tests.support.fakes import HANG, FakeApns, FakeFcm, FakeTwilio
from tests.support.traffic import UNRESTRICTED, populate, send

_USERS = 2000


def fairness(lab):
    """One run of each, since the waits are long and the results are not close."""
    first = lab.seeds[0] * 10**6
    yield from _two_campaigns(lab, first)
    yield from _two_platforms(lab, first)
    yield from _hung_provider(lab, first)


def _two_campaigns(lab, first):
    with carrier() as sms:
        limited = sms.settings | {"rate_per_second": 20}
        with lab.site(**UNRESTRICTED, providers={"sms": limited}) as site:
            populate(site, site.worker(prefix=PINNED).api, _USERS)
            send(site, "offer", range(first, first + lab.size(200_000)), _USERS, campaignId="large")
            until(lambda: time.sleep(0.2) or site.unread("marketing") == 0, 300)
            sms.get("/log")
            small = send(site, "offer", range(100), _USERS, campaignId="small")
            began, log = time.time(), []
            until(lambda: log.extend(sms.get("/log")) or small <= {text for text, _ in log}, 120)
            seconds = max(at for text, at in log if text in small) - began
    # Marketing may use nine tenths of the rate, so an even share would take 11 s.
    yield Figure("a campaign of 100 behind 200,000, at 20 a second", seconds, "s", at_most=20)


def _two_platforms(lab, first):
    with FakeApns(lab.directory) as apns, FakeFcm(lab.directory) as fcm:
        providers = {"ios": apns.settings | {"rate_per_second": 20}, "android": fcm.settings}
        with lab.site(providers=providers) as site:
            populate(site, site.worker(prefix=PINNED).api, _USERS)

            def android_wait():
                def arrivals():
                    return [(call.text, call.at) for call in fcm.calls]

                # Odd users have Android.
                with Codes(site, _USERS, arrivals, channels=["push"], userId="user-1") as codes:
                    time.sleep(5)
                return percentile(codes.waits, 0.5) * 1000

            idle = android_wait()
            send(site, "code", range(first, first + 4000, 2), _USERS, channels=["push"])
            until(lambda: apns.calls)
            busy = android_wait()
            assert len(apns.calls) < 2000, "APNs' backlog ran out"
    yield Figure(
        "an Android push while APNs is at its rate, p50", busy - idle, "ms more", at_most=20
    )


def _hung_provider(lab, first):
    with FakeTwilio() as twilio, lab.site(providers={"sms": twilio.settings}) as site:
        twilio.behaviour = lambda call: HANG
        worker = site.worker(prefix=PINNED)
        populate(site, worker.api, _USERS)
        send(site, "code", range(first, first + lab.size(50_000)), _USERS)
        time.sleep(30)  # For the first calls to time out, and their retries to join the rest.
        cpu, written, seconds = cpu_seconds(worker.process), lab.bytes_in_kafka(site), 20
        time.sleep(seconds)
        cpu, written = cpu_seconds(worker.process) - cpu, lab.bytes_in_kafka(site) - written
    name = "50,000 codes waiting for a hung provider"
    yield Figure(name, cpu / seconds * 100, "% of a core", at_most=7.5)
    yield Figure(f"{name}: to Kafka", written / seconds / 1000, "kB/s", at_most=300)
