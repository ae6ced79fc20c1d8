"""`belfry archive`"""

import click

from app.cli.options import duration, with_settings
from app.words import counted
from schemas.errors import BelfryError
from schemas.settings import Settings
from schemas.times import SECOND_MS, Duration


@click.command()
@click.argument("dest")
@click.option("--follow", is_flag=True, help="Keep running, and add new events as they come.")
@click.option(
    "--every",
    type=duration,
    default="5m",
    metavar="DURATION",
    show_default=True,
    help="With --follow, the pause between one file and the next.",
)
@with_settings
def archive(settings: Settings, dest: str, follow: bool, every: Duration) -> None:
    """Copy status and consent events to day-partitioned Parquet.

    DEST is a directory or s3://BUCKET/PREFIX. It records how far the copy has got, so the
    command can be stopped at any moment and run again.
    """
    import asyncio

    from app.archive import archiver
    from app.archive.destination import open_destination
    from app.archive.rows import CONSENT, STATUS
    from app.logs import configure_logging

    configure_logging(settings.log)
    archivers = [
        archiver.Archiver(settings, open_destination(dest, each.folder), each)
        for each in (STATUS, CONSENT)
    ]
    if follow:
        asyncio.run(archiver.follow(archivers, every / SECOND_MS))
    for each in archivers:
        if not follow:
            asyncio.run(each.run_once())
        if each.events or each.dataset is STATUS:
            click.echo(f"Archived {counted(each.events, each.dataset.noun)} to {dest}.")
    if any(each.missed for each in archivers) and not follow:
        raise BelfryError("Some events expired from Kafka before they were archived. See above.")
