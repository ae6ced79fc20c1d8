"""From a request on Kafka to a provider and a final status, beside a bare loop and Celery."""

import os
import subprocess
import sys
import time

from benchmarks.carrier import carrier, until_listening
from benchmarks.lab import PINNED, Figure, module, running, until_history_is_current
from tests.support.broker import free_port
from tests.support.deployment import until
from tests.support.traffic import UNRESTRICTED, Ledger, populate, send


def delivery(lab):
    users, codes, offers = lab.size(20_000), lab.size(20_000), lab.size(60_000)
    with carrier() as sms, lab.site(**UNRESTRICTED, providers={"sms": sms.settings}) as site:
        worker = site.worker(prefix=PINNED)
        populate(site, worker.api, users)
        _until_idle(site, worker)
        ledger, bare_rates = Ledger(site), []
        for seed in lab.seeds:
            bare_rates.append(bare := _bare_rate(sms, codes))
            celery = _celery_rate(lab, sms, codes // 10)
            keys, seconds = _work_off(site, worker, "code", seed, codes, users, sms)
            assert ledger.until_final(keys) == {"sent": codes}
            assert sorted(text for text, _ in sms.get("/log")) == sorted(keys)
            yield Figure("delivery: Belfry", codes / seconds, "messages/s")
            yield Figure("delivery: bare aiohttp loop", bare, "messages/s")
            yield Figure("delivery: Celery", celery, "messages/s")
            yield Figure("delivery, to a bare loop", codes / seconds / bare, "× bare loop", 0.5)
            yield Figure("delivery, to Celery", codes / seconds / celery, "× Celery", 5)
            keys, seconds = _work_off(site, worker, "offer", seed + 10_000, codes, users, sms)
            assert sorted(text for text, _ in sms.get("/log")) == sorted(keys)
            yield Figure("marketing: Belfry", codes / seconds, "messages/s")
            yield Figure("marketing, to a bare loop", codes / seconds / bare, "× bare loop", 0.5)

        worker.api.post("/v1/switches", {"action": "pause", "target": "provider", "name": "sms"})
        for seed, bare in zip(lab.seeds, bare_rates, strict=True):
            keys, seconds = _work_off(site, worker, "offer", seed, offers, users)
            until(lambda: ledger.update().outcomes(keys) == {"queued": offers})  # noqa: B023
            yield Figure("routing: Belfry", offers / seconds, "messages/s")
            yield Figure("routing a marketing blast", offers / seconds / bare, "× bare loop", 2)


def _work_off(site, worker, kind, seed, count, users, sms=None):
    """The time from a ready worker to the last status being in the history."""
    worker.stop()
    keys = send(
        site, kind, range(seed * count, (seed + 1) * count), users, campaignId="blast" * (not sms)
    )
    worker.start()
    began = time.monotonic()
    if sms:
        sms.until_it_has(count)
    _until_idle(site, worker, "" if sms else "notifications-marketing")
    return keys, time.monotonic() - began


def _until_idle(site, worker, topic=""):
    until(lambda: time.sleep(0.1) or site.unread(topic) == 0, 600)
    until_history_is_current(worker.api)


def _rate(sms, count):
    """Past the first fifth, so that a peer is not charged for its start."""
    times = sorted(at for _, at in sms.get("/log"))[:count]
    assert len(times) == count
    return (count - count // 5) / (times[-1] - times[count // 5])


def _bare_rate(sms, count):
    subprocess.run([*PINNED, *module("peers.bare_loop", sms.url, str(count))], check=True)
    return _rate(sms, count)


def _celery_rate(lab, sms, count):
    port = free_port()
    told = os.environ | {"REDIS_URL": f"redis://127.0.0.1:{port}", "CARRIER_URL": sms.url}
    redis = ("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "")
    celery = (sys.executable, "-m", "celery", "-A", "benchmarks.peers.celery_worker", "worker")
    options = ("--pool", "gevent", "--concurrency", 200, "--without-gossip", "--without-mingle")
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with running(*redis, cwd=lab.directory, **quiet):
        until_listening(port)
        subprocess.run(module("peers.celery_worker", str(count)), env=told, check=True)
        with running(*PINNED, *celery, *options, env=told, **quiet):
            sms.until_it_has(most := count * 98 // 100)  # It does not retry, and drops a few.
    time.sleep(0.2)
    return _rate(sms, most)
