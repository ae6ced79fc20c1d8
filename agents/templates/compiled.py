"""A template that is ready to render."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec.structs import astuple

from agents.channels import Channel, all_channels, get_channel
from agents.templates import locales
from agents.templates.context import NO_CONTEXT, Context, find_reads
from agents.templates.language import Text, compile_text
from agents.templates.scope import RenderError, Scope
from agents.templates.sizes import fit
from agents.templates.variables import Variables
from schemas.content import ChannelName, Content
from schemas.preferences import category_name
from schemas.steps import expand
from schemas.templates import (
    Section,
    Template,
    Translation,
    document_json,
    document_version,
    has_digest,
)

# Users' locales are open-ended, so what is remembered about them is bounded.
_REMEMBERED_CHOICES = 512
_LINE_BREAKS = re.compile("[\x00-\x1f\x7f\x85\u2028\u2029]+")


def sections(translation: Translation) -> Iterator[tuple[Channel, ChannelName, Section]]:
    """Each channel that has content, the name under which that is written, and the content."""
    for channel in all_channels():
        written = getattr(translation, channel.name)
        home = written if isinstance(written, str) else channel.name
        if isinstance(section := getattr(translation, home), Section):
            yield channel, home, section


def sources(section: Section) -> dict[str, str]:
    """A section's texts by field, with `data.KEY` for the entries of `data`."""
    fields = dict(zip(section.__struct_encode_fields__, astuple(section), strict=True))
    entries = {f"data.{key}": source for key, source in fields.pop("data", {}).items()}
    return {name: source for name, source in fields.items() if source is not None} | entries


def assemble(texts: Mapping[str, Text], scope: Scope | None) -> Content:
    """With no scope, the content is only what the texts print whatever the variables are."""
    content = Content("")
    for name, text in texts.items():
        value = text.fixed if scope is None else text.render(scope)
        if name == "body":
            content.body = value
        elif name == "title":
            content.title = value or None
        elif name == "subject":
            content.title = value if value.isprintable() else _LINE_BREAKS.sub(" ", value)
        elif name == "from":
            content.sender = value or None
        elif name.startswith("data."):
            content.data = content.data or {}
            content.data[name.removeprefix("data.")] = value
        else:
            setattr(content, name, value or None)
    return content


def _as_source(condition: str) -> str:
    return f"{{% if {condition} %}}true{{% endif %}}"


class _Choice(NamedTuple):
    texts: dict[str, Text]
    audience: locales.Audience
    channel: Channel
    is_body_derived: bool


class CompiledTemplate:
    """Made by `compile_template`, which checks it. Fields are compiled when first asked for."""

    def __init__(self, template_id: str, template: Template) -> None:
        self.id = template_id
        self.template = template
        self.version = document_version(template)
        self.category = category_name(template.category)
        self.variables = Variables(template)
        self.steps = expand(template)
        self.channels = list(dict.fromkeys(name for step in self.steps for name in step.channels))
        """Those of all its steps."""
        self.has_digest = has_digest(template)
        shared = {"from": template.sender, "reply_to": template.reply_to}
        self.shared_sources = {name: each for name, each in shared.items() if each is not None}
        """Fields that are given once, for every locale's email."""
        written = [*self.shared_sources.values()]
        written += (_as_source(step.condition) for step in self.steps if step.condition)
        self._names = [*self.variables.visible, *self.variables.context_names]
        self._conditions: dict[str, Text] = {}
        self._texts: dict[tuple[str, ChannelName, str, bool], Text] = {}
        self._sections: dict[ChannelName, dict[str, tuple[str, ChannelName, Section]]] = {}
        for tag, translation in template.locales.items():
            for channel, home, section in sections(translation):
                by_locale = self._sections.setdefault(channel.name, {})
                by_locale[locales.normalise(tag)] = (tag, home, section)
                written += sources(section).values()
        self.reads = find_reads(written, self.variables.context_names)
        self.is_branded = bool(template.brand or template.layout)
        self.channels_with_content = frozenset(self._sections)
        self.uses_unsubscribe_url = b"unsubscribe_url" in document_json(template)
        self._choose = lru_cache(_REMEMBERED_CHOICES)(self._choice)

    def check_variables(self, variables: Mapping[str, Any]) -> None:
        self.variables.check(variables)

    def convert_cells(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        """Gives text cells their declared types. A blank cell of another type is left out."""
        return self.variables.convert_cells(variables)

    def render(
        self,
        channel: ChannelName,
        variables: Mapping[str, Any],
        locale: str,
        timezone: str,
        default_locale: str,
        context: Context = NO_CONTEXT,
    ) -> Content:
        texts, audience, own, is_body_derived = self._choose(channel, locale, default_locale)
        if self.has_digest:
            variables = self.variables.with_digest_items(variables)
        if self.reads:
            variables = {**variables, **context.values(self.reads)}
        scope = Scope(variables, self.variables.optional, audience, timezone)
        content = assemble(texts, scope)
        if not content.body:
            if not (is_body_derived and content.html and content.title):
                raise RenderError(f"{texts['body'].path}: is empty with these variables")
            content.body = content.title  # Its HTML is all pictures.
        if context.layout and own.takes_layout:
            context.layout.wrap(
                content, scope, context, default_locale, is_body_derived=is_body_derived
            )
        try:
            return fit(own, content)
        except UnicodeEncodeError:
            raise RenderError("a variable is not valid Unicode") from None

    def holds(
        self, condition: str, variables: Mapping[str, Any], context: Context = NO_CONTEXT
    ) -> bool:
        """Whether a step's `if` is true. Raises `RenderError`."""
        if self.has_digest:
            variables = self.variables.with_digest_items(variables)
        variables = {**variables, **context.values(self.reads)}
        scope = Scope(variables, self.variables.optional, locales.audience("en", "en"), "UTC")
        return bool(self.condition(condition).render(scope))

    def condition(self, expression: str) -> Text:
        if expression not in self._conditions:
            source = _as_source(expression)
            self._conditions[expression] = compile_text(source, "if", "body", self._names, "en")
        return self._conditions[expression]

    def sources_for(self, channel: Channel, section: Section) -> dict[str, str]:
        shared = {
            name: each for name, each in self.shared_sources.items() if name in channel.fields
        }
        return shared | sources(section)

    def text(
        self, tag: str, home: ChannelName, name: str, source: str, *, as_plain: bool = False
    ) -> Text:
        if (key := (tag, home, name, as_plain)) not in self._texts:
            is_shared = source is self.shared_sources.get(name)
            self._texts[key] = compile_text(
                source,
                name if is_shared else f"locales.{tag}.{home}.{name}",
                name,
                self._names,
                locales.audience(tag, tag).text,
                is_gsm_cheaper=get_channel(home).is_gsm_cheaper,
                as_plain=as_plain,
            )
        return self._texts[key]

    def _choice(self, channel: ChannelName, locale: str, default_locale: str) -> _Choice:
        by_locale = self._sections.get(channel)
        if not by_locale:
            raise RenderError(f"the template has no {channel} content")
        wanted = (locale, self.template.default_locale or "", default_locale, "en")
        tag, home, section = by_locale[locales.choose(by_locale, *wanted)]
        own = get_channel(channel)
        written = self.sources_for(own, section)
        texts = {name: self.text(tag, home, name, each) for name, each in written.items()}
        if is_body_derived := "body" not in texts:
            texts["body"] = self.text(tag, home, "html", written["html"], as_plain=True)
        return _Choice(texts, locales.audience(tag, locale), own, is_body_derived)
