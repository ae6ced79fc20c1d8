import pytest

from agents.channels.push import PUSH
from agents.templates import RenderError, sms_segments
from schemas.content import Content
from tests.support.templates import fault, render

NAME = "D'Arc & <Co>"
ESCAPED = "D&#x27;Arc &amp; &lt;Co&gt;"


def link(source, **values):
    return render("push", {"body": "Hi", "url": source}, values).url


def test_a_name_is_literal_except_in_html():
    values, text = {"name": NAME}, "{{ name }}"
    assert render("sms", {"body": text}, values) == Content(NAME)
    for channel in ("push", "inbox"):
        fields = {"title": text, "body": text, "data": {"html": text}}
        assert render(channel, fields, values) == Content(NAME, NAME, data={"html": NAME})
    fields = {"subject": text, "body": text, "html": "<b>{{ name }}</b>"}
    assert render("email", fields, values) == Content(NAME, NAME, f"<b>{ESCAPED}</b>")


@pytest.mark.parametrize(
    "expression",
    ["name ~ ''", "name | trim", "names | join", "plural(1, one=name, other='# & ' ~ name)"],
)
def test_html_is_escaped_once_whatever_the_value_passes_through(expression):
    fields = {"subject": "Hi", "body": "Hi", "html": "{{ " + expression + " }}"}
    assert render("email", fields, {"name": NAME, "names": [NAME]}).html == ESCAPED


def test_a_subject_stays_on_one_line():
    fields = {"subject": "Hi {{ name }}\n", "body": "Hi"}
    content = render("email", fields, {"name": "Ana\r\nBcc: x\u2028y"})
    assert content.title == "Hi Ana Bcc: x y"


def test_a_variable_stays_inside_its_part_of_a_url():
    source = "https://example.com/o/{{ id }}?q={{ id | urlencode }}"
    assert link(source, id="a/b?c#d&e") == (
        "https://example.com/o/a%2Fb%3Fc%23d%26e?q=a%2Fb%3Fc%23d%26e"
    )


@pytest.mark.parametrize("url", ["https://example.com/a%20b?c=d&e#f", "shop://order/7", "/o/7"])
@pytest.mark.parametrize("source", ["{{ url }}", "{% if url %}{{ url }}{% else %}/home{% endif %}"])
def test_a_url_can_be_one_variable(source, url):
    assert link(source, url=url) == url


def test_an_absent_url_is_no_url():
    assert link("{{ url }}", url=None) is None


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("{{ value }}", " JavaScript:alert(1)"),
        ("{{ value }}", "data:text/html,x"),
        ("java{{ value }}:alert(1)", "script"),
        ("https://example.com/o/{{ value }}/cancel", ".."),
        ("/{{ value }}/other.example", ""),
    ],
)
def test_a_variable_cannot_make_a_link_run_code_or_leave_its_path(source, value):
    with pytest.raises(RenderError, match=r"push\.url"):
        link(source, value=value)


def test_a_tab_cannot_hide_a_scheme():
    assert link("{{ url }}", url="java\tscript:x") == "java%09script:x"


@pytest.mark.parametrize(
    "source", ["https://example.com{{ a }}", "{{ a }}/orders", "{{ '/o/' ~ a }}", "javascript:x"]
)
def test_a_url_whose_structure_is_open_is_refused(source):
    assert fault(link, source, a="x").field == "locales.en.push.url"


@pytest.mark.parametrize("unit", ["a", "Ж", '"', "😀", "e\u0301", "👩\u200d💻"])
def test_a_long_push_is_cut_between_characters(unit):
    content = render("push", {"title": "News", "body": "{{ text }}"}, {"text": unit * 5000})
    assert PUSH.max_size - 12 <= PUSH.size(content) <= PUSH.max_size
    assert content.body.replace(unit, "") == "…"


def test_a_push_fails_if_its_body_is_not_what_is_too_long():
    with pytest.raises(RenderError, match="would not help"):
        render("push", {"title": "{{ text }}", "body": "Hi"}, {"text": "x" * 4000})


def test_an_sms_is_never_cut():
    assert len(render("sms", {"body": "{{ text }}"}, {"text": "x" * 1600}).body) == 1600
    with pytest.raises(RenderError, match="1,601 characters"):
        render("sms", {"body": "{{ text }}"}, {"text": "x" * 1601})


def test_an_empty_message_is_not_sent():
    with pytest.raises(RenderError, match="is empty"):
        render("sms", {"body": "{{ text }}"}, {"text": None})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{" * 69 + "Ж", ("UCS-2", 1)),
        ("a" * 159 + "€", ("GSM-7", 2)),
        ("é" * 160, ("GSM-7", 1)),
        ("a" * 306, ("GSM-7", 2)),
        ("a" * 152 + "€" + "a" * 152, ("GSM-7", 3)),
        ("`", ("UCS-2", 1)),
        ("😀" * 35, ("UCS-2", 1)),
        ("😀" * 67, ("UCS-2", 3)),
    ],
)
def test_segments_are_counted_as_carriers_count_them(text, expected):
    assert sms_segments(text) == expected
