"""Makes a mail's plain part from its HTML.

The HTML is rendered with a placeholder for each value. What results is the same for most readers,
so it is converted once, and each reader's values are then put into the text.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache

import turbohtml

from agents.templates.scope import Scope

Run = Callable[[Scope], Iterator[str]]

_OPTIONS = turbohtml.PlainText(links="inline", images=True, layout="strict")
# Such as the line that an inbox shows beside the subject.
_HIDDEN = 'head, [hidden], [style*="display:none" i], [style*="display: none" i]'
_BLOCKS = "table, div, p, h1, h2, h3, h4, h5, h6, ul, ol, br"
_GAPS = re.compile(r"\n\s*\n")
# Between noncharacters, which Unicode sets aside for such uses.
_PLACEHOLDER = re.compile("(\ufdd1[0-9]+\ufdd2)")
# Each outcome of a text's conditions and loops is converted separately.
_REMEMBERED_OUTLINES = 32


def placeholder(scope: Scope, printed: str, is_block: bool) -> str:
    """Print this in place of a value. Equal values get the same one."""
    known = scope.placeholders
    mark = printed and known.setdefault(printed, f"\ufdd1{len(known)}\ufdd2")
    return f"<p>{mark}</p>" if is_block else mark


def as_plain_text(run: Run) -> Run:
    """From a function that yields HTML with placeholders, one that yields text with values."""

    @lru_cache(_REMEMBERED_OUTLINES)
    def outline(pieces: tuple[str, ...]) -> list[str]:
        return _PLACEHOLDER.split(html_to_text("".join(pieces)))

    def run_plain(scope: Scope) -> Iterator[str]:
        scope.placeholders = {}
        parts = outline(tuple(run(scope)))
        values = {mark: value for value, mark in scope.placeholders.items()}
        return map(values.get, parts, parts, strict=True)

    return run_plain


def html_to_text(html: str) -> str:
    """Its visible words, with each link's address after the link."""
    document = turbohtml.parse(html)
    for element in document.select(_HIDDEN):
        element.extract()
    for link in document.select("a[href]"):
        address, words = link.attr("href") or "#", link.text.strip()
        is_labelled = words or link.select_one('img[alt]:not([alt=""])')
        if not is_labelled or address[0] == "#" or address.removeprefix("mailto:") == words:
            link.tag = "span"
    # Mail is laid out with tables, which would be drawn as grids. A row of words stays one line.
    for row in document.select("tr"):
        is_line = not row.select_one(_BLOCKS)
        for cell in row.select(":scope > td, :scope > th"):
            cell.tag = "span" if is_line else "div"
            cell.append(turbohtml.Text(" "))
    for element in document.select("table, thead, tbody, tfoot, tr"):
        element.tag = "div"
    lines = (line.rstrip() for line in document.to_text(_OPTIONS).splitlines())
    return _GAPS.sub("\n\n", "\n".join(lines)).strip()
