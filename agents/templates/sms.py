"""The GSM-7 alphabet, and how many billed segments an SMS takes."""

import string
import unicodedata
from functools import lru_cache
from typing import Literal, NamedTuple

_GSM_EXTENDED = frozenset("[\\]^{|}~€\f")
_GSM_BASIC = frozenset(
    string.ascii_letters
    + string.digits
    + " !\"#$%&'()*+,-./:;<=>?@_\r\n¡£¤¥§¿ÄÅÆÇÉÑÖØÜßàäåæèéìñòöøùüΓΔΘΛΞΠΣΦΨΩ"
)
_GSM = _GSM_BASIC | _GSM_EXTENDED
# What CLDR's formats use, and Unicode does not decompose into GSM-7.
_LOOKALIKES = str.maketrans("‘’ʼ−–łŁđĐı", "'''--lLdDi")


class Segments(NamedTuple):
    encoding: Literal["GSM-7", "UCS-2"]
    segments: int


def is_gsm(text: str) -> bool:
    return _GSM.issuperset(text)


@lru_cache(maxsize=4096)
def to_gsm(text: str) -> str:
    """A formatted number or date with plain spaces and no foreign accents, if that is GSM-7."""
    plain = "".join(each if each in _GSM else _simplified(each) for each in text)
    return plain if is_gsm(plain) else text


def sms_segments(text: str) -> Segments:
    if len(text) <= 160 and _GSM_BASIC.issuperset(text):  # Most are, and need no counting.
        return Segments("GSM-7", 1)
    if _GSM.issuperset(text):
        return Segments("GSM-7", _count([1 + (each in _GSM_EXTENDED) for each in text], 160, 153))
    return Segments("UCS-2", _count([1 + (each > "\uffff") for each in text], 70, 67))


def _simplified(character: str) -> str:
    parts = unicodedata.normalize("NFKD", character.translate(_LOOKALIKES))
    return "".join(each for each in parts if unicodedata.category(each) not in ("Mn", "Cf"))


def _count(widths: list[int], alone: int, per_part: int) -> int:
    if sum(widths) <= alone:
        return 1
    parts, used = 1, 0
    for width in widths:
        # A character of two units is never split, so a part can end one unit short.
        if used + width > per_part:
            parts, used = parts + 1, 0
        used += width
    return parts
