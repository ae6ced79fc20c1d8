"""`belfry publish`: a file's rows onto a topic."""

from pathlib import Path

import click

from app.cli.options import with_settings
from app.files.options import FileOptions, with_file
from schemas.settings import Settings

_HOW_FILES_ARE_READ = (
    "FILE is CSV or JSON Lines, gzipped or not; - is standard input. A column that is named like "
    "a field fills it. Bad rows are reported and left out, and the exit status is then 1."
)
_dry_run = click.option(
    "--dry-run", is_flag=True, help="Check every row and show a few. Needs no broker."
)
_partial = click.option(
    "--partial", is_flag=True, help="Accept an export that has had lines added or removed."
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
    from app.files.publishing import publish_file

    publish_file(settings, engagement_kind(settings), file, dry_run=dry_run)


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

    A row needs idempotencyKey, templateId, and userId, audience or an address such as to.email.
    A column that is named like one of the template's variables fills it.
    """
    from app.files.notifications import notification_kind
    from app.files.publishing import publish_file

    publish_file(settings, notification_kind(templates), file, dry_run=dry_run)


@publish.command(epilog=_HOW_FILES_ARE_READ)
@with_file
@_partial
@_dry_run
@with_settings
def users(settings: Settings, file: FileOptions, partial: bool, dry_run: bool) -> None:
    """Publish users' profiles, devices and preferences, or restore an export of them.

    A row needs userId, and may have email, phone, locale, timezone, token with platform, and
    preferences such as channels.sms. An empty cell changes nothing.
    """
    from agents.mapping.kinds import user_kind
    from app.exports.users import DATASET
    from app.files.origin import from_file
    from app.files.publishing import publish_file

    kind = from_file(user_kind())
    publish_file(settings, kind, file, dry_run=dry_run, dataset=DATASET, is_partial=partial)


@publish.command(epilog=_HOW_FILES_ARE_READ)
@with_file
@_partial
@_dry_run
@with_settings
def suppressions(settings: Settings, file: FileOptions, partial: bool, dry_run: bool) -> None:
    """Suppress a list of addresses, or restore an export of suppressions.

    A row needs address, email or phone, and a reason: bounce, complaint, stop, or unsubscribe,
    which ends only marketing. It may have a time, as since.
    """
    from app.exports.suppressions import DATASET
    from app.files.publishing import publish_file
    from app.files.suppressions import send, suppression_kind

    kind = suppression_kind()
    publish_file(
        settings, kind, file, dry_run=dry_run, dataset=DATASET, is_partial=partial, send=send
    )


@publish.command(epilog=_HOW_FILES_ARE_READ)
@with_file
@_partial
@_dry_run
@with_settings
def audiences(settings: Settings, file: FileOptions, partial: bool, dry_run: bool) -> None:
    """Add users to audiences, or restore an export of them.

    A row needs userId and audience. With type as unsubscribe, the user leaves it.
    """
    from app.exports.audiences import DATASET
    from app.files.audiences import member_kind
    from app.files.publishing import publish_file

    kind = member_kind()
    publish_file(settings, kind, file, dry_run=dry_run, dataset=DATASET, is_partial=partial)


@publish.command()
@click.argument("file")
@_partial
@_dry_run
@with_settings
def secrets(settings: Settings, file: str, partial: bool, dry_run: bool) -> None:
    """Restore an export of secrets, so that the unsubscribe links that they signed work here."""
    from app.exports.secrets import DATASET
    from app.files.publishing import restore
    from app.files.source import open_source

    with open_source(file) as source:
        restore(settings, DATASET, source, dry_run=dry_run, is_partial=partial)
