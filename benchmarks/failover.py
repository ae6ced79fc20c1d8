"""What deploys and crashes cost, and what an idle worker does. Workers may use both cores."""

import time

import psutil

from benchmarks.carrier import carrier
from benchmarks.codes import Codes
from benchmarks.lab import MIB, UNPINNED, Figure, cpu_seconds
from benchmarks.workload import Workload, publish
from tests.support.deployment import until
from tests.support.traffic import populate

USERS = 200
# Longer than it takes to open a million windows.
_WINDOW_S = 120


def failover(lab):
    with carrier() as sms, lab.site(providers={"sms": sms.settings}) as site:
        first = _preloaded(site, Workload("crowds", lab.size(5_000_000), lab.seeds[0]))
        populate(site, first.start().api, USERS)

        def stall(action):
            with Codes(site, USERS, lambda: sms.get("/log")) as codes:
                time.sleep(0.5)
                action()
                time.sleep(1)
            return max(codes.waits)

        def join():
            workers.append(site.worker(prefix=UNPINNED, kafka={"instance_id": "second"}))
            site.until_shared_by(2)

        def restart_each():
            for worker in workers:
                worker.stop()
                worker.start()
                site.until_shared_by(2)

        workers = [first]
        yield Figure("adding a worker, 5 million keys", stall(join), "s stall", at_most=2)
        for _ in lab.seeds:
            yield Figure(
                "rolling restart, 5 million keys", stall(restart_each), "s stall", at_most=2
            )
            yield Figure("kill -9, with a standby", stall(first.kill), "s stall", at_most=8)
            first.start()
            site.until_shared_by(2)


def overdue(lab):
    """One run, since the windows must really pass."""
    windows, settings = lab.size(1_000_000), {"aggregation": {"window": f"{_WINDOW_S}s"}}
    with carrier() as sms, lab.site(providers={"sms": sms.settings}, **settings) as site:
        worker = site.worker(prefix=UNPINNED)
        populate(site, worker.api, USERS)
        worker.stop()
        data = {"data_dir": str(worker.directory / "data")}
        _preloaded(site, Workload("pairs", 2 * windows, lab.seeds[0], repeats=0), **data)
        assert site.written("aside") < 1.05 * windows, "Windows ended before all had been opened"
        time.sleep(_WINDOW_S)
        began = time.monotonic()
        worker.start()
        with Codes(site, USERS, lambda: sms.get("/log")) as codes:
            # Offsets count commit markers too, of which there are a few thousand at most.
            until(
                lambda: time.sleep(0.2) or site.written("aggregated-notifications") >= windows, 600
            )
            # A window that has been closed ends again later, and may be late once more.
            until(lambda: _lateness(worker) < time.monotonic() - began - 1)
            seconds = time.monotonic() - began
            until(lambda: time.sleep(0.5) or site.unread("aggregated-notifications") == 0, 900)
            routed_s = time.monotonic() - began
        yield Figure("a million overdue windows", seconds, "s", at_most=20)
        yield Figure("until their updates are routed too", routed_s, "s")
        yield Figure("slowest OTP meanwhile", max(codes.waits) * 1000, "ms")


def idle(lab):
    with lab.site(64) as site:
        process = site.worker(prefix=UNPINNED).process
        time.sleep(3)
        for _ in lab.seeds:
            before = cpu_seconds(process)
            time.sleep(5)
            yield Figure(
                "idle with 64 partitions",
                (cpu_seconds(process) - before) * 20,
                "% of a core",
                at_most=5,
            )
            yield Figure(
                "idle with 64 partitions: memory",
                psutil.Process(process.pid).memory_info().rss / MIB,
                "MiB",
                at_most=400,
            )


def _lateness(worker):
    lines = worker.api.get("/metrics").splitlines()
    return max(float(each.split()[-1]) for each in lines if each.startswith("belfry_timer_late"))


def _preloaded(site, workload, **settings):
    """A stopped worker whose disk holds the workload's state. Its outputs went to no router."""
    worker = site.worker(start=False, prefix=UNPINNED, kafka={"instance_id": "first"}, **settings)
    aside = {"aggregated_notifications": site.topic("aside")}
    data = settings or {"data_dir": str(worker.directory / "data")}
    loader = site.worker(prefix=UNPINNED, delivery={"enabled": False}, topics=aside, **data)
    loader.stop()
    publish(site.bootstrap, site.topic("engagement-events"), workload)
    loader.start()
    until(lambda: time.sleep(0.5) or site.unread() == 0, 600)
    loader.stop()
    return worker
