"""Runs the benchmarks. Each one's figures are kept, so a partial run updates only its own rows."""

import json
import os
import random
import sys
import tempfile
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

_ALL = [races.races, races.extremes, races.windows, delivery.delivery, latency.latency]
_ALL += [latency.outage, failover.failover, failover.overdue, failover.idle, routes.routes]
_ALL += [
    audiences.audience,
    distance.distance,
    fairness.fairness,
    providers.newsletter,
    providers.providers,
    sources.sources,
    state.state,
    scaling.scaling,
    scaling.repartition,
]
BENCHMARKS = {each.__name__: each for each in [*_ALL, purges.purges, growth.growth, growth.start]}
RESULTS = Path(__file__).with_name("results")


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--runs", default=3, show_default=True)
@click.option("--scale", default=1.0, help="Shrink the workloads, for a quick look.")
@click.option("--seed", type=int, help="By default a new one, so that nothing can be tuned to it.")
def main(names, runs, scale, seed):
    seed = seed or random.randrange(1, 1000)
    RESULTS.mkdir(exist_ok=True)
    os.sched_setaffinity(0, {LOAD_CORE})  # The broker and the load inherit this.
    with (
        tempfile.TemporaryDirectory() as directory,
        LocalBroker(Path(directory) / "kafka") as kafka,
    ):
        lab = Lab(kafka.bootstrap, Path(directory), list(range(seed, seed + runs)), scale)
        for name in names or BENCHMARKS:
            figures = []
            with redirect_stdout(sys.stderr):
                print(f"{name}, from seed {seed}")
                for figure in BENCHMARKS[name](lab):
                    print(f"  {figure.name}: {figure.value:,.2f} {figure.unit}", flush=True)
                    figures.append(figure)
            (RESULTS / f"{name}.json").write_text(json.dumps(figures))
    kept = (path for name in BENCHMARKS if (path := RESULTS / f"{name}.json").exists())
    summary = report.summarise(
        Figure(*row) for path in kept for row in json.loads(path.read_text())
    )
    print(report.table(summary))
    report.chart(summary, RESULTS / "chart.png")
    print(f"\nThe chart is {RESULTS / 'chart.png'}")


main()
