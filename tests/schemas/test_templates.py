import json
import tomllib

import pytest

from schemas.templates import check_document_id, document_json, document_version, parse_template
from tests.support.templates import OTP_TOML, fault

OTP = tomllib.loads(OTP_TOML)


def test_a_template_survives_the_wire_with_its_durations_as_text():
    template = parse_template(OTP)
    document = json.loads(document_json(template))
    assert (template.ttl, document["ttl"]) == (300_000, "5m")
    assert parse_template(document) == template


def test_the_version_follows_the_content_and_not_its_spelling():
    version = document_version(parse_template(OTP))
    respelt = dict(reversed(OTP.items())) | {
        "ttl": "300s",
        "required": False,
        "digest": None,
        "variables": {"minutes": "integer", "code": "string"},
    }
    assert document_version(parse_template(respelt)) == version
    assert document_version(parse_template(OTP | {"channels": ["email", "sms"]})) != version


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"chanels": []}, "chanels: is not known; did you mean channels?"),
        ({"channels": ["SMS"]}, "channels: 'SMS' is not known; did you mean sms?"),
        ({"channels": []}, "channels: must list at least one"),
        ({"channels": ["sms", "sms"]}, "each only once"),
        ({"priority": "marketing"}, "priority: must be transactional"),
        ({"priority": "social", "category": "Security"}, "priority: must be transactional"),
        ({"priority": "marketing", "category": "news", "required": True}, "required: overrides"),
        ({"fallback": False, "fallback_after": "1m"}, "fallback_after: needs fallback"),
        ({"digest_key": "news"}, "digest_key: needs digest"),
        ({"fallback": "yes"}, "fallback: expected `bool`"),
        ({"ttl": 300}, "ttl: 300 is not a duration"),
        ({"digest": "9999d"}, "digest: is over the limit of 365d"),
        ({"variables": {"code": "strng"}}, "variables.code: 'strng' is not known; did you mean"),
        ({"locales": {"en": {"sms": "Hi"}}}, "locales.en.sms: expected `object`"),
        ({"locales": {"en": {"sms": {"boddy": "Hi"}}}}, "sms.boddy: is not known; did you mean"),
        ({"locales": {"en": {"ttl": "5m"}}}, "locales.en.ttl: belongs at the top"),
        ({"locales": {"en": {"sms": {"body": "x" * 600_000}}}}, "over the limit of 524,288"),
    ],
)
def test_a_bad_setting_is_named(change, message):
    assert message in str(fault(parse_template, OTP | change))


@pytest.mark.parametrize("document", [None, [], "text", 7])
def test_a_template_must_be_an_object(document):
    assert "expected `object`" in str(fault(parse_template, document))


def test_the_first_fault_brings_the_others():
    first = fault(parse_template, OTP | {"ttl": "soon", "colour": "red"})
    assert [each.field for each in (first, *first.others)] == ["ttl", "colour"]


@pytest.mark.parametrize("template_id", ["", "a b", "../x", ".x", "a/b", "a\n", "x" * 129])
def test_an_id_is_safe_in_a_path(template_id):
    assert fault(check_document_id, template_id).field == "templateId"
