import gzip
import json
from codecs import BOM_UTF8

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schemas.errors import Invalid, Malformed, TooLarge
from schemas.requests import decode_request
from schemas.wire import parse_json
from tests.support.inputs import REQUEST, event, request, update

CLEAN = json.dumps(REQUEST).encode()


def test_integer_ids_blanks_and_unknown_fields_are_harmless():
    assert event(actor_id=456, action="", data=None, extra=[1]) == event(actor_id="456")
    assert request(userId=7, variables=None, priority="", to=None) == request(userId="7")


def test_a_token_loses_the_line_break_that_was_pasted_with_it():
    assert update(platform="ios", token="abc\n").token == "abc"


@pytest.mark.parametrize(
    ("read", "fields", "field"),
    [
        (event, {"timestamp": "yesterday"}, "timestamp"),
        (event, {"actor_id": ""}, "actor_id"),
        (event, {"entity_id": "x" * 257}, "entity_id"),
        (event, {"data": {"a": json.loads("[" * 40 + "]" * 40)}}, "data"),
        (request, {"userId": None}, "userId"),
        (request, {"ttlSeconds": 0}, "ttlSeconds"),
        (request, {"to": {"email": "ana"}}, "to.email"),
        (update, {"token": "abc"}, "platform"),
        (update, {"type": "device", "platform": "ios"}, "token"),
        (update, {"platform": "ios", "token": "+442079460123"}, "token"),
        (update, {"type": "preferences", "quietHours": {"start": "22:00"}}, "quietHours.end"),
    ],
)
def test_an_error_names_its_field(read, fields, field):
    with pytest.raises(Invalid) as raised:
        read(**fields)
    assert raised.value.field == field


@pytest.mark.parametrize(
    ("raw", "kind"), [(b"", Malformed), (b"\xff{", Malformed), (b" " * 200_000, TooLarge)]
)
def test_what_is_no_request_at_all(raw, kind):
    with pytest.raises(kind):
        decode_request(raw)


def test_empty_maps_and_lists_as_php_and_lua_write_them():
    assert request(variables=[], to=[]) == request()
    assert event(data=[]).data == {}
    assert update(categories=[], channels=[], quietHours=[], clear={}) == update(
        categories={}, channels={}, clear=[]
    )
    assert request(channels={"0": "sms", "2": "email"}).channels == ["sms", "email"]
    with pytest.raises(Invalid, match=r"^variables: expected `object`"):
        request(variables=["a"])


def test_booleans_and_numbers_as_databases_and_forms_give_them():
    choices = update(categories={"a": 0, "b": "false", "c": 1, "d": "true"}).categories
    assert choices == {"a": False, "b": False, "c": True, "d": True}
    assert request(ttlSeconds="60") == request(ttlSeconds=60.0) == request(ttlSeconds=60)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (rb"Sunrise \ud83d", "Sunrise \ufffd"),
        (rb"\uDE00 and \uD83D\uD83D\uDE00", "\ufffd and \ufffd😀"),
        (rb"\\ud83d is text, \ud83d is not", "\\ud83d is text, \ufffd is not"),
        (b"Sunrise \xf0\x9f", "Sunrise \ufffd"),
        (b"Caf\xc3...", "Caf\ufffd..."),
        ("Привет".encode()[:-1], "Приве\ufffd"),
        (b"Sunrise \xed\xa0\xbd!", "Sunrise \ufffd!"),
    ],
)
def test_half_a_character_is_replaced(written, read):
    raw = CLEAN[:-1] + b', "variables": {"%s": "%s"}}' % (written, written)
    assert decode_request(raw).variables == {read: read}


@settings(max_examples=200, derandomize=True)
@given(st.text(st.sampled_from('a\\"ud8é中😀 ')), st.integers(0, 20))
def test_text_cut_anywhere_keeps_its_whole_characters(text, units):
    cut = text.encode("utf-16-le")[: 2 * units]
    raw = json.dumps([cut.decode("utf-16-le", "surrogatepass")] * 2).encode()
    assert parse_json(raw) == [cut.decode("utf-16-le", "replace")] * 2


@pytest.mark.parametrize("name", ["José", "Müller", "Strauß"])
def test_another_encoding_is_refused_and_not_replaced(name):
    with pytest.raises(Malformed, match="UTF-8"):
        parse_json(f'"{name}"'.encode("latin-1"))


def test_a_byte_order_mark_is_skipped():
    assert decode_request(BOM_UTF8 + CLEAN) == request()


@pytest.mark.parametrize(
    ("value", "named"),
    [
        (b"\0\0\0\0\x07" + CLEAN, "schema registry"),
        (b"\x03\0" + bytes(16) + CLEAN, "AWS Glue"),
        (b"Obj\x01\x04", "Avro"),
        (gzip.compress(CLEAN, mtime=0), "gzip"),
        (CLEAN.decode().encode("utf-16"), "UTF-16"),
        ({"schema": {"type": "struct"}, "payload": REQUEST}, "schemas.enable=false"),
        ({"specversion": "1.0", "type": "a", "data": REQUEST}, "CloudEvents"),
        ({"before": None, "after": REQUEST, "op": "c", "source": {}}, "Debezium"),
        ({"TopicArn": "arn", "Message": CLEAN.decode()}, "raw message delivery"),
        (CLEAN.decode(), "twice"),
        ([REQUEST], "array"),
    ],
)
def test_a_wrapper_is_named(value, named):
    with pytest.raises(Invalid, match=named):
        decode_request(value if isinstance(value, bytes) else json.dumps(value).encode())


def test_a_valid_message_may_have_the_keys_of_an_envelope():
    assert request(schema=1, payload=2, specversion="1.0") == request()
