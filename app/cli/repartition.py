"""`belfry repartition`"""

import click

from app.cli.options import with_settings
from schemas.settings import Settings


@click.command()
@click.option(
    "--to", "count", required=True, metavar="N", type=click.IntRange(1, 4096), help="The new count."
)
@click.option("--yes", is_flag=True, help="Do not ask first.")
@with_settings
def repartition(settings: Settings, count: int, yes: bool) -> None:
    """Move all state to more partitions, or fewer.

    Stop the workers first. Producers can carry on. It can be killed at any point and run again.
    """
    from app.repartition import repartition_to

    repartition_to(settings, count, asks=not yes)
