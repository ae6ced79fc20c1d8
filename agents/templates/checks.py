"""Finds every fault that can be found without a message's variables."""

import re
from collections.abc import Iterator

from jinja2 import nodes

from agents.channels import Channel, all_channels, get_channel
from agents.providers.mime import SENDER_RULE, is_sender
from agents.templates import links, locales
from agents.templates.compiled import CompiledTemplate, assemble, sections, sources
from agents.templates.language import parse
from agents.templates.scope import RenderError
from agents.templates.sizes import excess
from schemas.content import ChannelName
from schemas.documents import Brand, Category, EmailIdentity, SmsIdentity
from schemas.templates import (
    Section,
    Template,
    TemplateFault,
    Translation,
    check_document_id,
    has_digest,
    raise_faults,
    suggest,
)

_NAME = re.compile(r"[^\W\d]\w*")
_SMS_SENDER = re.compile(r"\+?[0-9]{3,15}|[A-Za-z0-9 &_.+-]{1,11}|MG[0-9a-fA-F]{32}")
_JINJA_WORDS = frozenset(
    ("loop", "self", "not", "true", "false", "none", "True", "False", "None"),
)


def compile_template(template_id: str, template: Template) -> CompiledTemplate:
    """Raises the first fault, a `TemplateFault` whose `others` are the rest."""
    check_document_id(template_id)
    compiled = CompiledTemplate(template_id, template)
    faults = [*_variable_faults(template), *_step_faults(compiled), *_locale_faults(compiled)]
    # A push that reads the same as the inbox would repeat its faults.
    raise_faults(list({str(fault): fault for fault in faults}.values()))
    return compiled


def check_brand(brand: Brand) -> None:
    email, sms = brand.email or EmailIdentity(), brand.sms or SmsIdentity()
    addresses = {"email.from": email.sender, "email.reply_to": email.reply_to}
    faults = [TemplateFault(SENDER_RULE, f) for f, a in addresses.items() if a and not is_sender(a)]
    if sms.sender and not _SMS_SENDER.fullmatch(sms.sender):
        problem = "must be a number, a name of up to 11 letters and digits, or a Messaging Service"
        faults.append(TemplateFault(problem, "sms.from"))
    if len(set(brand.providers)) < len(brand.providers):
        faults.append(TemplateFault("must list each only once", "providers"))
    raise_faults(faults)


def check_category(category: Category) -> None:
    tags = category.label if isinstance(category.label, dict) else ()
    unknown = (tag for tag in tags if not locales.is_known(tag))
    raise_faults([TemplateFault(locales.UNKNOWN_LOCALE, f"label.{tag}") for tag in unknown])


def _variable_faults(template: Template) -> Iterator[TemplateFault]:
    for name in template.variables:
        if not _NAME.fullmatch(name):
            problem = "must be letters, digits and underscores, and not start with a digit"
            yield TemplateFault(problem, f"variables.{name}")
        elif name in _JINJA_WORDS or (name == "digest" and has_digest(template)):
            yield TemplateFault("is a reserved name", f"variables.{name}")


def _step_faults(compiled: CompiledTemplate) -> Iterator[TemplateFault]:
    for number, step in enumerate(compiled.steps, 1):
        prefix = f"steps.{number}." if compiled.template.steps else ""
        for channel in step.channels:
            if channel not in compiled.channels_with_content:
                problem = f"lists {channel}, but no locale has {channel} content"
                yield TemplateFault(problem, f"{prefix}channels")
        if step.condition is not None:
            yield from _condition_faults(compiled, step.condition, f"{prefix}if")


def _condition_faults(
    compiled: CompiledTemplate, expression: str, path: str
) -> Iterator[TemplateFault]:
    if "%}" in expression or expression.lstrip().startswith("{{"):
        yield TemplateFault("must be one expression, with no {{ }} or {% %} around it", path)
        return
    try:
        compiled.condition(expression)
        is_fixed = not parse(f"{{{{ {expression} }}}}").find(nodes.Name)
        if is_fixed and not compiled.holds(expression, {}):
            yield TemplateFault("can never run: it is always false", path)
    except (TemplateFault, RenderError) as error:
        yield TemplateFault(str(error).removeprefix("if: "), path)


def _locale_faults(compiled: CompiledTemplate) -> Iterator[TemplateFault]:
    template = compiled.template
    if not any(get_channel(each).takes_layout for each in compiled.channels_with_content):
        for name in (*compiled.shared_sources, *["layout"] * bool(template.layout)):
            yield TemplateFault("is for email, and no locale has email content", name)
    tag_faults = locales.tag_faults(template.locales, template.default_locale)
    for tag, translation in template.locales.items():
        path = f"locales.{tag}"
        if path in tag_faults:
            yield tag_faults.pop(path)
        elif faults := list(_shape_faults(translation, path)):
            yield from faults
        else:
            for channel, home, section in sections(translation):
                yield from _section_faults(compiled, tag, channel, home, section)
    yield from tag_faults.values()


def _shape_faults(translation: Translation, locale_path: str) -> Iterator[TemplateFault]:
    """Whether each section has the fields that its channel takes, or copies one that it may."""
    for channel in all_channels():
        section, path = getattr(translation, channel.name), f"{locale_path}.{channel.name}"
        if isinstance(section, Section):
            given = dict.fromkeys(name.partition(".")[0] for name in sources(section))
            for name in (each for each in given if each not in channel.fields):
                problem = f"is not known; {suggest(name, channel.fields)}"
                yield TemplateFault(problem, f"{path}.{name}")
            if "html" in given:  # A plain part is made from it.
                given["body"] = None
            for name in (each for each in channel.required_fields if each not in given):
                yield TemplateFault("is required", f"{path}.{name}")
        elif section and section != channel.may_copy:
            yield TemplateFault(f"cannot copy {section}, and needs a section of its own", path)
        elif section and not getattr(translation, section):
            yield TemplateFault(f"names the {section}, which this locale lacks", path)


def _section_faults(
    compiled: CompiledTemplate, tag: str, channel: Channel, home: ChannelName, section: Section
) -> Iterator[TemplateFault]:
    path = f"locales.{tag}.{home}"
    texts = {}
    for name, source in compiled.sources_for(channel, section).items():
        if name in channel.required_fields and not source.strip():
            yield TemplateFault("is empty", f"{path}.{name}")
        if problem := channel.field_problem(name):
            yield TemplateFault(problem, f"{path}.{name}")
        try:
            texts[name] = compiled.text(tag, home, name, source)
            if hidden := texts[name].fault:
                yield hidden
            if name == "url":
                links.check_scheme(texts[name].fixed)
            elif (check := texts[name].check) and not texts[name].run:
                check(texts[name].fixed)
        except TemplateFault as fault:
            yield fault
        except RenderError as error:
            yield TemplateFault(str(error), texts[name].path)
    if problem := excess(channel, assemble(texts, scope=None)):
        longest = max(texts.values(), key=lambda text: len(text.fixed))
        yield TemplateFault(f"before any variable, {problem}", longest.path)
