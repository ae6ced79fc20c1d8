"""`belfry publish`: a file's rows onto a topic."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from app.cli.options import with_settings
from app.files.options import FileOptions, with_file
from schemas.settings import Settings

if TYPE_CHECKING:
    from agents.mapping.kinds import MessageKind

_HOW_FILES_ARE_READ = (
    "FILE is CSV or JSON Lines, gzipped or not; - is standard input. A column that is named like "
    "a field fills it. Bad rows are reported and left out, and the exit status is then 1."
)
_dry_run = click.option(
    "--dry-run", is_flag=True, help="Check every row and show a few. Needs no broker."
)


@click.group()
def publish() -> None:
    """Put the rows of a CSV or JSON Lines file onto a topic."""


@publish.command(epilog=_HOW_FILES_ARE_READ)
@with_file
@_dry_run
@with_settings
def engagement(settings: Settings, file: FileOptions, dry_run: bool) -> None:
    """Publish likes, comments and other engagement events."""
    from agents.mapping.kinds import engagement_kind

    _publish(settings, engagement_kind(settings), file, dry_run)


@publish.command(epilog=_HOW_FILES_ARE_READ)
@with_file
@click.option(
    "--templates",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Read templates from here, and not from BELFRY_URL.",
)
@_dry_run
@with_settings
def notifications(
    settings: Settings, file: FileOptions, templates: Path | None, dry_run: bool
) -> None:
    """Publish requests to notify users.

    A row needs idempotencyKey, templateId, and userId or an address such as to.email. A column
    that is named like one of the template's variables fills it.
    """
    from app.files.notifications import notification_kind

    _publish(settings, notification_kind(templates), file, dry_run)


@publish.command(epilog=_HOW_FILES_ARE_READ)
@with_file
@_dry_run
@with_settings
def users(settings: Settings, file: FileOptions, dry_run: bool) -> None:
    """Publish users' profiles, devices and preferences.

    A row needs userId, and may have email, phone, locale, timezone, token with platform, and
    preferences such as channels.sms. An empty cell changes nothing.
    """
    from agents.mapping.kinds import user_kind
    from app.files.origin import from_file

    _publish(settings, from_file(user_kind()), file, dry_run)


def _publish(settings: Settings, kind: MessageKind[Any], file: FileOptions, dry_run: bool) -> None:
    from app.files.publishing import preview_file, publish_file

    if dry_run:
        preview_file(kind, file)
    else:
        publish_file(settings, kind, file)
