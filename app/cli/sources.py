"""`belfry sources`"""

from collections import Counter
from typing import TYPE_CHECKING

import click
import msgspec

from app.cli.options import with_settings
from app.words import counted, plain
from schemas.errors import BelfryError
from schemas.settings import Settings

if TYPE_CHECKING:
    from app.sources import Sources

_SECRET_FIELDS = ("url", "secret", "keys")


@click.group()
def sources() -> None:
    """Work with the topics that the settings name under `sources`."""


@sources.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option(
    "--last", type=click.IntRange(1, 10_000), default=10, show_default=True, help="Records to read."
)
@with_settings
def check(settings: Settings, names: tuple[str, ...], last: int) -> None:
    """Show how each source's latest records would be mapped. It writes nothing."""
    import asyncio

    from app.sources import Sources
    from app.topics import connected

    if not settings.sources:
        raise BelfryError("The settings have no sources. Give their file with --config.")
    if unknown := [name for name in names if name not in settings.sources]:
        raise BelfryError(f"There is no source {unknown[0]}, only {', '.join(settings.sources)}.")

    async def check_all() -> list[str]:
        async with connected(settings) as cluster:
            known, chosen = Sources(cluster, settings), names or settings.sources
            return [name for name in chosen if not await _check(known, settings, name, last)]

    if failed := asyncio.run(check_all()):
        raise BelfryError(f"Not every record can be mapped by {', '.join(failed)}.")


async def _check(known: Sources, settings: Settings, name: str, last: int) -> bool:
    source, counts = settings.sources[name], Counter[str]()
    click.echo(f"{name}: {source.topic}, as {source.format}, into {source.into}")
    try:
        for partition, record in await known.latest(source.topic, last):
            _, message, error = await known.outcome(name, partition, record)
            if error:
                kind, text = "bad", f"dead letter: {error}"
            elif message:
                kind, text = "mapped", _shown(known, source.into, message)
            else:
                kind, text = "skipped", "passed over"
            counts[kind] += 1
            click.echo(plain(f"  [{partition}]@{record.offset}  {text}"))
    except BelfryError as problem:
        click.echo(f"  {problem}")
        return False
    letters = counted(counts["bad"], "dead letter")
    click.echo(f"  {counts['mapped']:,} mapped, {counts['skipped']:,} passed over, {letters}.")
    return not counts["bad"]


def _shown(known: Sources, into: str, message: bytes) -> str:
    """The message without what a dead letter would not keep either."""
    document, note = msgspec.json.decode(message), ""
    if into == "users":
        document |= {name: "***" for name in _SECRET_FIELDS if name in document}
    elif into == "notifications":
        template_id = str(document["templateId"])
        if not known.controls.may_keep_variables(template_id) and "variables" in document:
            document["variables"] = dict.fromkeys(document["variables"], "***")
        if not known.controls.template(template_id):
            note = "  (its template has not been pushed, so its variables were not checked)"
    return msgspec.json.encode(document).decode() + note
