import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents.providers.keywords import reply_intent

KEYWORDS = ["stop", "stopall", "unsubscribe", "cancel", "end", "quit", "revoke", "optout", "arret"]


@pytest.mark.parametrize(
    "text",
    [
        *("opt out", "Opt-Out", "OPT_OUT", "opt me out", "Stop all", "unsub", "Remove me"),
        *("Stop. Thank you", "Please stop", "stop, thanks!", "STOP STOP STOP", "Stop.Thanks"),
        *("ARRÊT", "arre\u0302t", "Arrêtez, s’il vous plaît", "STOP au 36000"),
        *(
            "“STOP”",
            "ＳＴＯＰ",
            "\u200eStop\xa0🛑",
            "Stop texting me",
            "stop sending these messages",
        ),
        *("STOP\nSent from my phone", "Wrong number. Stop"),
    ],
)
def test_ways_to_say_stop(text):
    assert reply_intent(text) == "stop"


@pytest.mark.parametrize(
    "text",
    [
        *("Stop by at five", "Don't stop", "Please don’t stop texting me", "non-stop", "stopped"),
        *("Cancel my order", "cancel 12345", "The end", "How do I opt out?", "Stop, that's funny"),
        "Liked “Sale today. Unsubscribe: STOP”",
        '👍 to "Sale today.\nSTOP"',
        *("Thank you", "Yes?", "Yes, but later", "Start at five", "", "🙂"),
    ],
)
def test_a_sentence_that_only_holds_a_keyword_changes_nothing(text):
    assert reply_intent(text) is None


@pytest.mark.parametrize("text", ["START", " unstop.\n", "Yes!"])
def test_a_keyword_alone_opts_back_in(text):
    assert reply_intent(text) == "start"


@given(st.sampled_from(KEYWORDS), *[st.text(" .,!?*'\"()-\n🙏", max_size=4)] * 2, st.booleans())
def test_case_and_punctuation_never_hide_a_keyword(keyword, before, after, shouts):
    assert reply_intent(before + (keyword.upper() if shouts else keyword) + after) == "stop"


def test_a_long_reply_that_nearly_matches_is_read_in_time():
    assert reply_intent("stop all stop " * 110 + "by") is None
