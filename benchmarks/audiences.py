"""One request to a large audience, beside a request for each of its members."""

import json
import time

import psutil

from benchmarks.carrier import carrier
from benchmarks.codes import Codes
from benchmarks.lab import PINNED, Figure, percentile
from benchmarks.workload import publish
from tests.support.deployment import until
from tests.support.fakes import FakeSmtp
from tests.support.traffic import TOPICS, UNRESTRICTED, populate, request, template

_WITH_PHONES = 2000


def audience(lab):
    """As in the routing benchmark, the campaign's provider is paused. Codes go on by another."""
    size = lab.size(1_000_000)
    with (
        carrier() as sms,
        FakeSmtp(lab.directory) as smtp,
        lab.site(**UNRESTRICTED, providers={"sms": sms.settings, "email": smtp.settings}) as site,
    ):
        worker = site.worker(prefix=PINNED)
        populate(site, api := worker.api, _WITH_PHONES)
        api.put("/v1/templates/offer", template("marketing", channels=["email"]))
        api.post("/v1/switches", {"action": "pause", "target": "provider", "name": "email"})
        _publish(site, "user-updates", map(_member, range(size)))
        _until_read(site, "")

        def timed(campaign, count, send):
            with Codes(site, _WITH_PHONES, lambda: sms.get("/log")) as codes:
                began = time.monotonic()
                send()
                until(lambda: time.sleep(0.2) or _recipients(api, campaign) == count, 900)
                seconds = time.monotonic() - began
            return count / seconds, percentile(codes.waits, 0.99) * 1000

        for seed in lab.seeds:
            count, each, whole = size // 10, f"each-{seed}", f"whole-{seed}"
            fields = {"campaignId": each, "idempotencyKey": each}
            worker.stop()
            _publish(
                site, TOPICS["offer"], (request("offer", n, size, **fields) for n in range(count))
            )
            worker.start()
            routed, routed_p99 = timed(each, count, lambda: None)
            one = {"idempotencyKey": whole, "campaignId": whole, "templateId": "offer"}
            one |= {"audience": "fans", "variables": {"text": whole}}
            rate, p99 = timed(whole, size, lambda: api.post("/v1/notifications", one))  # noqa: B023
            memory = psutil.Process(worker.process.pid).memory_info().rss / 2**20
            yield Figure("audience: members", rate, "messages/s")
            yield Figure("audience, to a request for each", rate / routed, "× routing", 1)
            yield Figure("a code beside requests, p99", routed_p99, "ms")
            yield Figure("a code beside an audience, p99", p99, "ms", at_most=200)
            yield Figure("audience: memory after it", memory, "MiB")


def _member(number):
    update = {"type": "subscribe", "userId": f"user-{number}", "audience": "fans"}
    return update | {"email": f"user-{number}@example.com"}


def _publish(site, topic, values):
    publish(site.bootstrap, site.topic(topic), ((v["userId"], json.dumps(v)) for v in values))


def _until_read(site, topic):
    until(lambda: time.sleep(0.5) or site.unread(topic) == 0, 1800)


def _recipients(api, campaign):
    reply = api.ask("GET", f"/v1/campaigns/{campaign}")
    return reply.body["progress"]["recipients"] if reply.status == 200 else 0
