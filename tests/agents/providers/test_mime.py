"""The standard library's parser judges what we write."""

import re
from email import message_from_bytes, policy
from email.header import decode_header, make_header

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from agents.providers.base import Undeliverable
from agents.providers.mime import Composer, mailbox
from tests.support.fakes.clients import EMAIL, message

HEADERS = ["From", "To", "Subject", "Date", "Message-ID", "MIME-Version", "Content-Type"]
TRICKS = ["\r", "\n", " ", ".", "=", "Bcc: x", "--=_belfry", "=?utf-8?q?a=0Ab?=", "x" * 999, "Ж"]
texts = st.lists(st.sampled_from(TRICKS) | st.text(max_size=5), min_size=1).map("".join)


def compose(**fields):
    return Composer("Zoë's shop <no-reply@example.com>").compose(message(EMAIL, **fields), EMAIL)


def parse(raw):
    return message_from_bytes(raw, policy=policy.default)


def lines(text):
    return text.replace("\r\n", "\n").replace("\r", "\n")


@given(texts, texts, texts.filter(bool))
@example("D'Arc & <Co>", "From here\n.\n", "<p>a </p> \n")
def test_any_text_stays_text(title, body, html):
    raw = compose(title=title, body=body, html=html)
    mail = parse(raw)
    assert raw.isascii()
    assert max(map(len, raw.split(b"\r\n"))) <= 998
    assert mail.keys() == HEADERS
    assert [lines(part.get_content()) for part in mail.iter_parts()] == [lines(body), lines(html)]


@given(st.sampled_from("x >\n\r.Ж"), st.integers(2040, 2050) | st.integers(4090, 4100), texts)
def test_a_long_text_stays_whole_wherever_it_is_cut(filler, length, rest):
    text = (filler * length + rest) * 2
    raw = compose(body=text, html=text)
    assert not re.search(rb"\r(?!\n)|(?<!\r)\n|[ \t]\r\n", raw)
    assert max(map(len, raw.split(b"\r\n"))) <= 998
    assert [lines(part.get_content()) for part in parse(raw).iter_parts()] == [lines(text)] * 2


@pytest.mark.parametrize("line_end", ["\n", "\r\n", ""])
def test_each_reader_of_a_newsletter_gets_their_own(line_end):
    rows = [f'<p class="story">Café {"news. " * (n % 40)}{n}</p>{line_end}' for n in range(400)]
    for name in ["Ana", "Ben", "Дарья 🔔", "Ana"]:
        html = "".join([name, *rows[:200], name, *rows[200:], name])
        raw = compose(body=name, html=html)
        assert max(map(len, raw.split(b"\r\n"))) <= 76
        assert [lines(part.get_content()) for part in parse(raw).iter_parts()] == [
            name,
            lines(html),
        ]


@pytest.mark.parametrize(
    "title", ["D'Arc & <Co>", "=?utf-8?q?a?=", "Привет 🔔 " * 30 + "!", "x" * 999]
)
def test_a_subject_reads_as_it_was_written(title):
    mail = parse(compose(title=title))
    assert (mail["Subject"], mail["From"]) == (title, "Zoë's shop <no-reply@example.com>")


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        *((name, name) for name in ["Acme, Inc.", "Acme: Alerts", "Acme (Billing)", "[Acme]; HQ"]),
        *((name, name) for name in ['The "Acme" Shop', "Ana @ Acme", "I <3 Tea", "Müller, Zoë"]),
        ('"Acme, \\"Inc.\\""', 'Acme, "Inc."'),
        ("=?utf-8?q?Zo=C3=AB?=", "Zoë"),
        ("", ""),
    ],
)
def test_a_senders_name_is_shown_as_it_was_written(written, shown):
    raw = Composer(f"{written} <no-reply@example.com>").compose(message(EMAIL), EMAIL)
    (sender,) = parse(raw)["From"].addresses
    assert (sender.display_name, sender.addr_spec) == (shown, "no-reply@example.com")


@given(st.text("aé,Ж語🔔", max_size=300).map("Ж{}".format))
@example("Служба уведомлений интернет-магазина «Пример», отдел доставки")
def test_encoded_words_and_their_lines_keep_to_rfc_2047s_lengths(text):
    composer = Composer(f"{text} <no-reply@example.com>")
    raw = composer.compose(message(EMAIL, title=text), EMAIL)
    assert max(len(line) for line in raw.split(b"\r\n") if b"=?" in line) <= 76
    assert max(map(len, re.findall(rb"=\?\S+", raw))) <= 75
    for sender in (message_from_bytes(raw)["From"], composer.sender):
        assert str(make_header(decode_header(sender))) == f"{text} <no-reply@example.com>"
    assert "\n" not in composer.sender  # SES takes it as a field.


def test_every_attempt_has_the_same_message_id():
    assert {parse(compose(attempt=n))["Message-ID"] for n in (1, 2)} == {"<delivery-1@example.com>"}


def test_one_click_unsubscribe():
    url = "https://belfry.example/u/" + "t" * 200
    raw = compose(unsubscribe_url=url)
    assert f"\r\nList-Unsubscribe: <{url}>\r\n".encode() in raw
    assert parse(raw)["List-Unsubscribe-Post"] == "List-Unsubscribe=One-Click"
    with pytest.raises(Undeliverable):
        compose(unsubscribe_url=url + ">\r\nBcc: ben@example.com")


@pytest.mark.parametrize(
    "address",
    [
        "ana@example.com\r\nBcc: ben@example.com",
        "ana@example.com\n",
        "ana@example.com, ben@example.com",
        "ana@example.com> NOTIFY=NEVER",
        "=?utf-8?q?ben?=@example.com",
        "ana",
    ],
)
def test_an_address_that_could_be_read_as_more_is_refused(address):
    with pytest.raises(Undeliverable):
        mailbox(address)


def test_an_international_domain_is_encoded():
    assert mailbox("ana+news@bücher.example") == "ana+news@xn--bcher-kva.example"
