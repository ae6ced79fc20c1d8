"""`belfry export`"""

import click

from app.cli.options import with_settings
from app.words import counted
from schemas.errors import BelfryError
from schemas.settings import Settings


@click.command()
@click.argument("dataset", type=click.Choice(["users", "suppressions", "audiences", "secrets"]))
@with_settings
def export(settings: Settings, dataset: str) -> None:
    """Write all users, suppressions or audience members to standard output, as JSON Lines.

    `secrets` are those that Belfry made, which keep unsubscribe links working after a move.
    `belfry publish` reads them back. It reads Kafka, and needs no worker.
    """
    import asyncio
    import sqlite3
    import sys
    from contextlib import closing
    from functools import partial
    from importlib import import_module

    from agents.runtime.kafka.layouts import read_record
    from app.exports import framing, secrets
    from app.exports.snapshot import Snapshot
    from app.topics import connected

    chosen, note = import_module(f"app.exports.{dataset}").DATASET, partial(click.echo, err=True)

    if dataset == "secrets" and sys.stdout.isatty():
        raise BelfryError("Secrets are not shown on a terminal. Write them to a private file.")

    async def run() -> int:
        async with connected(settings) as cluster:
            generation = (await read_record(cluster, settings)).generation
            with closing(Snapshot(cluster, settings, generation)) as snapshot:
                records = await chosen.records(snapshot, note)
                if dataset == "users" and await secrets.records(snapshot, note):
                    note(secrets.REMINDER)
                try:
                    return framing.write(chosen, records, click.get_binary_stream("stdout"))
                except OSError as error:  # Not Kafka's, as `connected` would take it to be.
                    raise BelfryError(f"Cannot write the export: {error.strerror}") from None

    try:
        note(f"Exported {counted(asyncio.run(run()), 'record')}.")
    except sqlite3.OperationalError as error:
        raise BelfryError(f"Cannot write a temporary file ({error}). Set TMPDIR.") from None
