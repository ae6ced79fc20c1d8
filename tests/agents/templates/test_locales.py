import pytest

from agents.templates import RenderError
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
