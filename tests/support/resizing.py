"""Steady traffic of every kind through `belfry repartition`, and a checker of what came of it."""

import json
import subprocess
import threading
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import count
from uuid import uuid4

import pyarrow.parquet as pq
from confluent_kafka import Producer
from confluent_kafka.admin import NewTopic

from tests.support.deployment import BELFRY, until
from tests.support.judge import Crowd, key_of
from tests.support.traffic import (
    TOPICS,
    UNRESTRICTED,
    Ledger,
    by_user,
    populate,
    profile,
    request,
    template,
)

USERS = 40
OPTED_OUT, STOPPED, ERASED = range(40, 50), range(50, 60), range(60, 65)
_EVERYONE = 65
_PUBLIC_URL, _WEBHOOK = "https://belfry.test", "/v1/webhooks/sms"
_LINKED = template("marketing", locales={"en": {"sms": {"body": "{{ unsubscribe_url }}"}}})


def settings(twilio):
    return UNRESTRICTED | {
        "providers": {"sms": twilio.settings},
        "aggregation": {"window": "2s"},
        "sources": {"codes": {"topic": f"codes-{uuid4().hex}", "into": "notifications"}},
        "http": {"public_url": _PUBLIC_URL},
    }


def repartition(worker, partitions):
    command = [BELFRY, "repartition", "--to", str(partitions), "--yes", "--config", worker.config]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def finish(process):
    output = process.communicate(timeout=300)[0]
    return process.returncode, output


def _by_time(events):
    """A message's events from before and after a move are on different partitions."""
    return sorted(events, key=lambda event: datetime.fromisoformat(event["at"]))


class _Ledger(Ledger):
    def update(self):
        super().update()
        for event in _by_time(self._tail.all()):
            self.latest[event["idempotencyKey"]] = event
        return self


class Traffic:
    """Sets up what must outlast every move, and then produces until the block ends."""

    def __init__(self, site, worker, twilio, seed):
        self._site, self._worker, self._twilio, self._api = site, worker, twilio, worker.api
        self._crowd = Crowd(seed, groups=100)
        self._keys, self._late_opt_outs, self._fan_outs = set(), [], 0
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._produce)
        self._archive = worker.directory / "archive"

    def __enter__(self):
        api, source = self._api, self._site.settings["sources"]["codes"]["topic"]
        self._site.admin.create_topics([NewTopic(source, 3, 1)])[source].result()
        populate(self._site, api, _EVERYONE)
        api.put("/v1/templates/linked", _LINKED)
        api.put("/v1/templates/note", template("marketing"))
        self._first = api.post("/v1/notifications", request("linked", 0, 1, userId="user-64"))
        api.post(
            "/v1/notifications",
            request("linked", 1, 1, userId="reader", to={"phone": "+447499999999"}),
        )
        self._repeated = request("code", -1, USERS)
        self._repeated_id = api.post("/v1/notifications", self._repeated)["notificationId"]
        until(lambda: len(self._twilio.calls) == 3)
        for number in OPTED_OUT:
            api.put(f"/v1/users/user-{number}/preferences", {"categories": {"news": False}})
        for number in STOPPED:
            form = self._twilio.reply_form(profile(number)["phone"], "STOP", f"SM{number}")
            _, body, headers = self._twilio.signed(_PUBLIC_URL + _WEBHOOK, form)
            assert api.using(None).ask("POST", _WEBHOOK, body, headers).status < 300
        for number in range(USERS):
            api.put(f"/v1/audiences/club/members/user-{number}", None)
        self._thread.start()
        return self

    def __exit__(self, *fault):
        self._stop.set()
        self._thread.join()

    def _produce(self):
        options = {"partitioner": "murmur2_random", "enable.idempotence": True, "log_level": 0}
        producer = Producer(options | {"bootstrap.servers": self._site.bootstrap})

        def produce(topic, values, key):
            for each in values:
                producer.produce(self._site.topic(topic), json.dumps(each), key(each))

        source = self._site.settings["sources"]["codes"]["topic"]
        for tick in count():
            if self._stop.wait(0.2):
                break
            soon = (datetime.now(UTC) + timedelta(seconds=4)).isoformat()
            for each in (
                request("code", 2 * tick, USERS),
                request("offer", 2 * tick, USERS, campaignId=f"sale-{tick % 3}"),
                request("offer", 2 * tick + 1, USERS, scheduleAt=soon),
            ):
                produce(TOPICS[each["templateId"]], [each], by_user)
                self._keys.add(each["idempotencyKey"])
            producer.produce(source, json.dumps(code := request("code", 2 * tick + 1, USERS)))
            self._keys.add(code["idempotencyKey"])
            produce("engagement-events", self._crowd.events(20), key_of)
            self._late_opt_outs.append(user_id := f"newcomer-{tick}")
            opt_out = {"type": "preferences", "userId": user_id, "categories": {"news": False}}
            produce("user-updates", [profile(1000 + tick) | {"userId": user_id}, opt_out], by_user)
        assert not producer.flush(60)

    def stop_worker(self, *, kills=False):
        """With deliveries in the backlog, an erasure under way, and the archive part written."""
        self._api.post("/v1/switches", {"action": "pause", "target": "provider", "name": "sms"})
        self._switch_fan_out("pause")
        assert self._worker.run("archive", self._archive).returncode == 0
        for number in ERASED:
            self._api.delete(f"/v1/users/user-{number}")
        self._worker.kill() if kills else self._worker.stop()

    def _switch_fan_out(self, action):
        """Each stop leaves one request to the audience paused."""
        switch = {"action": action, "target": "campaign", "name": "club"}
        self._api.post("/v1/switches", switch)
        if action == "pause":
            self._fan_outs += 1
            fields = {"templateId": "note", "audience": "club", "campaignId": "club"}
            key = f"note-{self._fan_outs}"
            fields |= {"idempotencyKey": key, "variables": {"text": key}}
            self._api.post("/v1/notifications", fields)

    def start_worker(self):
        self._worker.start()
        self._switch_fan_out("resume")
        self._api.post("/v1/switches", {"action": "resume", "target": "provider", "name": "sms"})

    def check(self):
        site, api, twilio = self._site, self._api, self._twilio
        ledger = _Ledger(site)  # Only now does its topic have all of its partitions.
        assert ledger.until_final(self._keys) == {"sent": len(self._keys)}
        assert ledger.faults(self._keys, twilio.calls) == []
        self._check_totals()
        assert set(Counter((call.address, call.text) for call in twilio.calls).values()) == {1}

        outputs = site.tail("aggregated-notifications")
        until(
            lambda: not self._crowd.faults(outputs.all()),
            why=lambda: self._crowd.faults(outputs.all()),
        )

        def shown():
            rows = (r for n in range(50) for r in api.get(f"/v1/users/owner-{n}/inbox")["items"])
            return {row["collapse_key"]: row["params"]["count"] for row in rows}

        until(lambda: shown() == self._crowd.counts)
        self._check_consent(ledger)
        self._check_history()
        exported = self._worker.run("export", "users").stdout.splitlines()
        assert {json.loads(line)["userId"] for line in exported} >= set(self._late_opt_outs)

    def _check_totals(self):
        offers = sum(key.startswith("offer") for key in self._keys) // 2
        wanted = {f"sale-{n}": len(range(n, offers, 3)) for n in range(3)}
        wanted["club"] = USERS * self._fan_outs

        def totals():
            return {name: self._api.get(f"/v1/campaigns/{name}")["totals"] for name in wanted}

        until(lambda: totals() == {n: {"sms": {"sent": c}} for n, c in wanted.items()}, why=totals)
        assert sum(call.text.startswith("note") for call in self._twilio.calls) == wanted["club"]

    def _check_consent(self, ledger):
        api, site = self._api, self._site
        (link,) = (call.text for call in self._twilio.calls if call.address == "+447499999999")
        assert (
            api.ask("POST", link.removeprefix(_PUBLIC_URL), b"List-Unsubscribe=One-Click").status
            < 300
        )
        users = [f"user-{n}" for n in (*OPTED_OUT, *STOPPED)] + self._late_opt_outs
        refused = [request("offer", -n, 1, userId=each) for n, each in enumerate(users, 1)]
        refused += [request("code", -n, 1, to={"phone": profile(n)["phone"]}) for n in STOPPED]
        refused += [request("offer", -9999, 1, userId="reader", to={"phone": "+447499999999"})]
        site.produce(
            "notifications-marketing", [r for r in refused if r["templateId"] == "offer"], by_user
        )
        site.produce(
            "notifications-transactional",
            [r for r in refused if r["templateId"] == "code"],
            by_user,
        )
        keys = {each["idempotencyKey"] for each in refused}
        assert ledger.until_final(keys) == {"suppressed": len(keys)}

    def _check_history(self):
        api, statuses = self._api, self._site.tail("notification-status")
        assert api.post("/v1/notifications", self._repeated)["notificationId"] == self._repeated_id
        erased = lambda: {e["userId"] for e in statuses.all() if e["status"] == "erased"}  # noqa: E731
        until(lambda: erased() == {f"user-{number}" for number in ERASED})
        assert api.ask("GET", f"/v1/notifications/{self._first['notificationId']}").status == 404

        events = _by_time(statuses.to_end())
        for key in ["code--1", *sorted(self._keys)[::7]]:
            own = [event for event in events if event["idempotencyKey"] == key]
            found = api.get(f"/v1/notifications/{own[0]['notificationId']}/events")["items"]
            assert [each["eventId"] for each in found] == [each["eventId"] for each in own]
        assert self._worker.run("archive", self._archive).returncode == 0
        files = self._archive.glob("day=*/*.parquet")
        archived = [each for file in files for each in pq.read_table(file)["event_id"].to_pylist()]
        assert sorted(archived) == sorted(event["eventId"] for event in statuses.to_end())
