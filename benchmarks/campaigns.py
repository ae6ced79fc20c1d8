"""Marketing messages of the sizes that real ones have, made from a seed."""

import random
import re

HTML_BYTES = 60_000
REFERENCE = re.compile(rb"ref-\d{9}")
"""Every message quotes its idempotency key, so a provider's log can be matched to the requests."""

_NAMES = ["Ana", "Ben", "Zoë", "Maximilian", "Søren", "Priya", "José María", "Li", "Дарья"]
_WORDS = (
    "the a of and for with your our new this week autumn kitchen garden linen oak wool recipe "
    "collection weekend favourite handmade delivery members save today makers colours story"
)
_ACCENTED = ["café", "crème", "€25", "—", "it’s"]
_STORY = """\
<tr>
  <td class="story" align="left" style="padding:24px 32px;font-family:Helvetica,Arial,sans-serif">
    <img src="https://cdn.example.com/{0:x}.jpg" width="536" alt="{1}" style="display:block">
    <h2 style="margin:16px 0 8px;font-size:22px;line-height:28px;color:#1a1a1a">{1}</h2>
    <p style="margin:0 0 16px;font-size:16px;line-height:24px;color:#444444">{2}</p>
    <a href="https://shop.example.com/p/{0:x}?utm_source=newsletter" class="button">Read on</a>
  </td>
</tr>
"""


def _sentence(chance, length):
    words = chance.choices(_WORDS.split(), k=length - 1)
    words.insert(chance.randrange(length), chance.choice(_ACCENTED))
    return " ".join(words).capitalize() + "."


def content(seed):
    """A template's text for each channel."""
    chance, stories, summaries = random.Random(seed), [], []
    while len("".join(stories).encode()) < HTML_BYTES:
        number, heading = chance.getrandbits(48), _sentence(chance, 5)
        stories.append(_STORY.format(number, heading, _sentence(chance, 60)))
        summaries.append(f"{heading}\nhttps://shop.example.com/p/{number:x}\n")
    stories.insert(len(stories) // 2, "<tr><td>{{ name }}, you have {{ points }} points.</td></tr>")
    html = (
        '<!doctype html>\n<html lang="en"><body><p>Hello {{ name }},</p>\n<table width="600">\n'
        + "".join(stories)
        + '</table>\n<p>{{ ref }} <a href="{{ unsubscribe_url }}">Unsubscribe</a></p></body></html>'
    )
    plain = ["{{ ref }}\n\nHello {{ name }},\n", *summaries, "Unsubscribe: {{ unsubscribe_url }}"]
    offer = (
        f"{{{{ name }}}}, your {{{{ points }}}} points are worth {chance.randrange(10, 50)}% off "
        "until Sunday. See https://shop.example.com/o/{{ ref }}"
    )
    link = {"url": "https://shop.example.com/offers", "data": {"campaign": f"autumn-{seed}"}}
    return {
        "email": {
            "subject": "{{ name }}, it’s autumn",
            "body": "\n".join(plain),
            "html": html,
        },
        "sms": {"body": f"{offer} Reply STOP to opt out"},
        "push": {"title": _sentence(chance, 5), "body": offer, **link},
        "webhook": {"title": "An offer", "body": offer, **link},
        "chat": {"title": "An offer", "body": offer},
    }


def template(seed, channel):
    return {
        "category": "news",
        "priority": "marketing",
        "channels": [channel],
        "variables": {"name": "string", "points": "string", "ref": "string"},
        "locales": {"en": {channel: content(seed)[channel]}},
    }


def readers(seed, count):
    """Each message's variables."""
    chance = random.Random(seed)
    return [
        {"name": chance.choice(_NAMES), "points": str(chance.randrange(5000)), "ref": f"ref-{n:09}"}
        for n in range(seed * count, (seed + 1) * count)
    ]


def filled(text, variables):
    for name, value in variables.items():
        text = text.replace(f"{{{{ {name} }}}}", value)
    return text
