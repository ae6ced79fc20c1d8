"""`belfry doctor`"""

import click

from app.cli.options import with_settings
from schemas.settings import Settings

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}


@click.command()
@with_settings
def doctor(settings: Settings) -> None:
    """Check the settings, the broker, the topics and the providers' credentials.

    It changes nothing and sends no message. It exits with 1 if a check fails.
    """
    import asyncio
    import logging
    from collections import Counter

    from app.doctor import examine

    verdicts = Counter[str]()

    async def report() -> None:
        async for verdict, subject, message in examine(settings):
            verdicts[verdict] += 1
            click.echo(f"{click.style(f'{verdict:4}', _COLOURS[verdict])}  {subject}: {message}")

    # The results say it all, but for the cause of a failed connection, which only this one logs.
    logging.basicConfig(level=logging.CRITICAL, format="      %(message)s")
    logging.getLogger("agents.runtime.kafka.library_log").setLevel(logging.WARNING)
    asyncio.run(report())
    click.echo(f"Failures: {verdicts['fail']}. Warnings: {verdicts['warn']}.")
    if verdicts["fail"]:
        raise SystemExit(1)
