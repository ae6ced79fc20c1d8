"""Codes and campaigns with the broker next door, and 4 ms away in each direction."""

import time

from benchmarks.carrier import carrier
from benchmarks.codes import Codes
from benchmarks.lab import PINNED, Figure, percentile
from tests.support.deployment import Deployment, until
from tests.support.link import Link, LinkedBroker
from tests.support.traffic import UNRESTRICTED, populate, send

_ROUND_TRIP_S = 0.008


def distance(lab):
    users, offers = lab.size(10_000), lab.size(30_000)
    with Link() as link, LinkedBroker(lab.path(), link) as kafka, carrier() as sms:
        link.round_trip_s = _ROUND_TRIP_S
        settings = UNRESTRICTED | {"providers": {"sms": sms.settings}, "kafka": {"partitions": 8}}
        with Deployment(kafka.bootstrap, lab.path(), **settings) as site:
            data = {"data_dir": str(lab.path())}
            near = site.worker(prefix=PINNED, **data)
            far = site.worker(
                start=False, prefix=PINNED, kafka={"bootstrap": link.bootstrap}, **data
            )
            populate(site, near.api, users)
            _campaign(site, near, sms, users, range(offers // 4))  # Warms the broker up.
            for seed in lab.seeds:
                ranges = (range(n * offers, (n + 1) * offers) for n in (2 * seed, 2 * seed + 1))
                (idle, rate, p99), (far_idle, far_rate, far_p99) = (
                    _campaign(site, worker, sms, users, numbers)
                    for worker, numbers in zip((near, far), ranges, strict=True)
                )
                yield Figure("an idle code, p50", idle, "ms")
                yield Figure("an idle code, 4 ms away", far_idle - idle, "ms more", at_most=50)
                yield Figure("a campaign beside 25 codes a second", rate, "messages/s")
                yield Figure("that campaign, 4 ms away", far_rate / rate, "× next door", 0.8)
                yield Figure("a code during a campaign, p99", p99, "ms", at_most=200)
                yield Figure("a code during a campaign, 4 ms away, p99", far_p99, "ms")


def _campaign(site, worker, sms, users, numbers):
    """The median wait of idle codes, then a campaign's rate, and the p99 of the codes beside it."""
    worker.stop() if worker.process else None
    worker.start()
    until(lambda: site.unread() == 0)
    time.sleep(1)
    with Codes(site, users, lambda: sms.get("/log"), per_second=5) as idle:
        time.sleep(5)
    worker.stop()
    keys, log = send(site, "offer", numbers, users, campaignId="spring"), []
    worker.start()

    def arrivals():
        log.extend(new := sms.get("/log"))
        return new

    with Codes(site, users, arrivals) as busy:
        sms.until_it_has(len(keys))
    until(lambda: arrivals() or sum(text in keys for text, _ in log) >= len(keys))
    until(lambda: site.unread() == 0)
    arrivals()
    worker.stop()
    assert sorted(text for text, _ in log if text in keys) == sorted(keys)
    times = sorted(at for text, at in log if text in keys)
    rate = len(times) / (times[-1] - times[0])
    return percentile(idle.waits, 0.5) * 1000, rate, percentile(busy.waits, 0.99) * 1000
