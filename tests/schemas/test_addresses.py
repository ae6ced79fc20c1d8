import pytest

from schemas.addresses import (
    clean_address,
    clean_email,
    clean_locale,
    clean_phone,
    clean_zone,
    fingerprint,
    locate_phone,
    masked,
)
from schemas.errors import Invalid
from schemas.users import clean_clock


@pytest.mark.parametrize(
    ("clean", "written", "stored"),
    [
        (clean_phone, "+44 07700 900123", "+447700900123"),
        (clean_phone, " +44 (0)20 7946-0123 ", "+442079460123"),
        (clean_phone, "+1 (202) 555.0100", "+12025550100"),
        (clean_phone, "\u200e+44 20 7946 0123\u200e", "+442079460123"),
        (clean_phone, "\u202a+1\u00a0(202)\u00a0555\u20110100\u202c", "+12025550100"),
        (clean_phone, "'+442079460123", "+442079460123"),
        (clean_phone, '="+442079460123"', "+442079460123"),
        (clean_phone, "tel:+44-20-7946-0123", "+442079460123"),
        (clean_phone, "(+44) 20 7946 0123", "+442079460123"),
        (clean_phone, "＋４４２０７９４６０１２３", "+442079460123"),
        (clean_phone, "+٤٤٢٠٧٩٤٦٠١٢٣", "+442079460123"),
        (clean_phone, "+52 1 55 1234 5678", "+525512345678"),
        (clean_phone, "+52 044 55 1234 5678", "+525512345678"),
        (clean_phone, "+54 9 11 2345 6789", "+5491123456789"),
        (clean_email, "\u200bana@example.com\u200e", "ana@example.com"),
        (clean_email, "ana＠example.com", "ana@example.com"),
        (clean_email, "a" * 64 + "@example.com", "a" * 64 + "@example.com"),
        (clean_email, " Ana+x@Example.COM ", "Ana+x@example.com"),
        (clean_email, "ana@bücher.example", "ana@xn--bcher-kva.example"),
        (clean_locale, "FR_ca.UTF-8", "fr-CA"),
        (clean_locale, "zh-hant-tw", "zh-Hant-TW"),
        (clean_locale, "en_US@rg=gbzzzz", "en-US"),
        (clean_locale, "th_TH@calendar=buddhist;numbers=thai", "th-TH"),
        (clean_locale, "zh_TW_#Hant", "zh-Hant-TW"),
        (clean_locale, "sr__#Latn", "sr-Latn"),
        (clean_locale, "ja_JP_JP_#u-ca-japanese", "ja-JP"),
        (clean_locale, "en-US-u-ca-gregory-fw-mon-mu-celsius", "en-US"),
        (clean_locale, "sr_RS.UTF-8@latin", "sr-Latn-RS"),
        (clean_locale, "de_DE@euro", "de-DE"),
        (clean_locale, "en_US_POSIX", "en-US"),
        (clean_locale, "pt-rBR", "pt-BR"),
        (clean_locale, "b+es+419", "es-419"),
        (clean_locale, "iw_IL", "he-IL"),
        (clean_locale, "zh-CHT", "zh-Hant"),
        (clean_locale, "ca-ES-valencia", "ca-ES-valencia"),
        (clean_locale, "fr-CH, fr;q=0.9, *;q=0.5", "fr-CH"),
        (clean_locale, "C.UTF-8", None),
        (clean_zone, "Pacific Standard Time", "America/Los_Angeles"),
        (clean_zone, "utc", "UTC"),
        (clean_zone, "america/new york", "America/New_York"),
        (clean_clock, "8:00", "08:00"),
        (clean_clock, "10:30 PM", "22:30"),
        (clean_clock, "24:00", "00:00"),
    ],
)
def test_one_spelling_is_kept(clean, written, stored):
    assert clean(written, "field") == stored


@pytest.mark.parametrize(
    ("clean", "written", "problem"),
    [
        (clean_phone, "07700 900123", "country code"),
        (clean_phone, "+999 1234567", "known country code"),
        (clean_phone, "+1 555 0100", "number of digits"),
        (clean_email, "a@example.com, b@example.com", "one address"),
        (clean_email, "a@example.com\r\nBcc: b@example.com", "one address"),
        (clean_email, "ana@localhost", "one address"),
        (clean_phone, "+1 202 555 0100 x12", "then digits"),
        (clean_email, "a" * 65 + "@example.com", "64 characters"),
        (clean_email, "a" * 64 + "@" + ("b" * 63 + ".") * 3 + "com", "254 characters"),
        (clean_email, "zoë@example.com", "ASCII"),
        (clean_email, "=?utf-8?q?ben?=@example.com", "ASCII"),
        (clean_email, "ana@192.0.2.10", "domain name"),
        (clean_locale, "ana@example.com", "language tag"),
        (clean_locale, "English", "language tag"),
        (clean_zone, "../etc/passwd", "IANA"),
        (clean_clock, "24:30", "time of day"),
    ],
)
def test_the_rest_is_refused_with_a_reason(clean, written, problem):
    with pytest.raises(Invalid, match=f"^field: .*{problem}"):
        clean(written, "field")


@pytest.mark.parametrize("written", ["+5215512345678", "'+525512345678", "\u200e+52 55 1234 5678"])
def test_a_stop_or_a_lookup_finds_the_stored_number(written):
    assert clean_address(written) == "+525512345678"


@pytest.mark.parametrize("stored", ["a" * 65 + "@example.com", "zoë@example.com", "tel:token"])
def test_an_address_that_an_earlier_release_stored_can_be_looked_up(stored):
    assert clean_address(stored) == stored


def test_a_number_gives_its_country_and_zones():
    assert locate_phone("+12025550100") == ("US", ("America/New_York",))


def test_case_matters_in_a_token_and_not_in_an_email():
    assert fingerprint("Ana@example.com") == fingerprint("ana@example.com")
    assert fingerprint("Token") != fingerprint("token")


def test_a_masked_address_cannot_be_used():
    addresses = ["ana@example.com", "+442079460123", "0123456789abcdef"]
    assert list(map(masked, addresses)) == ["a***@example.com", "+44***123", "***cdef"]
