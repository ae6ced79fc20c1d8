"""Shows a template as one user would get it."""

from collections.abc import Iterable
from pathlib import Path
from textwrap import indent
from typing import Any, get_args
from zoneinfo import available_timezones

from agents.templates import (
    MAX_PUSH_BYTES,
    CompiledTemplate,
    built_in_templates,
    content_bytes,
    sms_segments,
)
from agents.templates.locales import is_known
from app.templates.files import load_file, template_files
from app.templates.samples import sample_variables
from app.words import counted
from schemas.content import ChannelName, Content
from schemas.errors import BelfryError, Invalid
from schemas.templates import suggest
from schemas.wire import parse_json


def find_template(path: Path, template_id: str | None) -> CompiledTemplate:
    if not path.is_dir():
        built_in = None if path.exists() else built_in_templates().get(str(path))
        return built_in or load_file(path)
    files = {file.stem: file for file in template_files(path)}
    if not files:
        raise BelfryError(f"{path} holds no .toml files")
    if template_id not in files:
        raise BelfryError(f"Name a template in {path}; {suggest(template_id or '', files)}")
    return load_file(files[template_id])


def read_variables(compiled: CompiledTemplate, pairs: Iterable[str]) -> dict[str, Any]:
    """Variables from `NAME=VALUE` pairs, and samples for the rest. `NAME=` leaves one out."""
    cells: dict[str, Any] = {}
    for pair in pairs:
        name, equals, cell = pair.partition("=")
        if not equals:
            raise Invalid("must be NAME=VALUE", f"--var {name}")
        if name not in compiled.variables.visible:
            raise Invalid(f"is not declared; {suggest(name, compiled.variables.visible)}", name)
        is_digest = name == "digest" and compiled.template.digest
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
) -> str:
    if not is_known(locale):
        raise Invalid("is not a known locale, such as en or pt-BR", "--locale")
    if timezone not in available_timezones():
        raise Invalid("is not a known time zone, such as Europe/Paris", "--timezone")
    with_content = [
        each for each in get_args(ChannelName) if each in compiled.channels_with_content
    ]
    return "\n\n".join(
        _describe(channel, compiled.render(channel, variables, locale, timezone, "en"))
        for channel in ([only] if only else with_content)
    )


def sms_size(body: str) -> str:
    encoding, segments = sms_segments(body)
    return f"{len(body)} characters, {encoding}, {counted(segments, 'segment')}"


def _describe(channel: ChannelName, content: Content) -> str:
    heading: str = channel
    if channel == "sms":
        heading += f" ({sms_size(content.body)})"
    elif channel == "push":
        heading += f" ({content_bytes(content):,} of {MAX_PUSH_BYTES:,} bytes)"
    fields = {
        "subject" if channel == "email" else "title": content.title,
        "body": content.body,
        "html": content.html,
        "url": content.url,
    } | {f"data.{key}": value for key, value in (content.data or {}).items()}
    rows = [
        f"  {name}: {indent(value, '    ').lstrip()}"
        for name, value in fields.items()
        if value is not None
    ]
    return "\n".join([heading, *rows])
