"""How many segments an SMS takes, which is what it costs."""

import string
from typing import Literal, NamedTuple

_GSM_EXTENDED = frozenset("[\\]^{|}~€\f")
_GSM_BASIC = frozenset(
    string.ascii_letters
    + string.digits
    + " !\"#$%&'()*+,-./:;<=>?@_\r\n¡£¤¥§¿ÄÅÆÇÉÑÖØÜßàäåæèéìñòöøùüΓΔΘΛΞΠΣΦΨΩ"
)
_GSM = _GSM_BASIC | _GSM_EXTENDED


class Segments(NamedTuple):
    encoding: Literal["GSM-7", "UCS-2"]
    segments: int


def sms_segments(text: str) -> Segments:
    if len(text) <= 160 and _GSM_BASIC.issuperset(text):  # Most are, and need no counting.
        return Segments("GSM-7", 1)
    if _GSM.issuperset(text):
        return Segments("GSM-7", _count([1 + (each in _GSM_EXTENDED) for each in text], 160, 153))
    return Segments("UCS-2", _count([1 + (each > "\uffff") for each in text], 70, 67))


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
