"""Runs the benchmarks. Each one's figures are kept, so a partial run updates only its own rows."""

import json
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from contextlib import redirect_stdout
from pathlib import Path

import click

from benchmarks import (
    audiences,
    delivery,
    distance,
    failover,
    fairness,
    growth,
    latency,
    providers,
    purges,
    races,
    report,
    routes,
    scaling,
    sources,
    state,
)
from benchmarks.lab import LOAD_CORE, Figure, Lab
from tests.support.broker import LocalBroker

# The longest go last, so that a run that is cut short has most of its figures.
_ALL = (
    growth.start,
    failover.idle,
    latency.outage,
    state.state,
    providers.newsletter,
    delivery.delivery,
    latency.latency,
    routes.routes,
    distance.distance,
    sources.sources,
    races.extremes,
    growth.growth,
    fairness.fairness,
    races.races,
    providers.providers,
    failover.overdue,
    failover.failover,
    scaling.scaling,
    scaling.repartition,
    audiences.audience,
    purges.purges,
    races.windows,
)
BENCHMARKS = {each.__name__: each for each in _ALL}
_TIMEOUT_S = 1200
RESULTS = Path(__file__).with_name("results")


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--runs", default=1, type=click.IntRange(1), help="More give a median and a range.")
@click.option(
    "--scale",
    default=1.0,
    type=click.FloatRange(0, min_open=True),
    help="Multiply the workloads. Figures are kept only at 1, since rows name their sizes.",
)
@click.option("--seed", type=int, help="By default a new one, so that nothing can be tuned to it.")
def main(names, runs, scale, seed):
    seed = seed or random.randrange(1, 1000)
    os.sched_setaffinity(0, {LOAD_CORE})  # The broker and the load inherit this.
    RESULTS.mkdir(exist_ok=True)
    failed, measured = [], []
    for name in names or BENCHMARKS:
        began, figures = time.monotonic(), []
        click.echo(f"{name}, from seed {seed}", err=True)
        try:
            for figure in _run(BENCHMARKS[name], list(range(seed, seed + runs)), scale):
                click.echo(f"  {figure.name}: {figure.value:,.2f} {figure.unit}", err=True)
                figures.append(figure)
        except Exception:  # noqa: BLE001 - The other benchmarks can still run.
            traceback.print_exc()
            failed.append(name)
        outcome = "failed after" if name in failed else "took"
        click.echo(f"{name} {outcome} {time.monotonic() - began:.0f} s", err=True)
        measured += figures
        if scale == 1:
            (RESULTS / f"{name}.json").write_text(json.dumps(figures))
    summary = report.summarise(_kept() if scale == 1 else measured)
    click.echo(report.table(summary))
    if scale == 1:
        report.chart(summary, RESULTS / "chart.png")
        click.echo(f"\nThe chart is {RESULTS / 'chart.png'}")
    if failed:
        raise click.ClickException(f"These benchmarks failed: {', '.join(failed)}")


def _run(benchmark, seeds, scale):
    """On a broker and a directory of its own, so that nothing left by another can slow it."""
    with (
        redirect_stdout(sys.stderr),
        tempfile.TemporaryDirectory() as directory,
        LocalBroker(Path(directory) / "kafka") as kafka,
    ):
        signal.signal(signal.SIGALRM, _give_up)
        signal.alarm(int(_TIMEOUT_S * len(seeds) * max(1, scale)))
        try:
            yield from benchmark(Lab(kafka.bootstrap, Path(directory), seeds, scale))
        finally:
            signal.alarm(0)
            kafka.kill()  # A clean stop would first write gigabytes to the disk.


def _give_up(*_):
    raise RuntimeError("The benchmark seems to hang")


def _kept():
    paths = (path for name in BENCHMARKS if (path := RESULTS / f"{name}.json").exists())
    return [Figure(*row) for path in paths for row in json.loads(path.read_text())]


main()
