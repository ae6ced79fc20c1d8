"""`belfry templates`: check, preview and publish template files."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from app.words import counted
from schemas.content import CHANNEL_NAMES, ChannelName
from schemas.errors import BelfryError

if TYPE_CHECKING:
    from agents.templates import CompiledTemplate

_directory = click.argument("directory", type=click.Path(path_type=Path))


@click.group()
def templates() -> None:
    """Check, preview and publish templates."""


@templates.command()
@_directory
def check(directory: Path) -> None:
    """Report every fault in a directory of templates, by file and line."""
    loaded = _load(directory)
    for compiled in loaded:
        channels, locales = compiled.channels, compiled.template.locales
        click.echo(
            f"{compiled.id} {compiled.version}: {', '.join(channels)} in {', '.join(locales)}"
        )
    click.echo(f"No faults in {counted(len(loaded), 'template')}.")


@templates.command()
@click.argument("path", type=click.Path(path_type=Path))
@click.argument("template_id", metavar="[ID]", required=False)
@click.option(
    "--var", "pairs", metavar="NAME=VALUE", multiple=True, help="JSON if a list or object."
)
@click.option("--locale", default="en", show_default=True, help="The user's locale.")
@click.option("--timezone", default="UTC", show_default=True, help="The user's time zone.")
@click.option("--channel", type=click.Choice(CHANNEL_NAMES), help="Only this.")
def preview(
    path: Path,
    template_id: str | None,
    pairs: tuple[str, ...],
    locale: str,
    timezone: str,
    channel: ChannelName | None,
) -> None:
    """Render a template: a file, an ID in a directory, or the id of a built-in one.

    Variables that are not given get sample values.
    """
    from app.templates.preview import find_template, preview_text, read_variables

    compiled = find_template(path, template_id)
    click.echo(preview_text(compiled, read_variables(compiled, pairs), locale, timezone, channel))


@templates.command()
@_directory
def push(directory: Path) -> None:
    """Check a directory of templates, then publish them to BELFRY_URL with BELFRY_API_KEY."""
    from app.cli.api import Api
    from schemas.templates import document_json

    loaded = _load(directory)
    api = Api()
    for compiled in loaded:
        try:
            reply = api.request(
                "PUT", f"/v1/templates/{compiled.id}", document_json(compiled.template)
            )
        except BelfryError as error:
            raise BelfryError(f"Stopped at {compiled.id}. {error}") from None
        if not isinstance(reply, dict) or "version" not in reply:
            raise BelfryError(f"{api.url} gave no version for {compiled.id}. Check BELFRY_URL.")
        click.echo(f"Pushed {compiled.id} {reply['version']}")


def _load(directory: Path) -> list[CompiledTemplate]:
    from app.templates import load_directory

    try:
        loaded = load_directory(directory)
    except BelfryError as error:
        # With no "Error:" before it, editors and CI can link the first line as they do the rest.
        click.echo(error, err=True)
        raise click.exceptions.Exit(1) from None
    if not loaded:
        raise BelfryError(f"{directory} holds no .toml files")
    return list(loaded.values())
