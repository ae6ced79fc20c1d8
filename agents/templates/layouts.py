"""A layout: the header and footer that several templates' mail shares."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from jinja2 import nodes

from agents.templates import locales
from agents.templates.context import CONTEXT_NAMES, Context, find_reads
from agents.templates.language import Text, compile_text, parse
from agents.templates.scope import Scope
from schemas.content import Content
from schemas.documents import Layout
from schemas.templates import TemplateFault, document_version, raise_faults

_CONTENT = "content"
_OPTIONAL = frozenset({"subject", "unsubscribe_url"})
_VARIABLES = (_CONTENT, *_OPTIONAL, *CONTEXT_NAMES)
_WHOLE_DOCUMENT = re.compile(r"(?:\s|<!--.*?-->|<\?xml.*?>)*+<(?:!doctype|html)\b", re.I | re.S)
_REMEMBERED_CHOICES = 128


class _Parts(NamedTuple):
    html: Text | None
    body: Text | None
    html_as_body: Text | None


class CompiledLayout:
    def __init__(self, layout_id: str, layout: Layout) -> None:
        self.id, self.layout, self.version = layout_id, layout, document_version(layout)
        texts = layout.locales.values()
        self.reads = find_reads(part for each in texts for part in (each.html, each.body) if part)
        self._parts = {locales.normalise(tag): _compile(layout, tag) for tag in layout.locales}
        self._choose = lru_cache(_REMEMBERED_CHOICES)(self._choice)

    def wrap(
        self,
        content: Content,
        inner: Scope,
        context: Context,
        default_locale: str,
        *,
        is_body_derived: bool,
    ) -> None:
        """Put a rendered mail into the layout. `inner` is the scope that it was rendered in.

        HTML that is a whole document, such as MJML's output, is left as it is.
        """
        parts, audience = self._choose(inner.audience, default_locale)
        body = parts.body
        values: dict[str, object] = {**context.values(self.reads), "subject": content.title}
        if type(url := inner.resolve_or_missing("unsubscribe_url")) is str:
            values["unsubscribe_url"] = url
        scope = Scope(values, _OPTIONAL, audience, inner.timezone)
        if parts.html and content.html and not _WHOLE_DOCUMENT.match(content.html):
            values[_CONTENT] = content.html
            content.html = parts.html.render(scope)
            body = body or (parts.html_as_body if is_body_derived else None)
        if body:
            values[_CONTENT] = content.body
            content.body = body.render(scope)

    def _choice(
        self, inner: locales.Audience, default_locale: str
    ) -> tuple[_Parts, locales.Audience]:
        """In the language of the mail that it goes around, if it has that."""
        wanted = (inner.text, self.layout.default_locale or "", default_locale, "en")
        tag = locales.choose(self._parts, *wanted)
        return self._parts[tag], locales.audience(tag, inner.user)


def check_layout(layout: Layout) -> None:
    """Raises the first fault, a `TemplateFault` whose `others` are the rest."""
    raise_faults(list(_faults(layout)))


def _faults(layout: Layout) -> Iterator[TemplateFault]:
    if not layout.locales:
        yield TemplateFault("must have at least one, such as [locales.en]", "locales")
    if faults := list(locales.tag_faults(layout.locales, layout.default_locale).values()):
        yield from faults
        return
    for tag, text in layout.locales.items():
        if text.html is None and text.body is None:
            yield TemplateFault("needs html, body or both", f"locales.{tag}")
        for name in ("html", "body"):
            if (source := getattr(text, name)) is not None:
                yield from _text_faults(tag, name, source)


def _text_faults(tag: str, name: str, source: str) -> Iterator[TemplateFault]:
    try:
        text = _text(tag, name, source)
    except TemplateFault as fault:
        yield fault
        return
    if text.fault:
        yield text.fault
        return
    tree = parse(source)
    uses = [node for node in tree.find_all(nodes.Name) if node.name == _CONTENT]
    printed = {id(part) for output in tree.find_all(nodes.Output) for part in output.nodes}
    if not uses:
        yield TemplateFault("must hold {{ content }}, where the template's text goes", text.path)
    for use in uses:
        if id(use) not in printed:  # It is not escaped, so nothing else may take its name.
            yield TemplateFault("can use content only as {{ content }}", text.path, use.lineno)


def _compile(layout: Layout, tag: str) -> _Parts:
    html, body = layout.locales[tag].html, layout.locales[tag].body
    return _Parts(
        _text(tag, "html", html) if html else None,
        _text(tag, "body", body) if body else None,
        _text(tag, "html", html, as_plain=True) if html and not body else None,
    )


def _text(tag: str, name: str, source: str, *, as_plain: bool = False) -> Text:
    path, language = f"locales.{tag}.{name}", locales.audience(tag, tag).text
    return compile_text(
        source, path, name, _VARIABLES, language, as_plain=as_plain, verbatim=_CONTENT
    )
