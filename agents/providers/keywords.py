"""Recognises an SMS reply that opts out, such as STOP, or back in."""

import re
import unicodedata
from typing import Literal

from agents.providers.base import AddressReport

_START = {"start", "unstop", "yes"}
# The keywords of US and Canadian carriers, and the plain requests that people build on them.
_STOP = (
    r"stop ?all|unsubscribe(?: me)?|unsub|cancel|end|quit|revoke|opt ?(?:me )?out|remove me"
    r"|arret(?:e[rz]?)?|stop (?:sms|(?:au )?[0-9]{5})"
    r"|stop(?: (?:texting|messaging|sending)(?: me)?)?(?: (?:these |the )?(?:texts|messages))?"
)
_COURTESY = r"please|pls|plz|thanks|thank you|thx|now|merci|svp|s ?il vous plait"
_OPT_OUT = re.compile(rf"(?:(?:{_COURTESY}) )*(?:{_STOP}) (?:(?:{_STOP}|{_COURTESY}) )*+")
# A phone sends a reaction as `Liked "…"`, quoting our text and the STOP in its footer.
_QUOTED_MESSAGE = re.compile(r'(?<=\S) ["“„«]\S* .*["”“»]', re.DOTALL)
_SENTENCE_END = re.compile(r"[.!?]+\s|\n")


def reply_reports(number: str, text: str, reply_id: str) -> list[AddressReport]:
    return [AddressReport(number, event, id=reply_id)] if (event := reply_intent(text)) else []


def reply_intent(text: str) -> Literal["stop", "start"] | None:
    """A reply opts out if one of its sentences is only a keyword, with or without courtesies.

    "Stop. Thank you" does, and "Stop by at five" does not. Opting in gives consent, so it takes
    the keyword and nothing else.
    """
    decomposed = unicodedata.normalize("NFKD", text).casefold()
    plain = "".join(each for each in decomposed if unicodedata.category(each) not in ("Mn", "Cf"))
    if plain.strip(" \t\r\n.!") in _START:
        return "start"
    for sentence in _SENTENCE_END.split(_QUOTED_MESSAGE.sub("", plain)):
        if _OPT_OUT.fullmatch(" ".join(re.findall(r"[^\W_]+", sentence)) + " "):
            return "stop"
    return None
