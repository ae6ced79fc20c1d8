"""Shows a template as one user would get it."""

from collections.abc import Iterable
from pathlib import Path
from textwrap import indent
from typing import Any
from zoneinfo import available_timezones

from agents.channels import Channel, all_channels, get_channel
from agents.controls import Controls
from agents.documents import BRAND, LAYOUT
from agents.routing import branding
from agents.templates import CompiledTemplate, built_in_templates
from agents.templates.context import NO_CONTEXT, Context
from agents.templates.locales import is_known
from app.templates.files import document_files, load_file, read_file
from app.templates.samples import sample_user, sample_variables
from schemas.content import ChannelName, Content
from schemas.deliveries import NotificationMeta
from schemas.errors import BelfryError, Invalid
from schemas.templates import suggest
from schemas.wire import parse_json


def find_template(path: Path, template_id: str | None) -> CompiledTemplate:
    if not path.is_dir():
        built_in = None if path.exists() else built_in_templates().get(str(path))
        return built_in or load_file(path)
    files = {file.stem: file for file in document_files(path)}
    if not files:
        raise BelfryError(f"{path} holds no .toml files")
    if template_id not in files:
        raise BelfryError(f"Name a template in {path}; {suggest(template_id or '', files)}")
    return load_file(files[template_id])


def find_context(path: Path, compiled: CompiledTemplate, brand_id: str | None) -> Context:
    """The brand and the layout from the template's folder, and a made-up user."""
    controls = Controls()
    if brand_id or compiled.is_branded:
        for kind in (LAYOUT, BRAND):
            for file in document_files(path if path.is_dir() else path.parent, kind):
                for key, value in read_file(file, kind).records():
                    controls.apply(key.encode(), value)
    return sample_context(controls, compiled, brand_id)


def sample_context(
    controls: Controls, compiled: CompiledTemplate, brand_id: str | None = None
) -> Context:
    """Raises `Invalid` if its brand or its layout does not exist."""
    about = NotificationMeta("", "", 0)
    branding.pin(controls, about, compiled, brand_id)
    context = branding.context_for(controls, about)
    in_layout = context.layout.reads.get("user", ()) if context.layout else ()
    return context._replace(user={key: f"[{key}]" for key in in_layout} | sample_user(compiled))


def read_variables(compiled: CompiledTemplate, pairs: Iterable[str]) -> dict[str, Any]:
    """Variables from `NAME=VALUE` pairs, and samples for the rest. `NAME=` leaves one out."""
    cells: dict[str, Any] = {}
    for pair in pairs:
        name, equals, cell = pair.partition("=")
        if not equals:
            raise Invalid("must be NAME=VALUE", f"--var {name}")
        if name not in compiled.variables.visible:
            raise Invalid(f"is not declared; {suggest(name, compiled.variables.visible)}", name)
        is_digest = name == "digest" and compiled.has_digest
        cells[name] = parse_json(cell.encode()) if is_digest else cell
    variables = sample_variables(compiled, dict.fromkeys(cells) | compiled.convert_cells(cells))
    compiled.check_variables(variables)
    return variables


def preview_text(
    compiled: CompiledTemplate,
    variables: dict[str, Any],
    locale: str,
    timezone: str,
    only: ChannelName | None,
    context: Context = NO_CONTEXT,
) -> str:
    if not is_known(locale):
        raise Invalid("is not a known locale, such as en or pt-BR", "--locale")
    if timezone not in available_timezones():
        raise Invalid("is not a known time zone, such as Europe/Paris", "--timezone")
    channels = [get_channel(only)] if only else channels_of(compiled)
    return "\n\n".join(
        _describe(
            channel, compiled.render(channel.name, variables, locale, timezone, "en", context)
        )
        for channel in channels
    )


def channels_of(compiled: CompiledTemplate) -> list[Channel]:
    """Those that it has content for."""
    return [each for each in all_channels() if each.name in compiled.channels_with_content]


def _describe(channel: Channel, content: Content) -> str:
    size = channel.describe_size(content)
    heading = f"{channel.name} ({size})" if size else channel.name
    fields = {
        "from": content.sender,
        "reply_to": content.reply_to,
        "subject" if "subject" in channel.fields else "title": content.title,
        "body": content.body,
        "html": content.html,
        "url": content.url,
        "image": content.image,
    } | {f"data.{key}": value for key, value in (content.data or {}).items()}
    rows = [
        f"  {name}: {indent(value, '    ').lstrip()}"
        for name, value in fields.items()
        if value is not None
    ]
    return "\n".join([heading, *rows])
