"""The `belfry` command group."""

import gc
from importlib import import_module
from typing import Any

import click

from app.cli.options import config_option
from schemas.errors import BelfryError

_SWITCHES = ("pause", "resume", "cancel", "throttle")
# Each of the others names a module of this package, which defines a command of the same name.
COMMANDS = (
    "up",
    "broker",
    "worker",
    "publish",
    "export",
    "sources",
    "simulate",
    "templates",
    "explain",
    "suppressions",
    *_SWITCHES,
    "dlq",
    "archive",
    "topics",
    "repartition",
    "doctor",
    "schemas",
)


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = "switches" if cmd_name in _SWITCHES else cmd_name
        command: click.Command = getattr(import_module(f"app.cli.{module}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BelfryError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="belfry")
@config_option
def main(config: str | None) -> None:
    """Grouped, consented, localised notifications on Kafka."""
    gc.set_threshold(100_000)  # Or a tenth of a command's start goes to collecting nothing.
