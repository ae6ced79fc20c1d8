"""`belfry templates`: check, preview and publish template files."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import click

from schemas.content import CHANNEL_NAMES, ChannelName
from schemas.errors import BelfryError

if TYPE_CHECKING:
    from agents.documents import Document
    from app.templates.files import Ids

_directory = click.argument("directory", type=click.Path(path_type=Path))


@click.group()
def templates() -> None:
    """Check, preview and publish templates, layouts, brands and categories."""


@templates.command()
@_directory
def check(directory: Path) -> None:
    """Report every fault in a directory, by file and line.

    It also reads layouts/, brands/ and categories/. A layout or brand that is named must be there.
    """
    from agents.templates import CompiledTemplate

    loaded = _load(directory, published={})
    for each in loaded:
        summary = ""
        if each.kind.name == "template":
            channels = CompiledTemplate(each.id, each.definition).channels
            summary = f": {', '.join(channels)} in {', '.join(each.definition.locales)}"
        click.echo(f"{each.label} {each.version}{summary}")
    counts = Counter(each.kind for each in reversed(loaded)).items()
    totals = (f"{n:,} {kind.name if n == 1 else kind.plural}" for kind, n in counts)
    click.echo(f"No faults in {', '.join(totals)}.")


@templates.command()
@click.argument("path", type=click.Path(path_type=Path))
@click.argument("template_id", metavar="[ID]", required=False)
@click.option(
    "--var", "pairs", metavar="NAME=VALUE", multiple=True, help="JSON if a list or object."
)
@click.option("--locale", default="en", show_default=True, help="The user's locale.")
@click.option("--timezone", default="UTC", show_default=True, help="The user's time zone.")
@click.option("--channel", type=click.Choice(CHANNEL_NAMES), help="Only this.")
@click.option("--brand", help="A brand in the directory, in place of the template's.")
def preview(
    path: Path,
    template_id: str | None,
    pairs: tuple[str, ...],
    locale: str,
    timezone: str,
    channel: ChannelName | None,
    brand: str | None,
) -> None:
    """Render a template: a file, an ID in a directory, or the id of a built-in one.

    Variables that are not given get sample values.
    """
    from app.templates.preview import find_context, find_template, preview_text, read_variables

    compiled = find_template(path, template_id)
    variables, context = read_variables(compiled, pairs), find_context(path, compiled, brand)
    click.echo(preview_text(compiled, variables, locale, timezone, channel, context))


@templates.command()
@_directory
def push(directory: Path) -> None:
    """Check a directory, then publish it to BELFRY_URL with BELFRY_API_KEY."""
    from agents.documents import CATEGORY, references
    from app.cli.api import Api
    from schemas.templates import document_json

    loaded = _load(directory)
    api = Api()
    named = {each for document in loaded for each in references(document.definition)}
    outside = {kind for kind, _ in named - {(each.kind, each.id) for each in loaded}} - {CATEGORY}
    if outside:  # So that nothing is pushed unless the deployment has them.
        listed = {kind: api.request("GET", f"/v1/{kind.plural}")["items"] for kind in outside}
        _load(directory, {kind: [each["id"] for each in items] for kind, items in listed.items()})
    for each in loaded:
        try:
            path = f"/v1/{each.kind.plural}/{each.id}"
            reply = api.request("PUT", path, document_json(each.definition))
        except BelfryError as error:
            raise BelfryError(f"Stopped at {each.label}. {error}") from None
        if not isinstance(reply, dict) or "version" not in reply:
            raise BelfryError(f"{api.url} gave no version for {each.label}. Check BELFRY_URL.")
        click.echo(f"Pushed {each.label} {reply['version']}")


def _load(directory: Path, published: Ids | None = None) -> list[Document]:
    from app.templates.files import load_documents

    try:
        loaded = load_documents(directory, published)
    except BelfryError as error:
        # With no "Error:" before it, editors and CI can link the first line as they do the rest.
        click.echo(error, err=True)
        raise click.exceptions.Exit(1) from None
    if not loaded:
        raise BelfryError(f"{directory} holds no .toml files")
    return loaded
