"""`belfry simulate`: what a log would have sent, under each of several window lengths."""

import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, NotRequired, TypedDict

import click

from app.cli.options import duration, with_settings
from app.files.options import FileOptions, with_file
from app.words import counted
from schemas.engagement import Reason
from schemas.settings import Settings
from schemas.times import Duration

if TYPE_CHECKING:
    from app.alert_counts import Alerts


class Outcome(TypedDict):
    window: str
    events: int
    groups: int
    emitted: int
    by_reason: dict[Reason, int]
    alerts: Alerts
    alerts_if_read: Alerts
    alerts_by_user: NotRequired[dict[str, int]]


@click.command()
@with_file
@click.option(
    "--window",
    "windows",
    multiple=True,
    type=duration,
    metavar="LENGTH",
    help="A window for every event type, such as 15m. Repeat it to compare. [default: as set]",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON line for each window.")
@click.option("--by-user", is_flag=True, help="As --json, with the alerts of each user.")
@with_settings
def simulate(
    settings: Settings,
    file: FileOptions,
    windows: tuple[Duration, ...],
    as_json: bool,
    by_user: bool,
) -> None:
    """Count the notifications and audible alerts that an engagement log would cause.

    The log runs through the real aggregation on its own timestamps, with no broker. FILE is CSV
    or JSON Lines, gzipped or not, in any order; - is standard input.
    """
    from agents.mapping.kinds import engagement_kind
    from app.alert_counts import AlertCounter
    from app.files.reading import Reading, progress_on_stderr
    from app.files.source import open_source
    from app.simulation import replay, sorted_log, with_window

    trials = [with_window(settings.aggregation, window) for window in windows]
    outcomes = []
    with open_source(file.name) as source, progress_on_stderr() as progress:
        reading = Reading(source, engagement_kind(settings), file, progress)
        with sorted_log(reading) as log:
            for trial in trials or [settings.aggregation]:
                tracked = progress.track(log, log.events, description=f"{trial.window} window")
                unread, read = (AlertCounter(trial, reads_at_once=each) for each in (False, True))
                reasons = replay(tracked, trial, (unread, read))
                outcomes.append(
                    Outcome(
                        window=str(trial.window),
                        events=log.events,
                        groups=log.groups,
                        emitted=reasons.total(),
                        by_reason={
                            reason: reasons[reason] for reason in Reason if reason in reasons
                        },
                        alerts=unread.totals(),
                        alerts_if_read=read.totals(),
                    )
                )
                if by_user:
                    outcomes[-1]["alerts_by_user"] = dict(unread.by_user.most_common())
    if log.left_out:
        problem = "for an audience, whose members the log does not name"
        click.echo(f"Left out {counted(log.left_out, 'event')} {problem}.", err=True)
    if as_json or by_user:
        click.echo("\n".join(map(json.dumps, outcomes)))
    else:
        _print_outputs(outcomes)
        _print_alerts(outcomes)
    reading.fail_if_any_bad()


def _print_outputs(outcomes: list[Outcome]) -> None:
    events, groups, rows = outcomes[0]["events"], outcomes[0]["groups"], []
    for outcome in outcomes:
        emitted, first = outcome["emitted"], outcome["by_reason"].get(Reason.FIRST, 0)
        reduction = f"{1 - emitted / events:.1%}" if events else "-"
        rows.append((outcome["window"], emitted, first, emitted - first, reduction))
    _print_table(
        f"{counted(events, 'event')} in {counted(groups, 'group')}",
        ("Window", "Outputs", "First alerts", "Updates", "Reduction"),
        rows,
        "Reduction is against one output for each event.",
    )


def _print_alerts(outcomes: list[Outcome]) -> None:
    _print_table(
        f"Audible alerts for {counted(outcomes[0]['alerts']['users'], 'user')}",
        ("Window", "Rows are read", "Alerts", "Rollups", "Median", "p99", "Most"),
        (
            (outcome["window"], when, a["total"], a["rollups"], a["median"], a["p99"], a["max"])
            for outcome in outcomes
            for when, a in (("never", outcome["alerts"]), ("at once", outcome["alerts_if_read"]))
        ),
        "The last three columns are for one user.",
    )


def _print_table(
    title: str, headings: Iterable[str], rows: Iterable[Iterable[str | int]], caption: str
) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = (Column(heading, justify="right") for heading in headings)
    table = Table(*columns, title=title, caption=caption, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(cell if isinstance(cell, str) else f"{cell:,}" for cell in row))
    Console().print(table)
