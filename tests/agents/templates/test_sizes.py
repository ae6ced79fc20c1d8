import pytest

from agents.channels.inbox import INBOX
from agents.templates import RenderError
from tests.support.templates import render


def test_an_email_is_never_cut():
    fields = {"subject": "Hi", "body": "{{ text }}"}
    assert len(render("email", fields, {"text": "a" * 524_000}).body) == 524_000
    with pytest.raises(RenderError, match="limit of 524,288"):
        render("email", fields, {"text": "a" * 524_288})


def test_a_long_inbox_row_is_cut():
    content = render("inbox", {"body": "{{ text }}"}, {"text": "a" * 20_000})
    assert content.body.endswith("a…") and INBOX.size(content) == 16 * 1024


@pytest.mark.parametrize("padding", ["", "a" * 4])
@pytest.mark.parametrize("unit", ["🇫🇷", "\u1112\u1161\u11ab", "क्षि", "กำ"])
def test_the_push_limit_falls_between_graphemes(unit, padding):
    content = render("push", {"body": "{{ text }}"}, {"text": padding + unit * 2000})
    assert content.body.replace(unit, "") == padding + "…"
