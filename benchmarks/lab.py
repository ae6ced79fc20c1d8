"""What every benchmark needs: a broker, pinned processes and a way to state a figure."""

import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.support.deployment import Deployment, until

LOAD_CORE, WORKER_CORE = 0, 1
PINNED = ("taskset", "-c", str(WORKER_CORE))
UNPINNED = ("taskset", "-c", f"{LOAD_CORE},{WORKER_CORE}")
MIB = 2**20


class Figure(NamedTuple):
    """One run's measurement. With neither bound, it is there to explain another."""

    name: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None


@dataclass
class Lab:
    bootstrap: str
    directory: Path
    seeds: list[int]
    scale: float

    def __post_init__(self):
        self._numbers = count()

    def size(self, usual):
        return int(usual * self.scale)

    def path(self):
        return self.directory / f"run-{next(self._numbers)}"

    def bytes_in_kafka(self, site):
        """The size of the logs that Belfry writes, which is all of them but its inputs."""
        inputs = ("notifications-transactional", "notifications-marketing", "user-updates")
        logs = (self.directory / "kafka/data").glob(f"{site.group}.*/*.log")
        return sum(
            log.stat().st_size
            for log in logs
            if log.parent.name.rpartition("-")[0] not in map(site.topic, inputs)
        )

    def site(self, partitions=8, kafka=(), **settings):
        kafka = {"partitions": partitions, "session_timeout": "6s", **dict(kafka)}
        return Deployment(self.bootstrap, self.path(), kafka=kafka, **settings)


@contextmanager
def running(*command, **options):
    process = subprocess.Popen(list(map(str, command)), **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def module(name, *arguments):
    return sys.executable, "-m", f"benchmarks.{name}", *arguments


def cpu_seconds(process):
    return sum(psutil.Process(process.pid).cpu_times()[:2])


def peak_mib(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def percentile(values, share):
    return sorted(values)[min(len(values) - 1, int(len(values) * share))]


def until_history_is_current(api):
    until(lambda: api.ask("GET", "/v1/notifications?idempotencyKey=none").status == 200, 600)


def timed(action):
    began = time.monotonic()
    action()
    return time.monotonic() - began
