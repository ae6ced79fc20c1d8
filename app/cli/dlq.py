"""`belfry dlq`"""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from app.cli.options import with_settings
from app.words import counted, plain
from schemas.dead_letters import DeadLetter
from schemas.settings import Settings
from schemas.times import Duration, now_ms

if TYPE_CHECKING:
    from app.dead_letters import Filter

_FIELDS = {
    "topic": "topic",
    "channel": "channel",
    "provider": "provider",
    "template": "template_id",
    "campaign": "campaign_id",
    "user": "user_id",
    "notification": "notification_id",
}


def _with_filter(command: Callable[..., None]) -> Callable[..., None]:
    @click.option(
        "--reason", default="", metavar="TEXT", help="Part of the code, reason or an error."
    )
    @click.option(
        "--since", type=Duration.parse, metavar="DURATION", help="No older than this: 2h."
    )
    @wraps(command)
    def run(*arguments: Any, reason: str, since: int | None, **options: Any) -> None:
        from app.dead_letters import Filter

        equal = {field: value for name, field in _FIELDS.items() if (value := options.pop(name))}
        command(*arguments, Filter(equal, reason, now_ms() - since if since else 0), **options)

    for name in reversed(_FIELDS):
        run = click.option(f"--{name}", metavar="NAME", help=f"Only this {name}'s.")(run)
    return run


@click.group()
def dlq() -> None:
    """Inspect and replay dead letters."""


@dlq.command("list")
@click.option("--limit", type=click.IntRange(1), help="Stop after this many.")
@click.option("--json", "as_json", is_flag=True, help="Print each whole letter as a line of JSON.")
@with_settings
@_with_filter
def list_letters(settings: Settings, wanted: Filter, limit: int | None, as_json: bool) -> None:
    """Show what could not go on, and why."""
    import asyncio

    from app.dead_letters import visit_letters

    shown = 0

    def show(letter: DeadLetter, raw: bytes) -> bool:
        nonlocal shown
        shown += 1
        click.echo(raw if as_json else _line(letter))
        return shown != limit

    asyncio.run(visit_letters(settings, wanted, show))
    click.echo(f"{counted(shown, 'dead letter')}.", err=True)


@dlq.command()
@click.option(
    "--rate", type=click.FloatRange(0.01), default=1000, show_default=True, help="Letters a second."
)
@click.option("--dry-run", is_flag=True, help="Only count what would be replayed.")
@with_settings
@_with_filter
def replay(settings: Settings, wanted: Filter, rate: float, dry_run: bool) -> None:
    """Send dead letters round again. Consent is checked afresh, and no letter goes twice."""
    import asyncio

    from app.dead_letters import replay_letters

    counts = asyncio.run(replay_letters(settings, wanted, rate, dry_run=dry_run))
    verb = "Would submit" if dry_run else "Submitted"
    click.echo(
        f"{verb} {counts.pop('', 0):,} for replay. Workers skip any that were replayed before."
    )
    for obstacle, count in counts.most_common():
        click.echo(f"Skipped {count:,}: {obstacle}.")


def _line(letter: DeadLetter) -> str:
    place = f"{letter.topic}[{letter.partition}]" + (
        "" if letter.offset is None else f"@{letter.offset}"
    )
    cause = letter.reason
    if letter.notification_id:
        place = f"{letter.notification_id} {letter.channel or 'all'}"
        cause += f" ({letter.provider}: {letter.errors[-1].error})" if letter.errors else ""
    return plain(f"{letter.at}  {place}  {cause}")
