"""A world with one reachable user and a few templates, which most tests of the rules start from."""

import tomllib
from collections import Counter

import msgspec

from agents.providers.registry import settings_type
from schemas.secret import Secret
from schemas.settings import Settings
from schemas.times import Duration
from tests.support.world import World

PHONE, EMAIL, TOKEN = "+442079460123", "ana@example.com", "ana-phone"

_TEXT = """
variables = { text = "string?" }
[locales.en]
sms.body = "sms %(body)s"
push.body = "push %(body)s"
inbox.body = "inbox %(body)s"
email = { subject = "subject", body = "email %(body)s" }
"""


def settings(toml=""):
    def custom(kind, text):
        return Secret(text) if kind is Secret else Duration.parse(text)

    document = tomllib.loads(toml)
    providers = {
        name: msgspec.convert(own, settings_type(own["kind"]), dec_hook=custom)
        for name, own in document.pop("providers", {}).items()
    }
    rest = msgspec.convert(document, Settings, dec_hook=custom)
    return msgspec.structs.replace(rest, providers=providers)


def template(channels="sms", body="{{ text }}", **options):
    """Transactional, unless it is told otherwise. `channels` are separated by spaces."""
    options = {"category": "orders", "priority": "transactional"} | options
    options["channels"] = channels.split()
    lines = (f"{name} = {msgspec.json.encode(value).decode()}" for name, value in options.items())
    return "\n".join(lines) + _TEXT % {"body": body}


def offer(channels="email", **options):
    return template(channels, **{"category": "offers", "priority": "marketing"} | options)


class Scene(World):
    """`ana` has a phone, an email and a device. `order` goes by SMS, and `offer` by email."""

    def __init__(self, toml="", **options):
        super().__init__(settings(toml), **options)
        self.sms, self.email, self.push = map(self.providers.get, ("sms", "email", "push"))
        self.template("order", template())
        self.template("offer", offer())
        self.update("ana", phone=PHONE, email=EMAIL)
        self.update("ana", "device", platform="ios", token=TOKEN)

    def send(self, template_id, user_id="ana", text="hello", **fields):
        return self.submit(
            userId=user_id, templateId=template_id, **{"variables": {"text": text}} | fields
        )

    def prefer(self, user_id="ana", **preferences):
        self.update(user_id, "preferences", **preferences)

    def crowd(self, size):
        """Users who each have an email and a phone."""
        names = [f"user{number}" for number in range(size)]
        for number, name in enumerate(names):
            self.update(name, email=f"{name}@example.com", phone=f"+44207946{1000 + number}")
        return names

    def steps(self, notification_id):
        return [(e["status"], e["reason"]) for e in self.statuses(notificationId=notification_id)]

    def traces(self, *texts):
        """The tables whose raw bytes hold any of these."""
        wanted = [text.encode() for text in texts]
        return {name for name, k, v in self.stored() if any(w in k + v for w in wanted)}


def bodies(provider):
    return [message.content.body for message in provider.accepted]


def per_user(provider):
    return Counter(message.user_id for message in provider.accepted)
