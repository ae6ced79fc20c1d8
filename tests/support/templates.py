"""Builds small templates for tests."""

import pytest

from agents.templates import compile_template
from schemas.errors import Invalid
from schemas.templates import parse_template

OTP_TOML = """\
category = "security"
priority = "transactional"
channels = ["sms", "email"]
fallback = true
ttl = "5m"
variables = { code = "string", minutes = "integer" }

[locales.en.sms]
body = "{{ code }} is your code for {{ plural(minutes, one='# minute', other='# minutes') }}."

[locales.en.email]
subject = "Your code"
body = "Your code is {{ code }}."
html = "<p>Your code is <b>{{ code }}</b>.</p>"
"""

SALE_TOML = """\
category = "offers"
priority = "marketing"
channels = ["sms"]
variables = { first_name = "string", price = "number", points = "integer?", vip = "boolean?" }

[locales.en.sms]
body = "{{ first_name }}, it is {{ price | money('EUR') }} today."
"""

_KINDS = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "list",
    dict: "object",
    type(None): "string?",
}


def build(locales, **settings):
    channels = list(next(iter(locales.values())))
    document = {"category": "orders", "priority": "transactional", "channels": channels}
    return compile_template("sample", parse_template(document | {"locales": locales} | settings))


def render(channel, fields, values, locale="en", timezone="UTC", written_in="en"):
    """Renders one section, with each variable declared as the type of its value."""
    variables = {name: _KINDS[type(value)] for name, value in values.items()}
    compiled = build({written_in: {channel: fields}}, variables=variables)
    return compiled.render(channel, values, locale, timezone, "en")


def body(source, locale="en", timezone="UTC", written_in="en", **values):
    fields = {"subject": "Hi", "body": source}
    return render("email", fields, values, locale, timezone, written_in).body


def fault(function, *arguments, **keywords):
    with pytest.raises(Invalid) as raised:
        function(*arguments, **keywords)
    return raised.value
