import pytest
from babel.localedata import locale_identifiers
from hypothesis import given
from hypothesis import strategies as st

from agents.templates import RenderError
from agents.templates.locales import choose, normalise
from tests.support.templates import body, build, fault

MINUTES = "{{ plural(n, one='# minute', other='# minutes') }}"


def named(*tags, **settings):
    return build({tag: {"sms": {"body": tag}} for tag in tags}, **settings)


@pytest.mark.parametrize(
    ("locale", "expected"),
    [
        ("fr-CA", "fr-CA"),
        ("FR_ca", "fr-CA"),
        ("fr-BE", "fr"),
        ("fr-JP-u-nu-latn", "fr"),
        ("zh-TW", "zh-Hant"),
        ("zh-CN", "zh"),
        ("iw", "he"),
        ("ja", "de"),
        ("", "de"),
        ("../not a locale\0", "de"),
    ],
)
def test_a_locale_falls_back_to_its_parents_and_then_the_default(locale, expected):
    compiled = named("en", "de", "fr", "fr-CA", "zh", "zh-Hant", "he")
    assert compiled.render("sms", {}, locale, "UTC", "de-AT").body == expected


@pytest.mark.parametrize(
    ("texts", "locale", "expected"),
    [
        ("en-US de-DE", "en-GB", "en-US"),
        ("en-US de-DE", "", "en-US"),
        ("en-US de-DE", "ja", "en-US"),
        ("en-US de-DE", "de-AT", "de-DE"),
        ("en zh-CN zh-TW pt-BR", "zh-Hant-TW", "zh-TW"),
        ("en zh-CN zh-TW pt-BR", "pt", "pt-BR"),
        ("en zh-CN zh-TW", "zh-HK", "zh-TW"),
        ("en zh-CN zh-TW", "zh-Hans-HK", "zh-CN"),
        ("en zh-CN zh-TW", "zh", "zh-CN"),
        ("en zh zh-TW", "zh-Hant", "zh-TW"),
        ("en zh-HK zh-TW", "zh-MO", "zh-HK"),
        ("en zh-HK zh-TW", "zh-Hant", "zh-TW"),
        ("en zh-CN", "zh-TW", "en"),
        ("en zh", "zh-TW", "zh"),
        ("en sr sr-Latn", "sr-ME", "sr-Latn"),
        ("en pt-BR pt-PT", "pt-AO", "pt-PT"),
        ("en pt-AO pt-BR", "pt", "pt-BR"),
        ("en-AU en-GB en-US", "en-IN", "en-GB"),
        ("en-AU en-GB en-US", "en", "en-US"),
        ("en en-GB", "en-AU", "en"),
        ("en es es-419", "es-MX", "es-419"),
        ("en es-AR es-ES es-MX", "es-CO", "es-MX"),
        ("en fr-BE fr-FR", "fr-CA", "fr-FR"),
        ("en nb", "no-NO", "nb"),
        ("en no", "nb-NO", "no"),
        ("en id-ID", "in", "id-ID"),
        ("en fil", "tl-PH", "fil"),
        ("ca-ES ca-ES-valencia", "ca-ES-valencia", "ca-ES-valencia"),
        ("ca-ES ca-ES-valencia", "ca", "ca-ES"),
        ("de hi-Latn", "en-IN", "de"),
    ],
)
def test_the_nearest_text_in_the_users_language_and_script_wins(texts, locale, expected):
    assert named(*texts.split()).render("sms", {}, locale, "UTC", "en").body == expected


@given(st.lists(st.sampled_from(sorted(locale_identifiers())), min_size=1, max_size=30))
def test_a_user_gets_their_own_locale_whenever_it_is_there(identifiers):
    tags = {normalise(each) for each in identifiers}
    assert [choose(tags, each, "en") for each in identifiers] == list(map(normalise, identifiers))


def test_some_text_is_always_chosen():
    assert named("fr", "de", default_locale="fr").render("sms", {}, "ja", "UTC", "de").body == "fr"
    assert named("de", "en").render("sms", {}, "ja", "UTC", "ko").body == "en"
    assert named("fr", "de").render("sms", {}, "ja", "UTC", "ko").body == "de"


def test_each_channel_falls_back_on_its_own():
    english = {"sms": {"body": "sms"}, "push": {"body": "push"}}
    compiled = build({"en": english, "fr": {"sms": {"body": "texto"}}})
    assert compiled.render("sms", {}, "fr", "UTC", "en").body == "texto"
    assert compiled.render("push", {}, "fr", "UTC", "en").body == "push"
    with pytest.raises(RenderError, match="no email content"):
        compiled.render("email", {}, "fr", "UTC", "en")


def test_plurals_follow_the_text_and_not_the_user():
    assert body(MINUTES, n=21, locale="ru") == "21 minutes"
    assert body(MINUTES, n=1000, locale="de") == "1,000 minutes"
    assert body(MINUTES, n=100_000, locale="en-IN") == "1,00,000 minutes"
    assert body(MINUTES, n=0, written_in="fr") == "0 minute"
    assert body(MINUTES, n=10**6, written_in="fr") == "1\u202f000\u202f000 minutes"


@pytest.mark.parametrize(("n", "form"), [(1, "a"), (3, "b"), (11, "c"), (21, "a"), (1.5, "d")])
def test_russian_has_four_forms(n, form):
    source = "{{ plural(n, one='a', few='b', many='c', other='d') }}"
    assert body(source, n=n, written_in="ru") == form


def test_zero_can_be_given_in_any_language():
    assert body("{{ plural(n, zero='none', one='#', other='#') }}", n=0) == "none"


def test_only_the_authors_hash_sign_is_the_count():
    source = "{{ plural(n, one='#', other='# in ' ~ tag ~ ', order ##7') }}"
    assert body(source, n=2, tag="#cats") == "2 in #cats, order #7"


@pytest.mark.parametrize(
    ("source", "language", "problem"),
    [
        (MINUTES, "ru", "lacks few, many"),
        (MINUTES, "ar", "lacks zero, two, few, many"),
        ("{{ plural(n, one='a') }}", "en", "lacks other"),
        ("{{ plural(n, one='a', others='b') }}", "en", "takes a count"),
        ("{{ plural(n, one='a', other='{{ n }}') }}", "en", "join a variable with ~"),
        ("{{ plural(n, one='a', other='# b' | upper) }}", "en", "not under a filter"),
    ],
)
def test_a_bad_plural_is_refused(source, language, problem):
    assert problem in fault(body, source, n=1, written_in=language).problem


@pytest.mark.parametrize(
    ("expression", "value", "locale", "expected"),
    [
        ("money('EUR')", 1234.5, "de", "1.234,50\xa0€"),
        ("money('usd')", "0.125", "en", "$0.13"),
        ("money('JPY')", 1200, "xx", "¥1,200"),
        ("number", 1234567.891, "de-DE", "1.234.567,891"),
        ("number(2)", 5, "fr", "5,00"),
        ("date", "2027-03-14T02:30:00Z", "en", "Mar 13, 2027"),
        ("date", "2027-03-14", "en-GB", "14 Mar 2027"),
        ("date('long')", "2027-03-14T02:30:00", "fr", "13 mars 2027"),
        ("date('HH:mm')", 1804991400, "en", "21:30"),
        ("time", 1804991400000, "de", "21:30"),
    ],
)
def test_values_follow_the_users_locale_and_zone(expression, value, locale, expected):
    source = "{{ value | " + expression + " }}"
    assert body(source, value=value, locale=locale, timezone="America/New_York") == expected


@pytest.mark.parametrize("timezone", ["Mars/Olympus", "America", "../x", ""])
def test_an_unknown_zone_fails_only_a_message_that_needs_it(timezone):
    assert body("Hi", timezone=timezone) == "Hi"
    with pytest.raises(RenderError, match="time zone"):
        body("{{ 0 | date }}", timezone=timezone)
