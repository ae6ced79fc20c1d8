from app.dashboard.session import cookie_for, signed_in
from schemas.secret import Secret
from schemas.settings import Caller, Settings
from schemas.times import HOUR_MS


def settings(key="first-key", scope="read"):
    return Settings(callers={"support": Caller(Secret(key), frozenset({scope}))})


COOKIE = cookie_for(settings(), "support", "first-key", 0)


def test_a_session_lasts_twelve_hours():
    assert signed_in(settings(), COOKIE, 12 * HOUR_MS - 1) == "first-key"
    assert not signed_in(settings(), COOKIE, 12 * HOUR_MS)


def test_a_session_ends_when_its_key_changes_or_may_no_longer_read():
    assert not signed_in(settings(key="second-key"), COOKIE, 1)
    assert not signed_in(settings(scope="send"), COOKIE, 1)
    assert not signed_in(Settings(), COOKIE, 1)


def test_an_altered_cookie_is_no_session():
    name, expires, signature = COOKIE.split(".")
    for cookie in (f"{name}.{expires}0.{signature}", f"{name}.{expires}.", "", "é"):
        assert not signed_in(settings(), cookie, 1)
