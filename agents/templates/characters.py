"""Unicode in people's text: control characters, and graphemes, which must not be cut in two."""

import re

import regex  # type: ignore[import-untyped]

_GRAPHEME = regex.compile(r"\X")
# Bounds the search for a grapheme's start. No real one is near this long.
_LONGEST_GRAPHEME = 64
_FLAG_LETTERS = "".join(map(chr, range(0x1F1E6, 0x1F200)))
# U+2800, the empty Braille cell, is a common way to leave a name blank.
_INVISIBLE = regex.compile(r"[\s\p{Cc}\p{Default_Ignorable_Code_Point}\u2800]*+")
# All but tabs and line breaks; then bidi embeddings and overrides, and obsolete formatting.
_CONTROLS = re.compile(
    "[\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f\u202a-\u202e\u206a-\u206f\ufff9-\ufffb]"
)
_ASCII_CONTROLS = bytes(code for code in range(128) if _CONTROLS.match(chr(code)))
_DIRECTION_MARKS = "\u200e\u200f\u061c"
_ISOLATE = re.compile("[\u2066-\u2069]")
_PAIR_OR_STRAY_ISOLATE = re.compile("([\u2066-\u2068][^\u2066-\u2069\n]*\u2069)|[\u2066-\u2069]")


def without_controls(text: str) -> str:
    """Remove the invisible characters that would act on the text around this one.

    Line breaks and joiners stay, and so does a bidi isolate that is closed.
    """
    if text.isascii():  # Several times as fast, which counts for a whole article.
        return text.encode().translate(None, _ASCII_CONTROLS).decode()
    return _PAIR_OR_STRAY_ISOLATE.sub(r"\1", _CONTROLS.sub("", text)).strip(_DIRECTION_MARKS)


def one_line(text: str) -> str:
    """As `without_controls`, and with a space for each run of line breaks."""
    if len(lines := text.splitlines()) != 1 or lines[0] != text:
        text = " ".join(filter(None, map(str.strip, lines)))
    return without_controls(text)


def isolated(text: str) -> str:
    """Wrap the text so that its direction of writing does not affect its neighbours."""
    inner = text if text.isprintable() else _ISOLATE.sub("", without_controls(text))
    return f"\u2068{inner}\u2069" if inner else ""


def is_blank(text: str) -> bool:
    """Whether the text shows nothing."""
    return not "!" <= text[:1] <= "~" and bool(_INVISIBLE.fullmatch(text))


def display_name(name: str | None) -> str | None:
    """A person's name as it can go into a sentence, or None if it shows nothing."""
    if not name or is_blank(name):
        return None
    return (name if name.isprintable() else one_line(name)).strip()


def grapheme_at(text: str, index: int) -> str:
    """The whole grapheme that holds the code point `text[index]`."""
    return str(_GRAPHEME.match(text, _grapheme_start(text, index % len(text)))[0])


def slice_bound(text: str, index: int) -> int:
    """Move a slice's bound out of a grapheme, away from the end that it is counted from."""
    if not 0 < abs(index) < len(text):
        return index
    if index < 0:
        return _grapheme_start(text, len(text) + index)
    return _grapheme_start(text, index - 1) + len(grapheme_at(text, index - 1))


def shorten(text: str, length: int, ellipsis: str = "…") -> str:
    """The whole graphemes in the first `length` code points of a longer text, and an ellipsis."""
    return text[: _grapheme_start(text, length)].rstrip() + ellipsis


def _grapheme_start(text: str, index: int) -> int:
    # Flags are pairs of letters, so a run of them must be read from its start.
    start = len(text[: max(index - _LONGEST_GRAPHEME, 0)].rstrip(_FLAG_LETTERS))
    return index + 1 - len(_GRAPHEME.findall(text[start : index + 1])[-1])
