"""One backlog on more and more workers, and the time that `belfry repartition` takes."""

import subprocess
import time
from contextlib import suppress

from benchmarks.carrier import carrier
from benchmarks.lab import UNPINNED, Figure, cpu_seconds, peak_mib, until_history_is_current
from benchmarks.workload import Workload, publish
from tests.support.deployment import BELFRY, until
from tests.support.traffic import UNRESTRICTED, Ledger, populate, send

WORKERS, PARTITIONS = (1, 2, 4, 8), 16
# With no standby, one worker and eight do the same work. The default of one adds a second copy.
_STANDBYS = 0


def scaling(lab):
    """All workers' CPU. They share two cores, so this shows what more of them cost, not a speed."""
    for seed in lab.seeds:
        for name, measure in (("event", _per_event), ("message", _per_message)):
            costs = {count: measure(lab, count, _STANDBYS, seed) for count in WORKERS}
            for count, cost in costs.items():
                yield Figure(f"CPU per {name}, {count} at work", cost * 1e6, "µs")
                if count > 1:
                    ratio = cost / costs[1]
                    yield Figure(f"CPU per {name}, {count} workers", ratio, "× one", at_most=1.2)
            ratio = measure(lab, 2, 1, seed) / costs[2]
            yield Figure(f"CPU per {name}, with a standby", ratio, "× none")


def repartition(lab):
    """One run of each size, from 4 partitions to 16."""
    (small, _, small_mib), (large, cpu, mib) = (
        _move(lab, lab.size(n)) for n in (100_000, 1_000_000)
    )
    yield Figure("repartition a million users and a million groups", large, "s", at_most=60)
    yield Figure(
        "repartition, ten times the size", large / small / 10, "× cost per item", at_most=1.25
    )
    yield Figure("repartition, the command's CPU", cpu, "s")
    yield Figure("repartition, memory at a tenth of the size", small_mib, "MiB")
    yield Figure("repartition, memory", mib, "MiB", at_most=1024)


def _per_event(lab, workers, standbys, seed):
    events = Workload("mixed", lab.size(600_000), seed)
    with lab.site(PARTITIONS, _kafka(standbys), delivery={"enabled": False}) as site:
        _start(site, workers)
        topic = site.topic("engagement-events")
        cost = _work_off(site, lambda: publish(lab.bootstrap, topic, events), lambda: None)
        assert len(site.tail("aggregated-notifications").to_end()) == events.outputs
        return cost / events.count


def _per_message(lab, workers, standbys, seed):
    users, count = lab.size(6_000), lab.size(30_000)
    with (
        carrier() as sms,
        lab.site(
            PARTITIONS, _kafka(standbys), **UNRESTRICTED, providers={"sms": sms.settings}
        ) as site,
    ):
        _start(site, workers)
        populate(site, site.workers[0].api, users)
        _until_idle(site)

        def until_sent():
            sms.until_it_has(count)
            _until_idle(site)
            until_history_is_current(site.workers[0].api)

        keys = set()
        cost = _work_off(
            site, lambda: keys.update(send(site, "code", range(count), users)), until_sent
        )
        assert Ledger(site).until_final(keys) == {"sent": count}
        return cost / count


def _kafka(standbys):
    return {"standby_replicas": standbys, "session_timeout": "5m"}  # They are frozen for a while.


def _start(site, count):
    site.worker(prefix=UNPINNED)
    for _ in range(count - 1):
        site.worker(prefix=UNPINNED, wait=False)
    for worker in site.workers:
        worker.wait_until_ready()
    site.until_shared_by(count)


def _work_off(site, produce, until_done):
    """The workers are frozen while the backlog builds, so that their start is not counted."""
    for worker in site.workers:
        worker.wait_until_ready().freeze()
    produce()
    before = sum(cpu_seconds(worker.process) for worker in site.workers)
    for worker in site.workers:
        worker.thaw()
    until_done()
    _until_idle(site)
    return sum(cpu_seconds(worker.process) for worker in site.workers) - before


def _until_idle(site):
    until(lambda: time.sleep(0.2) or site.unread() == 0, 1800)


def _move(lab, size):
    """The groups are made with delivery off, so that they leave no inbox rows and no history."""
    with lab.site(4, aggregation={"window": "2h"}) as site:
        worker = site.worker(prefix=UNPINNED, delivery={"enabled": False})
        publish(
            lab.bootstrap, site.topic("engagement-events"), Workload("cold", size, 1, repeats=0)
        )
        _until_idle(site)
        worker.stop()
        outputs = site.topic("aggregated-notifications")
        site.admin.delete_topics([outputs])[outputs].result()
        worker = site.worker(prefix=UNPINNED)
        populate(site, worker.api, size)
        _until_idle(site)
        worker.stop()

        command = [
            *UNPINNED,
            BELFRY,
            "repartition",
            "--to",
            "16",
            "--yes",
            "--config",
            worker.config,
        ]
        began, process, mib = time.monotonic(), subprocess.Popen(command, stdout=2), 0
        while process.poll() is None:
            with suppress(OSError, IndexError):  # It has just ended.
                mib, cpu = peak_mib(process), cpu_seconds(process)
            time.sleep(0.05)
        seconds = time.monotonic() - began
        assert process.returncode == 0
        api = worker.start().api
        assert all(api.get(f"/v1/users/user-{n}") for n in range(0, size, max(1, size // 100)))
        return seconds, cpu, mib
