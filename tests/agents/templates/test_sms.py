"""What Belfry itself writes into an SMS stays in GSM-7 where it can."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents.templates import sms_segments
from tests.support.templates import body, render

AUGUST = "2027-08-14T21:30:00Z"


def sms(source, value, locale="en-US", written_in="en"):
    return render("sms", {"body": source}, {"v": value}, locale, written_in=written_in).body


@pytest.mark.parametrize(
    ("expression", "value", "locale", "expected"),
    [
        ("v | time", AUGUST, "en-US", "9:30 PM"),
        ("v | date", AUGUST, "fr", "14 aout 2027"),
        ("v | date", "2027-02-01", "fr", "1 févr. 2027"),
        ("v | number", 1234.5, "fr", "1 234,5"),
        ("v | number", -1234, "sv", "-1 234"),
        ("v | number", 1234, "de-CH", "1'234"),
        ("v | money('EUR')", 1234.5, "de", "1.234,50 €"),
        ("v | money('INR')", -5, "en-IN", "-INR 5.00"),
        ("v | money('PLN')", 5, "pl", "5,00 PLN"),
        ("v | money('ILS')", 5, "he", "5.00 ILS"),
        ("v | truncate(8)", "a long name", "en", "a lon..."),
        ("v | isolate", "Ana", "en", "Ana"),
        ("v | time | lower ~ '!'", AUGUST, "en-US", "9:30 pm!"),
    ],
)
def test_filters_keep_to_gsm(expression, value, locale, expected):
    assert sms("{{ " + expression + " }}", value, locale) == expected


def test_a_plurals_count_keeps_to_gsm():
    assert sms("{{ plural(v, one='#', other='# points') }}", 2000, "fr", "fr") == "2 000 points"


def test_what_cannot_be_gsm_or_is_not_ours_is_left_alone():
    assert sms("{{ v | date('MMMM') }}", AUGUST, "ru") == "августа"
    assert sms("Итого {{ v | money('RUB') }}", 5, "ru", "ru") == "Итого 5,00\xa0₽"
    assert sms("Hi {{ v }}", "Zoë’s") == "Hi Zoë’s"
    assert body("{{ v | time }}", v=AUGUST) == "9:30\u202fPM"


@given(
    st.sampled_from(["en-US", "en-CA", "fr-CA", "de-CH", "es", "pt-BR", "pl", "cs", "tr", "vi"]),
    st.sampled_from(["USD", "EUR", "INR", "TRY", "VND", "KRW", "NGN", "XOF", "CZK"]),
    st.integers(-(10**9), 10**9),
    st.datetimes().filter(lambda moment: 1971 < moment.year < 3000),
)
def test_latin_locales_never_cost_an_sms_its_alphabet(locale, currency, amount, moment):
    source = "{{ v.n | money(v.c) }} {{ v.n | number }} {{ v.t | date('full') }} {{ v.t | time }}"
    text = sms(source, {"n": amount, "c": currency, "t": moment.isoformat()}, locale)
    assert sms_segments(text).encoding == "GSM-7"
