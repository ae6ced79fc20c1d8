"""Users, templates and requests for whole-pipeline runs, and a checker of what came of them.

Each message's text is its idempotency key, so the provider's log can be matched to the statuses.
"""

import time
from collections import Counter, defaultdict
from operator import itemgetter

from tests.support.deployment import until

TOPICS = {"code": "notifications-transactional", "offer": "notifications-marketing"}
# So that no cap, and no hour of the day, changes what a run does.
UNRESTRICTED = {
    "delivery": {"sms_hours": {"GB": "00:00-24:00"}},
    "channels": {name: {"marketing_per_day": 1000} for name in ("sms", "email", "push")},
}
by_user = itemgetter("userId")


def template(priority, **more):
    text = {"body": "{{ text }}"}
    content = {"sms": text, "push": text, "email": text | {"subject": "Hello"}}
    definition = {"category": "news", "priority": priority, "channels": ["sms"]}
    return definition | {"variables": {"text": "string"}, "locales": {"en": content}} | more


def push_templates(api):
    api.put("/v1/templates/code", template("transactional"))
    api.put("/v1/templates/offer", template("marketing"))


def profile(number):
    return {
        "type": "profile",
        "userId": f"user-{number}",
        "phone": f"+4474{number:08}",
        "email": f"user-{number}@example.com",
        "platform": "android" if number % 2 else "ios",
        "token": f"{number:064x}",
    }


def populate(site, api, users):
    push_templates(api)
    site.produce("user-updates", map(profile, range(users)), by_user)
    for number in range(max(0, users - 20), users):
        until(lambda: api.ask("GET", f"/v1/users/user-{number}").status == 200, 300)  # noqa: B023


def request(kind, number, users, **more):
    key = f"{kind}-{number}"
    fields = {"idempotencyKey": key, "userId": f"user-{number % users}", "templateId": kind}
    return fields | {"variables": {"text": key}} | more


def send(site, kind, numbers, users, **more):
    """Returns the idempotency keys."""
    requests = [request(kind, number, users, **more) for number in numbers]
    site.produce(TOPICS[kind], requests, by_user)
    return {each["idempotencyKey"] for each in requests}


class Ledger:
    """Follows the status topic. It expects one delivery for each request."""

    def __init__(self, site):
        self._tail, self._read = site.tail("notification-status"), 0
        self.ids, self.latest = defaultdict(set), {}
        self._event_ids, self._latest_by_id = Counter(), {}

    def update(self):
        events = self._tail.all()
        for event in events[self._read :]:
            self._event_ids[event["eventId"]] += 1
            if key := event["idempotencyKey"]:
                self.ids[key].add(own_id := event["notificationId"])
                self.latest[key] = self._latest_by_id[own_id] = event
                # A request that waited, and then proved to be a repeat, names the one that stands.
                if event["reason"] == "superseded" and event["detail"] in self.ids[key]:
                    self.ids[key].remove(own_id)
                    self.latest[key] = self._latest_by_id[event["detail"]]
        self._read = len(events)
        return self

    def outcomes(self, keys):
        return Counter(self.latest.get(key, {}).get("status", "none") for key in keys)

    def until_final(self, keys, timeout=120):
        def is_done():
            time.sleep(len(keys) / 200_000)
            return not self.update().outcomes(keys).keys() & {"none", "queued", "deferred"}

        until(is_done, timeout, lambda: self.outcomes(keys))
        return self.outcomes(keys)

    def faults(self, keys, accepted):
        """What breaks a promise, given the calls that the provider accepted."""
        received = Counter(call.text for call in accepted)
        faults = [f"{name}: repeated event" for name, times in self._event_ids.items() if times > 1]
        for key in keys:
            last, times = self.latest[key], received[key]
            checks = {
                "more than one notification": len(self.ids[key]) > 1,
                "a lost code": key.startswith("code") and not times,
                "an offer sent twice": key.startswith("offer") and times > 1,
                "an unflagged duplicate": times > 1 and not last["possibleDuplicate"],
                "called sent, but never was": last["status"] in ("sent", "delivered") and not times,
                f"ended as {last['status']}": last["status"]
                not in ("sent", "delivered", "unknown"),
            }
            faults += [f"{key}: {fault}" for fault, is_found in checks.items() if is_found]
        return faults

    def summary(self, keys, accepted):
        received = Counter(call.text for call in accepted)
        flagged = sum(self.latest[key]["possibleDuplicate"] for key in keys)
        return {
            **self.outcomes(keys),
            "arrived twice": sum(received[key] > 1 for key in keys),
            "flagged": flagged,
            "never arrived": sum(not received[key] for key in keys),
        }
