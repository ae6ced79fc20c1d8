"""The whole pipeline under random faults, judged by what the providers saw."""

import random
from collections import Counter, defaultdict

import pytest

from agents.providers import base
from schemas.requests import request_topic
from schemas.status import IN_PROGRESS
from tests.support.scenes import Scene, offer, template
from tests.support.world import Scripted

TEMPLATES = {
    "all": template("sms email push inbox"),
    "code": template("sms email push", fallback=True, fallback_after="5s", ttl="2m"),
    "chain": template("push sms email", fallback=True),
    "summary": template("email", digest="20s"),
    "offer_all": offer("sms email push"),
    "offer_chain": offer("push sms email", fallback=True, fallback_after="10s"),
    "offer_summary": offer("push email", fallback=True, digest="30s"),
}
FAULTS = [
    *[base.RetryLater("503"), base.InDoubt("timeout")] * 4,
    base.Throttled("429", 1000),
    base.BadCredentials("401"),
    base.Undeliverable("400"),
    base.DeadAddress("410"),
]


class Storm(Scene):
    def __init__(self, seed):
        random.seed(seed)  # Jitter and ids too.
        providers = {name: Scripted(name) for name in ("push", "email")}
        providers |= {"sms": Scripted("sms", sends_receipts=True), "spare": Scripted("sms")}
        toml = 'delivery.deadline = "10m"\nchannels.email.marketing_per_day = 50'
        super().__init__(toml, providers=providers)
        self.names, self.keys, self.raging = self.crowd(12), set(), True
        self.reached = Counter()
        for name, provider in providers.items():
            provider.behaviour = lambda message, name=name: self.answer(name, message)
        for template_id, source in TEMPLATES.items():
            self.template(template_id, source)

    def answer(self, name, message):
        error = random.choice(FAULTS) if self.raging and random.random() < 0.35 else None
        if error is None or (isinstance(error, base.InDoubt) and random.random() < 0.5):
            final = "delivered"
            if name == "sms":
                final = random.choice([final, final, base.RetryLater("30017"), FAULTS[-2]])
                for result in ("sent", final, final):
                    self.later(random.randrange(9000), lambda r=result: self.webhook(message, r))
            self.reached[message.delivery_id] += final == "delivered"
        return error

    def act(self):
        name, chance = random.choice(self.names), random.random()
        self.loses_outcomes = random.random() < 0.1
        random.choice(list(self.providers.values())).takes_ms = random.choice([0, 0, 300, 4000])
        if chance < 0.55:
            self.ask_for(name, random.choice(list(TEMPLATES)))
        elif chance < 0.65:
            self.engage(name, target_user_id=random.choice(self.names[:3]))
        elif chance < 0.75:
            self.update(name, "device", platform="ios", token=f"token{random.randrange(20)}")
        elif chance < 0.8:
            self.update(name, email=f"{random.randrange(20)}@example.com")
        elif chance < 0.85:
            self.prefer(name, channels={random.choice(["sms", "email"]): random.random() < 0.7})
        elif chance < 0.9 and self.statuses():
            self.cancel(random.choice(self.statuses()[-20:])["notificationId"])
        elif chance < 0.95 and self.letters():
            if (letter := random.choice(self.letters()))["reason"] != "in_doubt":
                self.replay(letter)
        else:
            self.order(random.choice(["pause", "resume", "resume", "cancel"]), "campaign", "c")
        self.advance(random.choice(["1ms", "200ms", "2s"]))

    def ask_for(self, name, template_id):
        request = self.request(
            userId=name,
            templateId=template_id,
            campaignId=random.choice(["c", None, None]),
            scheduleAt=random.choice([None, None, self.now_ms() + 5000]),
            to=random.choice([None, None, None, {"phone": "+442079460888"}]),
        )
        self.keys.add(request["idempotencyKey"])
        topic = request_topic("marketing" if "offer" in template_id else "transactional")
        self.publish(topic, *[request] * random.randint(1, 2), partition=random.randrange(3))


@pytest.mark.parametrize("seed", range(8))
def test_every_request_ends_and_nothing_is_doubled_unannounced(seed):
    world = Storm(seed)
    for _ in range(250):
        world.act()
    world.raging = world.loses_outcomes = False
    world.order("resume", "campaign", "c")
    world.advance("26h")

    events, by_delivery, ids = world.statuses(), defaultdict(list), defaultdict(set)
    for event in events:
        by_delivery[event["deliveryId"]].append(event)
        ids[event["idempotencyKey"] or event["notificationId"]].add(event["notificationId"])
    assert len({event["eventId"] for event in events}) == len(events)
    assert world.keys <= ids.keys()
    for (notification_id,) in ids.values():
        assert world.status(notification_id).status not in IN_PROGRESS
    repeated = [by_delivery[each] for each, times in world.reached.items() if times > 1]
    for own in repeated:
        assert own[0]["priority"] != "marketing"
        assert own[-1]["possibleDuplicate"]
    assert {letter["code"] for letter in world.letters()} == {"undelivered"}
    assert world.stored("pending", "deliveries", "digests", "delivery-timers") == []
