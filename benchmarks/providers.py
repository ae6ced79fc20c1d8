"""Real-sized campaigns through each provider, over TLS, from Kafka to a final status."""

import json
import subprocess
import time
from contextlib import contextmanager
from email import message_from_string, policy
from typing import NamedTuple
from urllib.parse import parse_qs

from benchmarks import campaigns
from benchmarks.lab import PINNED, Figure, cpu_seconds, module, until_history_is_current
from benchmarks.stand_ins import decrypted, endpoint_update, stand_ins
from tests.support.deployment import until
from tests.support.traffic import UNRESTRICTED, Ledger, by_user, populate

_CHANNELS = {"apns": "push", "fcm": "push", "twilio": "sms", "sns": "sms"}
_CHANNELS |= dict.fromkeys(["ses", "smtp", "sendgrid", "postmark"], "email")
_ENDPOINTS = {"webhook": "webhook", "slack": "chat", "teams": "chat", "webpush": "push"}
_CHANNELS |= _ENDPOINTS
_NAMES = {"apns": "APNs", "fcm": "FCM", "sns": "SNS", "ses": "SES", "smtp": "SMTP"}
_NAMES |= {"sendgrid": "SendGrid", "postmark": "Postmark", "webhook": "webhooks"}
_NAMES |= {"slack": "Slack", "teams": "Teams", "webpush": "web push"}
# Those of one worker, with one provider for each address.
_TOGETHER = [
    ("apns", "fcm", "sns", "ses"),
    ("smtp", "webhook", "webpush"),
    ("sendgrid", "slack"),
    ("postmark", "teams"),
]
_COUNTS = dict.fromkeys(_CHANNELS.values(), 10_000) | {"email": 5_000}
_USERS = 10_000
_PUBLIC_URL = "https://belfry.example"


class _Run(NamedTuple):
    per_second: float
    per_cpu_second: float
    kafka_bytes: float


def newsletter(lab):
    """What a 60 KB newsletter through SES costs a worker, beside an SMS through Twilio."""
    with stand_ins(lab.path()) as servers, _worker(lab, servers, "twilio", "ses") as work_off:
        for seed in lab.seeds:
            (_, sms, sms_bytes), (_, mail, mail_bytes) = (
                work_off(k, seed) for k in ("twilio", "ses")
            )
            yield Figure("newsletter: an SMS through Twilio", sms, "messages/CPU-second")
            yield Figure("newsletter: 60 KB through SES", mail, "messages/CPU-second")
            yield Figure("a newsletter, to an SMS", mail / sms, "× SMS", 1 / 3)
            yield Figure("written to Kafka for a newsletter", mail_bytes, "bytes", at_most=2000)
            yield Figure("written to Kafka for an SMS", sms_bytes, "bytes", at_most=700)


def providers(lab):
    """A worker's rate through each provider, beside a bare loop's on the same core."""
    with stand_ins(lab.path()) as servers:
        for kinds in _TOGETHER:
            with _worker(lab, servers, *kinds) as work_off:
                for seed in lab.seeds:
                    for kind in kinds:
                        bare, busy = _bare_rate(lab, servers, kind, seed)
                        rate, name = work_off(kind, seed).per_second, _NAMES[kind]
                        yield Figure(f"{name}: Belfry", rate, "messages/s")
                        yield Figure(f"{name}: bare loop", bare, "messages/s")
                        yield Figure(f"{name}: the stand-in, under the bare loop", busy, "cores")
                        yield Figure(f"{name}, to a bare loop", rate / bare, "× bare loop", 0.5)


@contextmanager
def _worker(lab, servers, *kinds):
    """Yields a function that queues a campaign, starts the worker on it and checks the outcome."""
    chosen = {kind: servers.providers[kind] for kind in kinds}
    with lab.site(**UNRESTRICTED, providers=chosen, http={"public_url": _PUBLIC_URL}) as site:
        worker, users = site.worker(prefix=(*servers.prefix, *PINNED)), lab.size(_USERS // 2) * 2
        populate(site, worker.api, users)
        for kind in _ENDPOINTS.keys() & kinds:
            own = (endpoint_update(kind, f"{kind}-{n}", servers.https_url) for n in range(users))
            site.produce("user-updates", own, by_user)
        ledger = Ledger(site)

        def until_idle():
            until(lambda: time.sleep(0.1) or site.unread() == 0, 600)
            until_history_is_current(worker.api)

        def work_off(kind, seed):
            channel = _CHANNELS[kind]
            readers = campaigns.readers(seed, lab.size(_COUNTS[channel]))
            worker.api.put(f"/v1/templates/{kind}", campaigns.template(seed, channel))
            until_idle()
            worker.stop()
            requests = list(_requests(kind, readers, users))
            site.produce("notifications-marketing", requests, by_user)
            bytes_before = lab.bytes_in_kafka(site)
            worker.start()
            began, cpu_before = time.monotonic(), cpu_seconds(worker.process)
            servers.until_it_has(len(readers))
            until_idle()
            seconds, cpu = time.monotonic() - began, cpu_seconds(worker.process) - cpu_before
            keys = {each["idempotencyKey"] for each in requests}
            assert ledger.until_final(keys) == {"sent": len(readers)}
            _checked_arrivals(servers, kind, seed, readers)
            written = lab.bytes_in_kafka(site) - bytes_before
            return _Run(len(readers) / seconds, len(readers) / cpu, written / len(readers))

        yield work_off


def _requests(kind, readers, users):
    for number, reader in enumerate(readers):
        # Even users have an iPhone, and odd ones an Android phone.
        user = {"apns": 2 * number, "fcm": 2 * number + 1}.get(kind, number) % users
        key = f"{kind}-{reader['ref']}"
        user_id = f"{kind if kind in _ENDPOINTS else 'user'}-{user}"
        request = {"idempotencyKey": key, "userId": user_id, "templateId": kind}
        yield request | {"variables": reader}


def _bare_rate(lab, servers, kind, seed):
    """The rate past the first fifth, and the share of a core that it takes of the stand-in."""
    count = lab.size(_COUNTS[_CHANNELS[kind]])
    settings = {"base_url": servers.https_url} | servers.providers[kind]
    loop = module("peers.bare_providers", json.dumps(settings), seed, count)
    subprocess.run([*servers.prefix, *PINNED, *map(str, loop)], check=True)
    arrivals = _checked_arrivals(servers, kind, seed, campaigns.readers(seed, count))[count // 5 :]
    (_, began, cpu_before), (_, ended, cpu_after) = arrivals[0], arrivals[-1]
    return len(arrivals) / (ended - began), (cpu_after - cpu_before) / (ended - began)


def _checked_arrivals(servers, kind, seed, readers):
    """The stand-in's log. Each message must have come once, and the last is read in full."""
    arrivals = servers.get("/log")
    references = [reference for reference, *_ in arrivals]
    if kind == "webpush":
        pushes = [decrypted(each) for each in references]
        references = [campaigns.REFERENCE.search(each)[0].decode() for each in pushes]
    by_reference = {reader["ref"]: reader for reader in readers}
    assert sorted(references) == sorted(by_reference)
    written = campaigns.content(seed)[_CHANNELS[kind]]
    expected = campaigns.filled(written.get("html", written["body"]), by_reference[references[-1]])
    before, _, after = expected.partition("{{ unsubscribe_url }}")
    text = _text(kind, pushes[-1] if kind == "webpush" else servers.get("/last"))
    assert text.startswith(before) and text.endswith(after)
    return arrivals


def _text(kind, message):
    match kind:
        case "apns":
            return json.loads(message)["aps"]["alert"]["body"]
        case "fcm":
            return json.loads(message)["message"]["notification"]["body"]
        case "ses":
            return json.loads(message)["Content"]["Simple"]["Body"]["Html"]["Data"]
        case "sendgrid":
            return json.loads(message)["content"][1]["value"]
        case "postmark":
            return json.loads(message)["HtmlBody"]
        case "webhook" | "webpush":
            return json.loads(message)["body"]
        case "slack":
            return json.loads(message)["text"].partition("\n")[2]
        case "teams":
            return json.loads(message)["attachments"][0]["content"]["body"][1]["inlines"][0]["text"]
        case "smtp":
            mail = message.replace("\r\n", "\n").replace("\n.", "\n")
            return message_from_string(mail, policy=policy.default).get_body().get_content()
    return parse_qs(message)["Body" if kind == "twilio" else "Message"][0]
