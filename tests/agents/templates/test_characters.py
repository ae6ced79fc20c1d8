"""People's text cannot disturb a sentence, and is never cut inside a character."""

from itertools import accumulate

import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from agents.templates.characters import display_name, shorten
from tests.support.templates import body, build, render

FAMILY, FLAG = "👨\u200d👩\u200d👧", "🇫🇷"
GRAPHEMES = [
    *(FAMILY, FLAG, "👍🏽", "1\ufe0f\u20e3", "e\u0301", "\u1112\u1161\u11ab", "क्षि", "กำ"),
    "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
]
texts = st.lists(st.sampled_from([*GRAPHEMES, "a", "🇩", "\u200d"]), min_size=1).map("".join)


@pytest.mark.parametrize("unit", GRAPHEMES)
def test_no_way_of_cutting_leaves_half_a_character(unit):
    text = unit * 3
    assert body("{{ text | truncate(n) }}", text=text, n=2 * len(unit)) == unit + "…"
    source = "{{ text[:1] }} {{ text[0] }} {{ text | first }} {{ text | last }} {{ text[-1:] }}"
    assert body(source, text=text).split(" ") == [unit] * 5


@given(texts, st.data())
def test_shortening_keeps_as_many_whole_graphemes_as_fit(text, data):
    length = data.draw(st.integers(0, len(text) - 1))
    prefixes = accumulate(regex.findall(r"\X", text), initial="")
    assert shorten(text, length) == [each for each in prefixes if len(each) <= length][-1] + "…"


@given(texts, st.integers(-40, 40))
def test_two_slices_meet_between_graphemes(text, n):
    head, tail = body("{{ text[:n] }}|{{ text[n:] }}", text=text, n=n).split("|")
    assert regex.findall(r"\X", head) + regex.findall(r"\X", tail) == regex.findall(r"\X", text)


@pytest.mark.parametrize(
    "name",
    [
        *("Sam\u202e", "\u202dSam", "Sam\u202b", "Sam\u2067", "\u2069Sam", "\u200fSam\u061c"),
        *("Sam\0", "S\x1bam\x08", "Sam\x9b", "Sam\r\n", "\u2028Sam", "Sam\x85"),
    ],
)
@pytest.mark.parametrize("language", ["en", "ar"])
def test_a_value_cannot_disturb_its_sentence(name, language):
    text, values = "<{{ name }} liked it>", {"name": name}
    for channel in ("push", "inbox"):
        content = render(channel, {"title": text, "body": text}, values, written_in=language)
        assert content.title == content.body == "<Sam liked it>"
    assert render("sms", {"body": text}, values, written_in=language).body == "<Sam liked it>"


def test_html_loses_controls_and_data_is_exact():
    values, text = {"name": "<Sam>\u202e\nLee"}, "{{ name }}"
    mail = render("email", {"subject": text, "body": text, "html": text}, values)
    assert (mail.title, mail.html) == ("<Sam> Lee", "&lt;Sam&gt;\nLee")
    assert render("push", {"body": "Hi", "data": {"name": text}}, values).data == values


@pytest.mark.parametrize(
    "name", [FAMILY, "می\u200cخواهم", "a\xa0b\tc", "\u2067שלום\u2069", "א\u200eb"]
)
def test_invisible_characters_that_belong_to_a_name_stay(name):
    assert body("Hi {{ name }}!", name=name) == f"Hi {name}!"


def test_direction_marks_that_the_author_or_the_locale_wrote_stay():
    assert body("a{{ '\u200f' }}") == "a\u200f"
    assert body("{{ 5 | money('ILS') }}", locale="he").startswith("\u200f")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("From {{ v }}", "From a b"),
        ("{{ v }} wrote", "a b wrote"),
        ("{{ v ~ ' wrote' }}", "a b wrote"),
        ("{% if v %}From {% endif %}{{ v }}", "From a b"),
        ("{% for each in [1, 2] %}{{ v }}, {% endfor %}", "a b, a b,"),
        ("{{ v }}", "a\n\nb"),
        ("To:\n  {{ v | upper }}\nBye", "To:\n  A\n\nB\nBye"),
        ("To:\n{% if v %}{{ v }}{% else %}nobody{% endif %}\nBye", "To:\na\n\nb\nBye"),
        ("{% for each in [1, 2] %}{{ v }}\n{% endfor %}", "a\n\nb\na\n\nb"),
        ("To: {{ v | multiline }}", "To: a\n\nb"),
        ("To: {{ [1, 2] | join('\\n') }}", "To: 1\n2"),
        ("{% set end = '\\nBye' %}Hi{{ end }}", "Hi\nBye"),
    ],
)
def test_line_breaks_stay_on_a_line_of_their_own_or_when_asked_for(source, expected):
    assert body(source, v="a\n\nb\u202e") == expected


@pytest.mark.parametrize(
    "name", ["   ", "\n", "\xa0\u3000", "\u200b", "\u3164", "\u2800", "\u202e"]
)
def test_a_name_that_shows_nothing_is_absent(name):
    fields = {"body": "{{ name | default('Someone') }} liked it"}
    compiled = build({"en": {"sms": fields}}, variables={"name": "string?"})
    assert compiled.render("sms", {"name": name}, "en", "UTC", "en").body == "Someone liked it"
    assert display_name(name) is None


@given(st.text("a \n\r\0\u2028\u202e\u202c\u2066\u2068\u2069"))
def test_any_value_leaves_one_line_with_every_isolate_closed(value):
    line = body("<{{ value }}>", value=value)
    assert regex.fullmatch(r"<([a ]|[\u2066\u2068][a ]*\u2069)*>", line)
